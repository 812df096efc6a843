"""The reports of `explain` and `report`."""

import collections
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from .. import counters, events, logs, records
from ..passes.analysis.context import Edge
from ..passes.control.name_causes import cause_in
from ..records import ClusterRecord, DeclinedNode, GraphRecord
from .gains import FunctionActivity, in_plain_words, summarize_functions
from .printing import Printable, Table, counted

_LISTED = 4  # Items in one cell of a table. The data has them all.


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None  # None stands for a size, or a rank, that only a call can tell.
    kind: str  # "tensor", "constant" or "variable".

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{self.dtype}[{','.join(sizes)}]"


@dataclass(frozen=True)
class ClusterInfo:
    name: str
    backend: str
    nodes: list[str]  # Its computing nodes.
    ops: list[str]  # The op of each.
    assignments: list[str]
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


@dataclass(frozen=True)
class ClusterActivity(ClusterInfo):
    """A cluster that the process has, with what it has done."""

    graph: int
    engine: str
    precision: str
    reason: str | None
    calls: int
    backend_runs: int
    tensorflow_runs: int
    backend_ms: float
    tensorflow_ms: float
    compilations: int
    compile_ms: float
    copies_to_backend: int
    copies_to_tensorflow: int
    bytes_to_backend: int
    bytes_to_tensorflow: int
    bytes_held: int
    evictions: int = 0
    race_ms: tuple[float, float] | None = None
    failed_guards: list[str] = field(default_factory=list)  # A sentence for each guard that has sent calls back.
    borrowed: dict[str, str] = field(default_factory=dict)  # The nodes that run with TensorFlow's kernels, and why.


@dataclass(frozen=True, repr=False)
class Report(Printable):
    """Which computing nodes are in clusters, and why each of the others stays in TensorFlow."""

    graphs: int
    nodes_seen: int
    nodes_offloaded: int
    clusters: list[Any]  # `ClusterInfo` from `explain`, and `ClusterActivity` from `report`.
    declined: list[DeclinedNode]
    functions: list[FunctionActivity] = field(default_factory=list)  # From `report` only.

    def headline(self) -> str:
        return "\n".join(filter(None, [in_plain_words(self.functions), self._placement()]))

    def _placement(self) -> str:
        if not self.graphs and self.functions:
            return (
                "No graph has been rewritten. warm_up() does that at once, and explain() shows what would come of it."
            )
        if not self.graphs:
            return "The bridge has seen no graph. It sees those that first run after enable(), and no single eager ops."
        where = counted(len(self.clusters), "cluster") + (f" of {self.graphs} graphs" if self.graphs > 1 else "")
        nodes = f"{self.nodes_offloaded} of {counted(self.nodes_seen, 'computing node')}"
        active = [each for each in self.clusters if isinstance(each, ClusterActivity)]
        if not active:
            return f"{nodes} offloaded, in {where}."
        answered, calls = sum(each.backend_runs for each in active), sum(each.calls for each in active)
        text = f"{nodes} are in {where}, and the backend answered {answered} of their {counted(calls, 'call')}"
        given_back = answered and all(each.engine == "tensorflow" for each in active)
        return f"{text} before TensorFlow took them back." if given_back else f"{text}."

    def tables(self) -> list[Table]:
        active = [each for each in self.clusters if isinstance(each, ClusterActivity)]
        activity = ["cluster", "engine", "backend calls", "TensorFlow calls", "compiled", "copies", "held", "reason"]
        functions = FunctionActivity.COLUMNS
        return [
            Table("Functions", functions, [each.row() for each in self.functions]),
            Table("Clusters", ["cluster", "backend", "ops", "inputs", "outputs"], list(map(_layout, self.clusters))),
            Table("Activity", activity, list(map(_activity, active))),
            Table("Guards and borrowed kernels", ["cluster", "note"], [row for each in active for row in _notes(each)]),
            reasons_table("Left in TensorFlow", self.declined),
        ]


def summarize(graphs: Sequence[GraphRecord], activity: bool = False, all_functions: bool = False) -> Report:
    """With `activity`, it also has the functions of these graphs, or else `all_functions`."""
    clusters = [
        ClusterActivity(**_facts(each), graph=graph.number, **activity_of(each))
        if activity
        else ClusterInfo(**_facts(each))
        for graph in graphs
        for each in graph.clusters
    ]
    declined = [DeclinedNode(*node) for graph in graphs for node in graph.declined]
    offloaded = sum(graph.nodes_offloaded for graph in graphs)
    numbers = {graph.number for graph in graphs}
    functions = [each for each in list(records.functions) if all_functions or numbers.intersection(each.graphs)]
    gains = summarize_functions(functions, graphs) if activity else []
    return Report(len(graphs), offloaded + len(declined), offloaded, clusters, declined, gains)


