"""Rewrites of a translated cluster into the forms that ONNX Runtime runs best. They change no answer."""

from collections.abc import Callable

from .graph import Graph

REWRITES: list[Callable[[Graph], None]] = []

__all__ = ["REWRITES", "Graph"]
