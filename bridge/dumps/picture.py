"""What the page and the DOT file show of an encapsulated graph: boxes, and links between them."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import tensorflow as tf

from ..diagnostics.printing import counted
from ..passes.context import Cluster, Context, Edge
from ..passes.encapsulate import OP
from ..passes.graph import computes
from ..translators import nodes
from ..translators.nodes import LOOP, GraphDef, NodeDef
from .pbtxt import describe_tensor, describe_type

#: What may lie between a weight and the cluster that takes it.
_WEIGHT_OPS = frozenset(["Const", "ReadVariableOp", "Identity", "VarHandleOp", "_Arg"])


@dataclass
class Box:
    name: str
    kind: str  # "cluster", "offloaded", "assignment", "declined", "weights", "port" or "plain".
    title: str
    caption: str
    reason: str | None = None
    facts: list[tuple[str, str]] = field(default_factory=list)  # Also of the nodes that have no box of their own.
    inside: Picture | None = None


@dataclass
class Link:
    source: int
    target: int
    kind: str  # "data" or "control"; across a cluster's boundary, "shared", "copied" or "once".
    label: list[str] = field(default_factory=list)


@dataclass
class Picture:
    boxes: list[Box]
    links: list[Link]


def draw(graph: GraphDef, context: Context, backend: str, on_device: Sequence[bool]) -> Picture:
    """`on_device` tells, for each backend that may run a cluster, whether it has memory of its own."""
    clusters = {cluster.name: cluster for cluster in context.clusters}
    owners = {name: cluster.name for cluster in context.clusters for name in cluster.assignments}
    helpers = _helpers(context.clusters)
    by_name = {node.name: node for node in graph.node if node.name not in helpers}
    weights = _weight_nodes(by_name, clusters, owners)
    for node in graph.node:  # One that only waits for a cluster stands in for a member that had to keep its name.
        awaited = {owners.get(source, source) for source in nodes.control_inputs(node)}
        if node.op == "NoOp" and node.name in context.preserved and len(awaited) == 1 and awaited <= clusters.keys():
            owners[node.name] = awaited.pop()
    outside = [node for node in by_name.values() if node.name not in weights and node.name not in owners]
    sketch = _Sketch(outside, context, inside=False)
    for cluster in context.clusters:
        commits = [by_name[name] for name in cluster.assignments]
        sketch.boxes[cluster.name] = _cluster_box(cluster, commits, context, backend, on_device)
        takers = [by_name[cluster.name], *commits]
        taken = [source for node in takers for source, _ in nodes.data_inputs(node)]
        if held := [node for node in _ancestors(taken, by_name) if node.name in weights]:
            handles = {node.name for node in _ancestors((nodes.data_inputs(c)[0][0] for c in commits), by_name)}
            sketch.boxes[_weights_of(cluster.name)] = _weights_box(cluster, held, handles)

    crossed: dict[tuple[str, str], list[Edge]] = collections.defaultdict(list)
    for node in by_name.values():
        target = owners.get(node.name, node.name)
        if node.name in weights:
            continue
        for position, (source, output) in enumerate(nodes.data_inputs(node)):
            origin = _weights_of(target) if source in weights else owners.get(source, source)
            if source in clusters and origin != target:
                crossed[origin, target].append(clusters[source].outputs[output])
            elif node.name in clusters:
                crossed[origin, target].append(clusters[target].inputs[position])
            sketch.connect(origin, target, "data")
        for source in nodes.control_inputs(node):
            sketch.connect(owners.get(source, source), target, "control")
    labels = {
        pair: crossing(list(dict.fromkeys(edges)), on_device, pair[0] in clusters, pair[1] in clusters)
        for pair, edges in crossed.items()
    }
    return sketch.finish(labels)


class _Sketch:
    """A picture in the making. A constant has no box: it is among the facts of those that read it."""

    def __init__(self, members: Sequence[NodeDef], context: Context, inside: bool) -> None:
        read = {source for node in members for source, _ in nodes.data_inputs(node)}
        read -= {source for node in members if node.op == OP for source, _ in nodes.data_inputs(node)}
        constants = {node.name: _summary(node) for node in members if node.op == "Const" and node.name in read}
        self.boxes = {node.name: _box(node, context, inside) for node in members if node.name not in constants}
        self._links: dict[tuple[str, str], str] = {}
        for node in members:
            for source, _ in nodes.data_inputs(node):
                if source in constants:
                    self.boxes[node.name].facts.append((source, constants[source]))

    def connect(self, source: str, target: str, kind: str) -> None:
        if source != target and self._links.get((source, target)) != "data":
            self._links[source, target] = kind

    def finish(self, labels: dict[tuple[str, str], tuple[str, list[str]]]) -> Picture:
        number = {key: position for position, key in enumerate(self.boxes)}
        links = [
            Link(number[source], number[target], *labels.get((source, target), (kind, [])))
            for (source, target), kind in self._links.items()
            if source in number and target in number
        ]
        return Picture(list(self.boxes.values()), links)


def _box(node: NodeDef, context: Context, inside: bool) -> Box:
    reason = None if inside else context.reasons.get(node.name)
    kind = "declined" if reason else "offloaded" if inside and computes(node) else "plain"
    box = Box(node.name, kind, node.op, node.name, reason)
    if node.op == LOOP:
        box.title, box.facts = "Loop", list(context.originals(node).items())
    elif node.op == "Const":
        box.facts = [("value", _summary(node))]
    elif node.op != OP and nodes.op_def(node.op) is not None:
        types = [
            describe_type(dtype, context.shape((node.name, at))) for at, dtype in enumerate(nodes.output_types(node))
        ]
        box.facts = [("gives", ", ".join(types))] if types else []
    if "fused_ops" in node.attr:
        box.facts.append(("fused with", ", ".join(nodes.decode(node.attr["fused_ops"]))))
    return box


def _cluster_box(
    cluster: Cluster, commits: list[NodeDef], context: Context, backend: str, on_device: Sequence[bool]
) -> Box:
    subgraph = cluster.subgraph
    sketch = _Sketch([*subgraph.graph.node, *commits], context, inside=True)
    ports = {
        node.name: edge for node, edge in zip(subgraph.inputs + subgraph.outputs, cluster.inputs + cluster.outputs)
    }
    arriving = {node.name for node in subgraph.inputs}
    for name, edge in ports.items():
        if edge.kind == "tensor":
            title = f"{'in' if name in arriving else 'out'} {describe_type(edge.dtype, edge.shape)}"
            sketch.boxes[name] = Box(edge.name, "port", title, edge.name, facts=[("tensor", _size([edge]))])
        else:
            del sketch.boxes[name]
    for node in subgraph.graph.node:
        for source, _ in nodes.data_inputs(node):
            sketch.connect(source, node.name, "data")
            if source in ports and source not in sketch.boxes:
                sketch.boxes[node.name].facts.append(
                    (ports[source].name, f"{ports[source].kind} {_size([ports[source]])}")
                )
    for commit in commits:
        box, (handle, (source, output)) = sketch.boxes[commit.name], nodes.data_inputs(commit)
        box.kind, box.facts = "assignment", [("variable", handle[0])]
        if source == cluster.name:
            sketch.connect(subgraph.outputs[output].name, commit.name, "data")
        for earlier in nodes.control_inputs(commit):
            sketch.connect(earlier, commit.name, "control")

    counts = [counted(len(cluster.nodes), "node"), *([counted(len(commits), "assignment")] if commits else [])]
    facts = [("backend", backend)]
    for edges, leaves in ((cluster.inputs, False), (cluster.outputs, True)):
        for edge in edges:
            label = crossing([edge], on_device, leaves, not leaves)[1]
            facts.append((f"{'out' if leaves else 'in'} {edge.name}", ", ".join(label)))
    return Box(cluster.name, "cluster", cluster.name, " · ".join([backend, *counts]), None, facts, sketch.finish({}))


def _weights_box(cluster: Cluster, held: list[NodeDef], assigned: set[str]) -> Box:
    roots = _roots(held)
    kinds = collections.Counter("constant" if node.op == "Const" else "variable" for node in roots)
    caption = ", ".join(counted(number, kind) for kind, number in kinds.items())
    if written := sum(node.name in assigned for node in roots):
        caption += f" ({written} assigned)"
    facts = [(node.name, _summary(node)) for node in held]
    return Box(f"weights of {cluster.name}", "weights", "Weights", caption, facts=facts)


def crossing(edges: list[Edge], on_device: Sequence[bool], leaves: bool, enters: bool) -> tuple[str, list[str]]:
    """The kind and label of a link whose tensors leave a cluster, enter one, or both."""
    frozen = [edge for edge in edges if edge.freezable and not (edge.kind == "variable" and edge.shape == ())]
    if len(frozen) == len(edges):
        return "once", [_size(edges), "compiled in once"]
    if not any(on_device):
        kind, how = "shared", "shared, no copy"
    elif leaves:  # TensorFlow's copy is always current. Another cluster finds the tensor still on the device.
        kind, how = "copied", "copied back; not up again" if enters else "copied from the device"
    elif all(edge.kind == "tensor" for edge in edges):
        kind, how = "copied", "copied to the device"
    else:
        kind, how = "copied", "copied when changed"
    if any(on_device) and not all(on_device):
        how = "copied, if on a device"
    return kind, [_size(edges), f"{len(frozen)} once; rest {how}" if frozen else how]


def _size(edges: list[Edge]) -> str:
    what = describe_type(edges[0].dtype, edges[0].shape) if len(edges) == 1 else counted(len(edges), "tensor")
    total = 0
    for edge in edges:
        if edge.shape is None or None in edge.shape:
            return what
        total += math.prod(size or 0 for size in edge.shape) * tf.as_dtype(edge.dtype).size
    return f"{what} · {total:,} B"


def _summary(node: NodeDef) -> str:
    return describe_tensor(node.attr["value"].tensor) if node.op == "Const" else node.op


def _weights_of(cluster: str) -> str:
    return f"^{cluster}"  # No node has such a name.


def _helpers(clusters: list[Cluster]) -> set[str]:
    """The nodes that `encapsulate` may add to order a kernel's reads. In a training step they would hide the rest."""
    checks = {f"{edge.name}/exists" for cluster in clusters for edge in cluster.inputs if edge.kind == "variable"}
    return checks | {f"{cluster.name}/ready" for cluster in clusters}


