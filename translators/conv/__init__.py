"""The ways to run a convolution, and the choice among them. See docs/internals/fusion.md."""
