"""Run unchanged TensorFlow programs faster in ONNX Runtime. Importing this changes nothing: call `enable()`."""

from . import linalg, numeric
from .api import (
    disable,
    disabled,
    enable,
    get_backend,
    get_disabled_ops,
    is_enabled,
    list_backends,
    set_backend,
    set_disabled_ops,
    supported_ops,
    warm_up,
)
from .counters import Stats, reset_stats, stats
from .logs import BridgeWarning
from .tensor import Tensor

__all__ = [
    "BridgeWarning",
    "Stats",
    "Tensor",
    "disable",
    "disabled",
    "enable",
    "get_backend",
    "get_disabled_ops",
    "is_enabled",
    "linalg",
    "list_backends",
    "numeric",
    "reset_stats",
    "set_backend",
    "set_disabled_ops",
    "stats",
    "supported_ops",
    "warm_up",
]
