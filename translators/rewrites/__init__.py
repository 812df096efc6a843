"""Rewrites of a translated cluster into the forms that ONNX Runtime runs best. See docs/rewrites.md."""

from collections.abc import Callable

from .activations import fuse_activations
from .affine import fold_affine
from .attention import fuse_attention
from .blocked import floor_pools_in_blocks, stay_blocked
from .cleanup import drop_no_ops
from .graph import GUARD, Graph
from .layout import keep_channels_first
from .normalization import fuse_normalizations
from .padded_blocks import guard_padded_blocks
from .projections import merge_projections
from .repeats import resize_repeats
from .strides import hoist_strides
from .sums import regroup_sums
from .tails import guard_tails, restore_tails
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
    restore_tails,
    stay_blocked,
    fuse_attention,
    drop_no_ops,
]

#: The last steps for backend cpu. They follow any change of precision, and an exported model does not get them.
CPU_PRECAUTIONS: list[Callable[[Graph], None]] = [
    merge_projections,
    floor_pools_in_blocks,
    guard_padded_blocks,
    guard_tails,
]

__all__ = ["CPU_PRECAUTIONS", "GUARD", "REWRITES", "Graph"]