def _weight_nodes(graph: dict[str, NodeDef], clusters: dict[str, Cluster], commits: dict[str, str]) -> set[str]:
    """The nodes that do nothing but bring variables and constants to clusters. Each cluster's share one box."""
    starts = [nodes.data_inputs(graph[name])[0][0] for name in commits]
    for name, cluster in clusters.items():
        starts += [
            port[0] for port, edge in zip(nodes.data_inputs(graph[name]), cluster.inputs) if edge.kind != "tensor"
        ]
    found = {node.name for node in _ancestors(starts, graph)}
    # A node keeps its box if another node with a box reads it, or if it comes from anything but a weight.
    needed = [
        source
        for name, node in graph.items()
        if name not in found and name not in clusters and name not in commits
        for source, _ in nodes.data_inputs(node)
    ]
    needed += [name for name in found if any(source not in found for source, _ in nodes.data_inputs(graph[name]))]
    return found - {node.name for node in _ancestors(needed, graph)}


def _ancestors(names: Iterable[str], graph: dict[str, NodeDef]) -> list[NodeDef]:
    """Those of the nodes that a weight may pass through, and what it comes by."""
    found: dict[str, NodeDef] = {}
    for name in names:
        while name not in found and graph[name].op in _WEIGHT_OPS:
            found[name] = graph[name]
            name = next((source for source, _ in nodes.data_inputs(graph[name])), name)
    return list(found.values())


def _roots(members: list[NodeDef]) -> list[NodeDef]:
    names = {node.name for node in members}
    return [node for node in members if all(source not in names for source, _ in nodes.data_inputs(node))]
