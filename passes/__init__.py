"""Graph passes: `GraphDef` in, `GraphDef` out. Each leaves its input intact, since that is what runs if one fails."""

from collections.abc import Callable

from ..translators.nodes import GraphDef
from .cluster import cluster
from .context import Context, Options
from .encapsulate import encapsulate
from .fold_loops import fold_loops
from .hoist_reads import hoist_reads
from .lift_asserts import lift_asserts
from .mark import mark
from .prune import prune
from .read_tables import read_tables
from .restore_sums import restore_sums
from .signed_zeros import signed_zeros
from .unfold_loops import unfold_loops

PASSES: list[Callable[[GraphDef, Context], GraphDef]] = [
    restore_sums,
    signed_zeros,
    read_tables,
    lift_asserts,
    hoist_reads,
    fold_loops,
    mark,
    cluster,
    prune,
    unfold_loops,
    encapsulate,
]

__all__ = ["PASSES", "Context", "Options"]
