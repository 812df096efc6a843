"""Finds, by timing them, the nodes that the backend runs more slowly than TensorFlow's kernels do.

ORT's profile names the nodes that take a large share of a call. Each is timed in TensorFlow on the same operands,
together with the nodes that may have been fused into it.
"""

import collections
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from ..compile import node_times
from ..compile.compiler import Engine
from ..native.core.layouts import Mode
from ..native.direct import plans
from ..passes.analysis.graph import bare
from ..translators import Subgraph, tuning
from ..translators.basics.dtypes import as_pairs
from ..translators.graphdef import nodes
from ..translators.graphdef.nodes import NodeDef, Port
from ..translators.graphdef.subgraph import input_name
from ..translators.kernels import linking
from ..translators.lookup.borrowing import can_borrow
from . import reference, unattached

_ROUNDS = 4  # Of any timing. The shortest counts.


def find(subgraph: Subgraph, engine: Engine, inputs: Sequence[np.ndarray]) -> dict[str, tuple[float, float]]:
    """By name, each one's seconds in the backend and in TensorFlow."""
    graph = engine.written.graph
    # The profiler would record each turn of a loop, and only a trial can stop one that never ends.
    if linking.has_loop(graph):
        return {}
    if any(_seconds(_runner(engine, inputs)) < tuning.SHORTEST_PROFILED for _ in range(2)):
        return {}
    totals = list(map(_by_node, node_times.runs(engine.open_profiled, graph, _feeds(engine, inputs))))
    ours = {name: min(each[name] for each in totals) for name in totals[0]}
    least = tuning.LEAST_SHARE_SAVED * sum(ours.values())
    suspects = [
        name
        for name, seconds in ours.items()
        if seconds >= 2 * least and name in subgraph.nodes and can_borrow(subgraph.nodes[name])
    ]
    theirs = _in_tensorflow(subgraph, [_with_absorbed(subgraph, name, ours) for name in suspects], inputs)
    return {
        name: (ours[name], seconds)
        for name, seconds in zip(suspects, theirs)
        if ours[name] - seconds >= least and ours[name] >= tuning.SLOW_OP_FACTOR * seconds
    }


def is_faster(new: Engine, old: Engine, inputs: Sequence[np.ndarray]) -> bool:
    """Borrowing copies results, keeps nodes from being fused, and wakes other threads. So the whole must gain."""
    rounds = [[_seconds(_runner(engine, inputs)) for engine in (new, old)] for _ in range(_ROUNDS)]
    new_seconds, old_seconds = map(min, zip(*rounds))
    return bool(new_seconds < (1 - tuning.LEAST_SHARE_SAVED / 2) * old_seconds)


def _by_node(spans: Sequence[node_times.Span]) -> dict[str, float]:
    seconds: dict[str, float] = collections.defaultdict(float)
    for span in spans:
        seconds[span.node] += (span.end - span.start) / 1e6
    return seconds


def _with_absorbed(subgraph: Subgraph, name: str, timed: Collection[str]) -> list[NodeDef]:
    """The node, after those that lead to it and took no time: they may have been fused into it."""
    members, outside = {name}, {*timed, *(node.name for node in subgraph.inputs)}
    for node in reversed(subgraph.graph.node):
        if node.name in members:
            members.update(source for source, _ in nodes.data_inputs(node) if source not in outside)
    return [node for node in subgraph.graph.node if node.name in members]


def _in_tensorflow(subgraph: Subgraph, groups: Sequence[list[NodeDef]], inputs: Sequence[np.ndarray]) -> list[float]:
    """The seconds of each group of nodes alone, on the operands that it has in this call."""
    if not groups:
        return []
    taken = list(map(_operands, groups))
    body = subgraph.graph.node[len(subgraph.inputs) : len(subgraph.graph.node) - len(subgraph.outputs)]
    types = [node.attr["dtype"].type for node in subgraph.inputs]
    whole = Subgraph.build(types, body, [pair for ports in taken for pair in ports.items()])
    operands, found = iter(reference.run(whole, inputs)), []
    for group, ports in zip(groups, taken):
        names = {port: input_name(at) for at, port in enumerate(ports)}
        copies = [bare(node, (names.get(p, nodes.port_name(*p)) for p in nodes.data_inputs(node))) for node in group]
        results = [((group[-1].name, at), dtype) for at, dtype in enumerate(nodes.output_types(group[-1]))]
        plan, _ = unattached.plan_for(Subgraph.build(ports.values(), copies, results), 0, (), {})
        run = partial(plan.caller(Mode.TENSORFLOW_ONLY), [plans.host_tensor(next(operands)) for _ in ports])
        found.append(min(_seconds(run) for _ in range(_ROUNDS)))
    return found


def _operands(group: Sequence[NodeDef]) -> dict[Port, int]:
    """What the nodes take from others, with its `DataType` numbers."""
    names = {node.name for node in group}
    pairs = (pair for node in group for pair in zip(nodes.data_inputs(node), nodes.input_types(node)))
    return {port: dtype for port, dtype in pairs if port[0] not in names}


def _feeds(engine: Engine, inputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    return {input_name(at): as_pairs(inputs[at]) for at in engine.feeds}


def _runner(engine: Engine, inputs: Sequence[np.ndarray]) -> Callable[[], object]:
    return partial(engine.session.run, _feeds(engine, inputs), [info.name for info in engine.written.graph.output])


def _seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
