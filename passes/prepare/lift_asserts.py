"""Takes each `Assert` out of the branch that `tf.Assert` wraps it in, so that it can join a cluster.

That branch spares a GPU from copying the message's tensors. It runs when the condition is false and always raises, so
the whole conditional does what a plain `Assert` followed by its other branch does.
"""

import networkx as nx

from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import GraphDef, NodeDef, Port
from ..analysis.context import Context
from ..analysis.graph import Index, components, edited

_PLUMBING = frozenset(["Assert", "Const", "Identity", "Merge", "NoOp", "Switch"])


def lift_asserts(graph: GraphDef, context: Context) -> GraphDef:
    ops = {node.op for node in graph.node}
    if not ops >= {"Assert", "Switch"} or "Assert" in context.options.disabled_ops:
        return graph
    index = context.index(graph)
    edges = nx.DiGraph((source, name) for name in index.nodes for source in index.sources(name))  # Constants too.
    switches: dict[Port, list[str]] = {}
    for name, node in index.nodes.items():
        if node.op == "Switch" and index.nodes[index.inputs[name][1][0]].op != "LoopCond":
            switches.setdefault(index.inputs[name][1], []).append(name)
    changes: dict[str, list[NodeDef]] = {}
    for predicate, group in switches.items():
        for members in map(set, components(edges, sorted(_branches(group, index, edges)))):
            conditional = _Conditional(members, predicate, index)
            if conditional.only_asserts(context) and changes.keys().isdisjoint(members):
                changes |= conditional.lifted()
    return edited(graph, changes)


def _branches(switches: list[str], index: Index, edges: nx.DiGraph) -> set[str]:
    """The switches and what follows them, up to each merge, or to the first node that does real work."""
    found, pending = set(switches), list(switches)
    while pending:
        fresh = set(edges.succ[pending.pop()]) - found
        found |= fresh
        pending += [name for name in fresh if index.nodes[name].op in _PLUMBING - {"Merge", "Switch"}]
    return found


class _Conditional:
    def __init__(self, members: set[str], predicate: Port, index: Index) -> None:
        self._members, self._predicate, self._index = members, predicate, index
        self._asserts = self._of("Assert")

    def only_asserts(self, context: Context) -> bool:
        """Whether its false branch is sure to raise, and its true branch only hands tensors on."""
        index, merges = self._index, self._of("Merge")
        return (
            len(self._asserts) == 1
            and all(index.nodes[name].op in _PLUMBING for name in self._members)
            and context.is_local(index.nodes[self._asserts[0]].device)
            and all(index.inputs[name][1] == self._predicate for name in self._of("Switch"))
            and all(self._members.isdisjoint(index.sources(name)) for name in self._of("Switch"))
            and index.feedable.isdisjoint(self._members)
            and context.preserved.isdisjoint(self._members.difference(merges, self._asserts))
            and self._sides((self._asserts[0], 0)) == {0}
            and self._is_false(self._origin(index.inputs[self._asserts[0]][0]))
            and all(sorted(map(sorted, map(self._sides, index.inputs[name]))) == [[0], [1]] for name in merges)
            and all((name, 1) not in index.inputs[reader] for name in merges for reader in index.readers[name])
        )

    def lifted(self) -> dict[str, list[NodeDef]]:
        index, (check,) = self._index, self._asserts
        outside = {source for name in self._members for source in index.sources(name)} - self._members
        operands = {check: [self._predicate, *map(self._origin, index.inputs[check][1:])]}
        for name in self._of("Merge"):
            operands[name] = [self._origin(port) for port in index.inputs[name] if self._sides(port) == {1}]
        changes: dict[str, list[NodeDef]] = {name: [] for name in self._members}
        for name, ports in operands.items():
            node, sources = index.nodes[name], [source for source, _ in ports]
            waits = sorted(outside.difference(sources)) if name == check else [check]
            op, attrs = ("Assert", node.attr) if name == check else ("Identity", {"T": node.attr["T"]})
            inputs = [*(nodes.port_name(*port) for port in ports), *(f"^{source}" for source in waits)]
            changes[name] = [NodeDef(name=name, op=op, device=node.device, input=inputs, attr=attrs)]
            for constant in map(index.nodes.__getitem__, self._members.intersection(sources)):
                frame = [f"^{self._predicate[0]}"]
                changes[constant.name] = [
                    NodeDef(name=constant.name, op="Const", device=constant.device, input=frame, attr=constant.attr)
                ]
        return changes

    def _of(self, op: str) -> list[str]:
        return sorted(name for name in self._members if self._index.nodes[name].op == op)

    def _origin(self, port: Port) -> Port:
        """The constant, or the tensor from outside, that a port hands on."""
        while port[0] in self._members and self._index.nodes[port[0]].op in ("Identity", "Switch"):
            port = self._index.inputs[port[0]][0]
        return port

    def _sides(self, port: Port) -> set[int]:
        """The branches that must be taken for the port to be live: 0 is the false one."""
        index, name = self._index, port[0]
        if name not in self._members:
            return set()
        if index.nodes[name].op == "Switch":
            return {port[1]}
        sources = [*index.inputs[name], *((source, -1) for source in index.controls[name])]
        return set().union(*map(self._sides, sources)) - {-1}

    def _is_false(self, port: Port) -> bool:
        node = self._index.nodes[port[0]]
        return port == self._predicate or (node.op == "Const" and nodes.constant_value(node).tolist() is False)
