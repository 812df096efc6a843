"""Whether to rewrite a graph that is offered, judged without the compiler.

A Session's or a dataset's graph is offered once only, before it has run. So under `auto`, its estimated work decides.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ... import ledger
from .. import estimates
from . import loading

#: Grappler offers each graph twice. This attribute, on its preserved nodes, says that we have seen it.
SEEN = "_tfbridge_seen"

_ASSUMED_RUNS = 200
_FEW_NODES = 24  # With no more, and no costly op, a graph is not even estimated. A dataset has many such.
_COSTLY = re.compile("MatMul|Einsum|Conv|LoopCond")

_warmed_up: set[int] = set()


def is_new(graph: Any) -> bool:
    """False for our own output, and for library functions: they are offered again when they are placed to run."""
    return all(node.device and SEEN not in node.attr for node in graph.node)


def admits(graph: Any, shapes: Callable[[str], Sequence[estimates.Shape]], warming_up: bool) -> bool:
    """A graph that was warmed up is taken again, as it comes again in each pass over a dataset."""
    key = hash(tuple(node.name + node.op for node in graph.node))
    if warming_up or key in _warmed_up:
        _warmed_up.add(key)
        return True
    if len(graph.node) <= _FEW_NODES and not any(_COSTLY.search(node.op) for node in graph.node):
        return False
    return repays(estimates.of_graph(graph, shapes))


def repays(estimate: estimates.Estimate, runs: int = 0) -> bool:
    """`runs` are those that are known to be coming."""
    seconds = estimate.seconds
    cost, coming = estimate.work_seconds(seconds), max(runs, _ASSUMED_RUNS) * seconds
    return ledger.affords(cost, 0.0, estimate.gain, coming, loading.seconds(ledger.is_seeded()))
