"""Rewrites into the ops that tfbridge adds to ORT's CPU provider. See docs/fusion.md."""

from collections.abc import Callable, Sequence

from ..conv.networks import fuse_layers
from ..conv.windows import keep_channels_last
from ..rewrites import REWRITES, Graph, finish_for_cpu, restore_tails
from .chains import fuse_chains
from .preparing import broadcast_late, recompute_cheap_steps, sum_at_once
from .products import transpose_small_operands
from .rows import add_rows
from .tiny import fuse_tiny_tensors


def with_own_ops(rewrites: Sequence[Callable[[Graph], None]]) -> list[Callable[[Graph], None]]:
    """`rewrites`, with those added that only backend `cpu` can run the results of."""
    rewrites = list(rewrites)
    if rewrites == REWRITES:  # A change of precision needs the standard convolutions.
        rewrites.insert(rewrites.index(restore_tails), fuse_layers)
    return [
        keep_channels_last,
        *rewrites,
        finish_for_cpu,
        add_rows,
        transpose_small_operands,
        broadcast_late,
        sum_at_once,
        recompute_cheap_steps,
        fuse_chains,
    ]


def for_bodies(rewrites: Sequence[Callable[[Graph], None]]) -> list[Callable[[Graph], None]]:
    """Those of `rewrites` that suit the body of a loop or branch, and one that pays only there."""
    chosen = [each for each in rewrites if each in with_own_ops(REWRITES)]
    if broadcast_late in chosen:
        chosen.insert(chosen.index(broadcast_late), fuse_tiny_tensors)
    return chosen
