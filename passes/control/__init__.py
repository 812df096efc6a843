"""Passes that turn loops and branches into single nodes, and back. See docs/loops.md."""
