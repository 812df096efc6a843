"""Turns sums that Grappler spelled out with a temporary variable back into `AddN`.

Grappler does that when it thinks that a graph is short of memory, which is whenever the weights pass 200 MB. The
variable's nodes have state, so each such sum would cut a cluster in two.
"""

from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import GraphDef, NodeDef
from ..analysis.context import Context
from ..analysis.graph import Index, edited


def restore_sums(graph: GraphDef, context: Context) -> GraphDef:
    """TensorFlow adds the terms in whichever order they arrive, so any order gives its answer."""
    ends = [node for node in graph.node if node.op == "DestroyTemporaryVariable"]
    if not ends:
        return graph
    index = context.index(graph)
    changes: dict[str, list[NodeDef]] = {}
    for end in ends:
        if parts := _parts(end, index, context):
            total, start = _sum(end, parts, index), index.inputs[parts[1]][1][0]
            unused = start not in context.preserved and all(start != name for name, _ in nodes.data_inputs(total))
            if unused and list(index.dependencies.succ[start]) == [parts[1]]:
                parts.append(start)
            changes |= {name: [] for name in parts} | {end.name: [total]}
    return edited(graph, changes)


def _parts(end: NodeDef, index: Index, context: Context) -> list[str]:
    """The variable, its first assignment and its increments, if they do nothing but make the sum that `end` gives."""
    first = index.inputs[end.name][0][0]
    if index.nodes[first].op != "Assign":
        return []
    variable, increments = index.inputs[first][0][0], [name for name in index.readers[first] if name != end.name]
    parts = [variable, first, *increments]
    plain = (
        index.nodes[variable].op == "TemporaryVariable"
        and list(index.dependencies.succ[variable]) == [first]
        and set(index.dependencies.succ[first]) == {end.name, *increments}
        and all(index.nodes[name].op == "AssignAdd" and index.inputs[name][1][0] != first for name in increments)
        and all(list(index.dependencies.succ[name]) == [end.name] for name in increments)
        and context.preserved.isdisjoint(parts)
    )
    return parts if plain and increments else []


def _sum(end: NodeDef, parts: list[str], index: Index) -> NodeDef:
    start, *terms = (index.inputs[name][1] for name in parts[1:])
    if index.nodes[start[0]].op != "ZerosLike" or index.inputs[start[0]][0] not in terms:
        terms.insert(0, start)
    waits = {source for name in (*parts, end.name) for source in index.controls[name]}
    waits -= {*parts, *(source for source, _ in terms)}
    inputs = [*(nodes.port_name(*term) for term in terms), *(f"^{source}" for source in sorted(waits))]
    attrs = {"T": end.attr["T"], "N": nodes.AttrValue(i=len(terms))}
    return NodeDef(name=end.name, op="AddN", device=end.device, input=inputs, attr=attrs)
