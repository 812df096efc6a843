"""A loop or a branch that has become one node takes its variables by value, from reads ahead of it."""

from collections.abc import Iterable, Mapping

import tensorflow as tf

from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import AttrValue, GraphDef, NodeDef, Port
from ..analysis.context import Context
from ..analysis.graph import SHARE_BUFFER, Index, edited, plain_op
from ..analysis.variables import Variables, may_write

RESOURCE = tf.resource.as_datatype_enum

#: The ops on a variable that `by_value` can do without it.
READS = frozenset(["ReadVariableOp", "VariableShape", SHARE_BUFFER])

_ROUTING = frozenset(["Enter", "Exit", "Merge", "Switch", "_SwitchN"])


def by_value(read: NodeDef, dtype: int) -> NodeDef:
    """The node to have instead of one of `READS`, if its input is the variable's value."""
    result = NodeDef(name=read.name, op="Identity", input=read.input, attr={"T": AttrValue(type=dtype)})
    if read.op == "VariableShape":
        result.op = "Shape"
        result.attr["out_type"].CopyFrom(nodes.attribute(read, "out_type"))
    return result


def shapes_from_values(graph: GraphDef, context: Context) -> GraphDef:
    """A loop's gradient starts from zeros in the shapes of its variables. Lets the cluster take those from values."""
    index = context.index(graph)
    variables, added = Variables(index), {name for loop in context.loops.values() for name in loop.added}
    reads = {variables.handle(name): index.nodes[name] for name in added if index.nodes[name].op == "ReadVariableOp"}
    changes = {}
    for node in graph.node:
        if node.op != "VariableShape" or not index.readers[node.name]:
            continue
        if (handle := variables.handle(node.name)) in reads and index.nodes[handle[0]].op == "_Arg":
            read = NodeDef(name=f"{node.name}/tfbridge_value", op="ReadVariableOp", input=node.input)
            read.attr["dtype"].CopyFrom(reads[handle].attr["dtype"])
            shape = by_value(node, read.attr["dtype"].type)
            shape.input[:], shape.device, read.device = [read.name], node.device, node.device
            changes[node.name] = [read, shape]
            context.aliases[read.name] = context.aliases.get(reads[handle].name, [("", 0)])
    return edited(graph, changes)


class Reads:
    def __init__(self, index: Index, variables: Variables) -> None:
        self._index, self._variables = index, variables

    def ahead_of(self, node: NodeDef, handles: Mapping[Port, int], sources: Iterable[str]) -> dict[Port, NodeDef]:
        """A read of each variable that comes after every write that the node's `sources` come after."""
        waits = [f"^{source}" for source in self.latest_writes(sources)] if handles else []
        reads = {}
        for position, (handle, dtype) in enumerate(handles.items()):
            name, inputs = f"{node.name}_read_{position}", [nodes.port_name(*handle), *waits]
            reads[handle] = NodeDef(name=name, op="ReadVariableOp", input=inputs, device=node.device)
            reads[handle].attr["dtype"].type = dtype
        return reads

    @staticmethod
    def sharing(read: NodeDef) -> NodeDef:
        """A node for the read to wait for, so that it does not copy a table. See read_tables.py."""
        share = NodeDef(name=f"{read.name}_share", op=SHARE_BUFFER, input=read.input, device=read.device)
        read.input.append(f"^{share.name}")
        return share

    def latest_writes(self, sources: Iterable[str]) -> list[str]:
        """Waiting for no more than these lets a read run ahead of the cluster, and not in the middle of it."""
        index, found, seen, pending = self._index, [], set(), list(sources)
        for name in pending:
            if name in seen or name not in self._variables.after_writes:
                continue
            seen.add(name)
            near = (name, *index.sources(name))
            routed = any(plain_op(index.nodes[each]) in _ROUTING for each in near)
            if routed or may_write(index.nodes[name].op) or name in index.feedable:
                found.append(name)
            else:
                pending += index.sources(name)
        return found
