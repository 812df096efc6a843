"""TensorFlow ops to ONNX. See docs/adding-an-op.md."""

from . import ops  # noqa: F401
from .basics.errors import Invalid, Unsupported
from .basics.registry import TRANSLATORS
from .control.clusters import Argument
from .graphdef.subgraph import Subgraph
from .ir.builder import Builder
from .ir.target import Target
from .lookup.user_ops import user_fingerprint
from .pipeline import Recipe, Translation, translate

__all__ = [
    "TRANSLATORS",
    "Argument",
    "Builder",
    "Invalid",
    "Recipe",
    "Subgraph",
    "Target",
    "Translation",
    "Unsupported",
    "translate",
    "user_fingerprint",
]
