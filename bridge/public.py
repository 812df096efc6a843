"""The names that `tfbridge` exports."""

from . import dumps, linalg, numeric  # noqa: F401  Dumps start to listen when they are imported.
from .api import (
    accelerate,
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
    untouched,
    warm_up,
)
from .counters import Stats, reset_stats, stats
from .diagnostics.explaining import explain, report
from .diagnostics.profiles import Profile
from .diagnostics.profiling import profile
from .diagnostics.reports import Report
from .diagnostics.verifying import Verification, verify
from .logs import BridgeWarning
from .standalone.exporting import export
from .standalone.freezing import Frozen, freeze
from .standalone.pure_functions import NotOffloadable
from .tensor import Tensor
from .translators import Builder, Unsupported
from .translators.ir.values import Static, Value
from .translators.lookup.user_ops import translates

__all__ = [
    "BridgeWarning",
    "Builder",
    "Frozen",
    "NotOffloadable",
    "Profile",
    "Report",
    "Static",
    "Stats",
    "Tensor",
    "Unsupported",
    "Value",
    "Verification",
    "accelerate",
    "disable",
    "disabled",
    "enable",
    "explain",
    "export",
    "freeze",
    "get_backend",
    "get_disabled_ops",
    "is_enabled",
    "linalg",
    "list_backends",
    "numeric",
    "profile",
    "report",
    "reset_stats",
    "set_backend",
    "set_disabled_ops",
    "stats",
    "supported_ops",
    "translates",
    "untouched",
    "verify",
    "warm_up",
]
