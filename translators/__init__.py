"""TensorFlow ops to ONNX. See docs/adding-an-op.md."""

from . import ops  # noqa: F401
from .builder import Builder
from .errors import Invalid, Unsupported
from .registry import TRANSLATORS
from .subgraph import Subgraph
from .target import Target
from .translation import Argument, Translation, translate
from .user_ops import user_fingerprint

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
