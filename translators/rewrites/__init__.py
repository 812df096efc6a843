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


def finish_for_cpu(graph: Graph) -> None:
    """The last steps for backend cpu, which follow any change of precision. An exported model does not get them.

    They read standard ops, so whatever brings in ops of our own calls this first. A second call does nothing.
    """
    if not graph.finished:
        graph.finished = True
        for rewrite in (merge_projections, floor_pools_in_blocks, guard_padded_blocks, guard_tails):
            rewrite(graph)


CPU_PRECAUTIONS: list[Callable[[Graph], None]] = [finish_for_cpu]

__all__ = ["CPU_PRECAUTIONS", "GUARD", "REWRITES", "Graph", "finish_for_cpu", "restore_tails"]
