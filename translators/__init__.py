"""TensorFlow ops to ONNX. See docs/adding-an-op.md."""

from . import ops  # noqa: F401
from .basics.errors import Invalid, Unsupported
from .graphdef.subgraph import Subgraph
from .ir.builder import Builder
from .ir.target import Target
from .lookup.registry import TRANSLATORS
from .lookup.user_ops import user_fingerprint
from .pipeline import Argument, Translation, translate

__all__ = [
    "TRANSLATORS",
    "Argument",
    "Builder",
    "Invalid",
    "Subgraph",
    "Target",
    "Translation",
    "Unsupported",
    "translate",
    "user_fingerprint",
]
