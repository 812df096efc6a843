"""Rewrites of a translated cluster into the forms that ONNX Runtime runs best. See docs/internals/rewrites.md."""

from .graph import GUARD, Graph

__all__ = ["GUARD", "Graph"]