@events.graph_rewritten.listen
def _log_placement(graph: GraphRecord, *_: object) -> None:
    if logs.placement.isEnabledFor(logging.INFO):
        logs.placement.info("graph %d: %s", graph.number, summarize([graph]))


def reasons_table(title: str, nodes: Iterable[DeclinedNode]) -> Table:
    """One row for each reason, the commonest first. One that only follows from a node comes after that node's."""
    groups = collections.defaultdict(list)
    for node in nodes:
        groups[node.reason].append(node)
    reasons = {node.name: reason for reason, group in groups.items() for node in group}
    causes = {reason: reasons.get(cause_in(reason) or "", reason) for reason in groups}
    counts = collections.Counter(causes[reason] for reason in reasons.values())
    rows = []
    for reason in sorted(groups, key=lambda each: (-counts[causes[each]], causes[each], each != causes[each])):
        group, text = groups[reason], reason if reason == causes[reason] else f"-> {reason}"
        examples = _some([f"{node.name} ({node.op})" for node in group])
        rows.append([len(group), text, _tally(node.op for node in group), examples])
    return Table(title, ["count", "reason", "ops, with counts", "for example"], rows)


def _facts(record: ClusterRecord) -> dict[str, Any]:
    def info(edge: Edge) -> TensorInfo:
        return TensorInfo(edge.name, tf.as_dtype(edge.dtype).name, edge.shape, edge.kind)

    return {
        "name": record.name,
        "backend": record.backend,
        "nodes": list(record.nodes),
        "ops": list(record.nodes.values()),
        "assignments": list(record.assignments),
        "inputs": list(map(info, record.inputs)),
        "outputs": list(map(info, record.outputs)),
    }


def activity_of(record: ClusterRecord) -> dict[str, Any]:
    counts = record.past_counts.copy()
    for number in record.native_ids.copy():
        counts.update(counters.native(number) or {})
    known = {
        **vars(record),
        "failed_guards": list(record.failed_guards.values()),
        "calls": counts["backend_runs"] + counts["tensorflow_runs"],
        "backend_ms": counts["backend_nanoseconds"] / 1e6,
        "tensorflow_ms": counts["tensorflow_nanoseconds"] / 1e6,
    }
    if record.bypassed and record.engine != "tensorflow":  # Otherwise it has a reason of its own.
        known |= {"engine": "tensorflow", "reason": "its function is faster untouched"}
    return {name: known.get(name, counts[name]) for name in ClusterActivity.__annotations__ if name != "graph"}


def _layout(cluster: ClusterInfo) -> list[object]:
    fed = _some([str(each) for each in cluster.inputs if each.kind == "tensor"])
    weights = collections.Counter(each.kind for each in cluster.inputs if each.kind != "tensor")
    inputs = "\n".join([fed, *(counted(number, kind) for kind, number in weights.items())])
    return [cluster.name, cluster.backend, _tally(cluster.ops), inputs, _some(list(map(str, cluster.outputs)))]


def _activity(cluster: ClusterActivity) -> list[object]:
    def calls(runs: int, milliseconds: float) -> str:
        return f"{runs} x {milliseconds / runs:,.3f} ms" if runs else "0"

    copies = cluster.copies_to_backend + cluster.copies_to_tensorflow
    return [
        cluster.name,
        cluster.engine if cluster.precision == "exact" else f"{cluster.engine}, {cluster.precision}",
        calls(cluster.backend_runs, cluster.backend_ms),
        calls(cluster.tensorflow_runs, cluster.tensorflow_ms),
        f"{cluster.compilations} in {cluster.compile_ms:,.0f} ms",
        f"{copies} ({_size(cluster.bytes_to_backend + cluster.bytes_to_tensorflow)})" if copies else "0",
        _size(cluster.bytes_held),
        cluster.reason
        or (f"{counted(cluster.evictions, 'compilation')} dropped for max_memory_mb" * bool(cluster.evictions)),
    ]


def _notes(cluster: ClusterActivity) -> list[list[object]]:
    ops = dict(zip(cluster.nodes, cluster.ops))
    borrowed = [
        f"{name} ({ops.get(name)}) runs with TensorFlow's kernel: {why}" for name, why in cluster.borrowed.items()
    ]
    return [[cluster.name, note] for note in (*cluster.failed_guards, *borrowed)]


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def _tally(ops: Iterable[str]) -> str:
    return _some([f"{number} {op}" for op, number in collections.Counter(ops).most_common()])


def _some(items: Sequence[str]) -> str:
    return "\n".join(items if len(items) <= _LISTED + 1 else [*items[:_LISTED], f"and {len(items) - _LISTED} more"])
