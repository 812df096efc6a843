"""Rewrites that trade accuracy for speed. They run only on request, after the others. See docs/precision.md."""
