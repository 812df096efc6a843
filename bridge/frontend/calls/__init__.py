"""The way in through eager calls of functions. See docs/calls.md."""
