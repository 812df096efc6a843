"""Draws an encapsulated graph: its clusters, their weights, and what stays in TensorFlow."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from ..diagnostics.printing import counted
from ..passes.analysis.context import Cluster, Context, Edge
from ..passes.analysis.graph import Index, computes
from ..passes.clusters.encapsulate import OP
from ..passes.clusters.late_errors import AWAIT
from ..passes.control.name_causes import cause_in
from ..translators.graphdef import nodes
from ..translators.graphdef.nodes import GraphDef, NodeDef
from .boxes import Box, Picture
from .crossings import crossing, describe_edges
from .inlining import inlined
from .pbtxt import describe_tensor, describe_type
from .sketch import Sketch
from .variables import ASSIGNED, READ, VariableUses, merged

#: What may lie between a weight and the cluster that takes it.
_WEIGHT_OPS = frozenset(["Const", "ReadVariableOp", "Identity", "VarHandleOp", "_Arg"])


def draw(
    graph: GraphDef, context: Context, backend: str, on_device: Sequence[bool], names: Mapping[int, str] | None = None
) -> Picture:
    """`on_device` tells, for each backend that may run a cluster, whether it has memory of its own.

    `names` are those of the variables among a function's arguments, by index.
    """
    return _Drawing(graph, context, backend, on_device, names or {}).picture()


class _Drawing:
    def __init__(
        self, graph: GraphDef, context: Context, backend: str, on_device: Sequence[bool], names: Mapping[int, str]
    ) -> None:
        self._context, self._backend, self._on_device = context, backend, on_device
        self._index = Index(graph, context.preserved)
        self._uses = VariableUses(self._index, context, names)
        self._clusters = {cluster.name: cluster for cluster in context.clusters}
        self._commits = {name: cluster.name for cluster in context.clusters for name in cluster.assignments}
        self._hidden = _helpers(context.clusters)
        self._hidden |= self._weight_nodes()

    def picture(self) -> Picture:
        index, sketch = self._index, Sketch(self._index)
        sketch.shown_by.update(self._stand_ins())
        shown = [node for name, node in index.nodes.items() if name not in self._hidden]
        self._add_nodes(sketch, [node for node in shown if node.name not in sketch.shown_by], inside=False)
        for cluster in self._clusters.values():
            sketch.boxes[cluster.name] = self._cluster_box(cluster)
            self._add_weights(sketch, cluster)
        for node in (node for node in shown if node.op != AWAIT):
            cluster_inputs = self._clusters[node.name].inputs if node.name in self._clusters else None
            for position, (source, output) in enumerate(index.inputs[node.name]):
                if source in self._clusters:
                    sketch.connect(source, node.name, "data", self._clusters[source].outputs[output])
                elif cluster_inputs and cluster_inputs[position].kind == "tensor":
                    sketch.connect(source, node.name, "data", cluster_inputs[position])
                elif not cluster_inputs and (position or node.name not in self._commits):  # Else it is a weight.
                    sketch.connect(source, node.name, "data")
            for source in index.controls[node.name]:
                sketch.connect(source, node.name, "control")
        result = sketch.finish(lambda edges, *ends: crossing(edges, self._on_device, *map(_is_cluster, ends)))
        result.variables = self._uses.variables
        return result

    def _add_nodes(self, sketch: Sketch, members: Sequence[NodeDef], inside: bool) -> None:
        """A constant gets no box: it is among the facts of the nodes that read it."""
        read = {source for node in members if node.op != OP for source, _ in nodes.data_inputs(node)}
        constants = {node.name: _value(node) for node in members if node.op == "Const" and node.name in read}
        for node in members:
            if node.name not in constants:
                box = sketch.boxes[node.name] = self._node_box(node, inside)
                box.facts += [(name, constants[name]) for name, _ in nodes.data_inputs(node) if name in constants]

    def _node_box(self, node: NodeDef, inside: bool) -> Box:
        reason = None if inside else self._context.reasons.get(node.name)
        kind = "declined" if reason else "offloaded" if inside and computes(node) else "plain"
        box = Box(node.name, kind, node.op, node.name, reason, ops=[node.op] if reason else [])
        box.cause = cause_in(reason or "")
        if kind == "plain" and node.op.startswith("Assign"):
            box.kind, box.facts = "write", [("runs in", "TensorFlow, as an assignment that belongs to no cluster")]
        box.variables = dict(self._uses.by_node.get(node.name, {}))
        if variable := self._uses.variables.get(node.name):
            box.title, box.caption, box.variables = "Variable", variable.name, {node.name: variable.use}
        elif node.op == "Const":
            box.facts = [("value", _value(node))]
        elif node.op != OP and nodes.op_def(node.op) is not None:
            types = enumerate(nodes.output_types(node))
            gives = ", ".join(describe_type(dtype, self._context.shape((node.name, at))) for at, dtype in types)
            box.facts += [("gives", gives)] if gives else []
        if "fused_ops" in node.attr:
            box.facts.append(("fused with", ", ".join(nodes.decode(node.attr["fused_ops"]))))
        return box

    def _cluster_box(self, cluster: Cluster) -> Box:
        variables, facts = self._variables_of(cluster), [("backend", self._backend)]
        for edges, leaves in ((cluster.inputs, False), (cluster.outputs, True)):
            for edge in (edge for edge in edges if edge.kind == "tensor"):
                label = crossing([edge], self._on_device, leaves, not leaves)[1]
                facts.append((f"{'out' if leaves else 'in'} {edge.name}", ", ".join(label)))
        counts = [self._backend, counted(len(cluster.nodes), "node")]
        if assigned := list(variables.values()).count(ASSIGNED):
            counts.append(f"{assigned} assigned")
        inside = self._inside(cluster)
        return Box(cluster.name, "cluster", cluster.name, " · ".join(counts), None, facts, inside, variables)

    def _inside(self, cluster: Cluster) -> Picture:
        subgraph, graph = cluster.subgraph, inlined(cluster.subgraph.graph)
        sketch = Sketch(Index(graph, frozenset()))
        commits = [self._index.nodes[name] for name in cluster.assignments]
        self._add_nodes(sketch, [*graph.node, *commits], inside=True)
        weights: dict[str, tuple[Edge, str | None]] = {}
        for node, edge, port in zip(subgraph.inputs, cluster.inputs, self._index.inputs[cluster.name]):
            if edge.kind == "tensor":
                sketch.boxes[node.name] = _port_box("in", edge)
            else:
                del sketch.boxes[node.name]
                weights[node.name] = edge, self._uses.read_at(port)
        for node, edge in zip(subgraph.outputs, cluster.outputs):
            sketch.boxes[node.name] = _port_box("out", edge)
        for node in graph.node:
            for source in nodes.control_inputs(node):
                sketch.connect(source, node.name, "control")
            for source, _ in nodes.data_inputs(node):
                sketch.connect(source, node.name, "data")
                if source in weights:
                    box, (edge, key) = sketch.boxes[node.name], weights[source]
                    box.variables.update({key: READ} if key else {})
                    box.facts += [] if key else [(edge.name, f"{edge.kind} {describe_edges([edge])}")]
        for commit in commits:
            box, (source, output) = sketch.boxes[commit.name], self._index.inputs[commit.name][1]
            box.kind, box.facts = "assignment", [each for each in box.facts if each[0] != "runs in"]
            box.caption = next((self._uses.variables[key].name for key in box.variables), box.caption)
            if source == cluster.name:
                sketch.connect(subgraph.outputs[output].name, commit.name, "data")
            for earlier in self._index.controls[commit.name]:
                if earlier in cluster.assignments:
                    sketch.connect(earlier, commit.name, "control")
        return sketch.finish()

    def _add_weights(self, sketch: Sketch, cluster: Cluster) -> None:
        """One box for the variables and large constants of a cluster. Each counts once, however often it is read."""
        index, name = self._index, f"^{cluster.name}"  # No node has such a name.
        variables, constants = self._variables_of(cluster), {}
        for port, edge in zip(index.inputs[cluster.name], cluster.inputs):
            if edge.kind != "tensor":
                key = self._uses.read_at(port)
                sketch.connect(name, cluster.name, "data", dataclasses.replace(edge, name=key or edge.name))
                constants.update({} if key else {edge.name: describe_edges([edge])})
        if not variables and not constants:
            return
        sketch.connect(name, cluster.name, "data")
        for node in self._ancestors(self._weight_sources(cluster), self._hidden):
            constants.update({node.name: _value(node)} if node.name in constants and node.op == "Const" else {})
            for source in index.controls[node.name]:
                sketch.connect(source, name, "control")
            for source, _ in index.inputs[node.name]:
                sketch.connect(source, name, "data")
        for source in self._weight_sources(cluster):
            sketch.connect(source, name, "data")
        counts = [counted(len(variables), "variable")] if variables else []
        if assigned := list(variables.values()).count(ASSIGNED):
            counts[0] += f" ({assigned} assigned)"
        counts += [counted(len(constants), "constant")] if constants else []
        box = Box(f"weights of {cluster.name}", "weights", "Weights", ", ".join(counts), variables=variables)
        box.facts = list(constants.items())
        sketch.boxes[name], sketch.paths[name] = box, sketch.paths.get(cluster.name, ())

    def _variables_of(self, cluster: Cluster) -> dict[str, str]:
        ports = zip(self._index.inputs[cluster.name], cluster.inputs)
        read = [self._uses.read_at(port) for port, edge in ports if edge.kind != "tensor"]
        assigned = [use for name in cluster.assignments for use in self._uses.by_node.get(name, {}).items()]
        return merged([*((key, READ) for key in read if key), *assigned])

    def _weight_sources(self, cluster: Cluster) -> list[str]:
        """The nodes that hand a cluster its weights, and the handles that it assigns through."""
        ports = zip(self._index.inputs[cluster.name], cluster.inputs)
        handles = [self._index.inputs[name][0][0] for name in cluster.assignments]
        return [*(port[0] for port, edge in ports if edge.kind != "tensor"), *handles]

    def _weight_nodes(self) -> set[str]:
        """The nodes that do nothing but bring variables and constants to clusters."""
        index = self._index
        possible = {name for name, node in index.nodes.items() if node.op in _WEIGHT_OPS}
        sources = [name for cluster in self._clusters.values() for name in self._weight_sources(cluster)]
        found = {node.name for node in self._ancestors(sources, possible)}
        found |= {name for name in possible if index.nodes[name].op == "ReadVariableOp" and not index.readers[name]}
        takers = found | self._hidden | self._clusters.keys() | self._commits.keys()
        read_by_others = [source for name, ports in index.inputs.items() if name not in takers for source, _ in ports]
        return found - {node.name for node in self._ancestors(read_by_others, possible)}

    def _ancestors(self, names: Iterable[str], among: set[str]) -> list[NodeDef]:
        """These nodes and their chains of first inputs, as far as they are `among` the given ones."""
        found: dict[str, NodeDef] = {}
        for name in names:
            while name not in found and name in among:
                found[name] = self._index.nodes[name]
                name = next((source for source, _ in self._index.inputs[name]), name)
        return list(found.values())

    def _stand_ins(self) -> dict[str, str]:
        """The nodes that a cluster's box stands for: its assignments, and each NoOp that waits for it alone."""
        found = dict(self._commits)
        for name in (name for name in self._index.order if self._index.nodes[name].op in ("NoOp", AWAIT)):
            awaited = {found.get(source, source) for source in self._index.sources(name) if source not in self._hidden}
            if len(awaited) == 1 and awaited <= self._clusters.keys() and name not in self._hidden:
                found[name] = awaited.pop()
        return found


def _helpers(clusters: list[Cluster]) -> set[str]:
    """The nodes that `encapsulate` may add to order a kernel's reads. In a training step they would hide the rest."""
    checks = {f"{edge.name}/exists" for cluster in clusters for edge in cluster.inputs if edge.kind == "variable"}
    return checks | {f"{cluster.name}/ready" for cluster in clusters}


def _port_box(direction: str, edge: Edge) -> Box:
    title = f"{direction} {describe_type(edge.dtype, edge.shape)}"
    return Box(edge.name, "port", title, edge.name, facts=[("tensor", describe_edges([edge]))])


def _is_cluster(box: Box) -> bool:
    return box.kind == "cluster"


def _value(constant: NodeDef) -> str:
    return describe_tensor(constant.attr["value"].tensor)
