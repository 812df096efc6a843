"""Rewrites into the ops that tfbridge adds to ORT's CPU provider. See docs/fusion.md."""

from collections.abc import Callable, Sequence

from ..rewrites import Graph, finish_for_cpu
from .chains import fuse_chains
from .preparing import broadcast_late, recompute_cheap_steps, sum_at_once
from .rows import add_rows
from .windows import keep_channels_last


def with_own_ops(rewrites: Sequence[Callable[[Graph], None]]) -> list[Callable[[Graph], None]]:
    """`rewrites`, with those added that only backend `cpu` can run the results of."""
    return [
        keep_channels_last,
        *rewrites,
        finish_for_cpu,
        add_rows,
        broadcast_late,
        sum_at_once,
        recompute_cheap_steps,
        fuse_chains,
    ]
