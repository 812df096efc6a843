"""Rewrites of a translated cluster into the forms that ONNX Runtime runs best. See docs/rewrites.md."""

from collections.abc import Callable

from .activations import fuse_activations
from .affine import fold_affine
from .attention import fuse_attention
from .blocked import stay_blocked
from .cleanup import drop_no_ops
from .graph import Graph
from .layout import keep_channels_first
from .normalization import fuse_normalizations
from .repeats import resize_repeats
from .strides import hoist_strides
from .sums import regroup_sums
from .windows import merge_into_windows

REWRITES: list[Callable[[Graph], None]] = [
    fuse_normalizations,
    fuse_activations,
    resize_repeats,
    keep_channels_first,
    merge_into_windows,
    regroup_sums,
    fold_affine,
    hoist_strides,
    stay_blocked,
    fuse_attention,
    drop_no_ops,
]

__all__ = ["REWRITES", "Graph"]
