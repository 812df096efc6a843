"""Opens the whole loops and branches in a cluster, so that the page can show the user's own nodes."""

from ..translators.graphdef import nodes
from ..translators.graphdef.composite import expanded
from ..translators.graphdef.nodes import GraphDef, Port
from ..translators.graphdef.subgraph import input_name, output_name

_GLUE = tuple(make(0).removesuffix("0") for make in (input_name, output_name))


def inlined(graph: GraphDef) -> GraphDef:
    """`expanded(graph)`, less the Identity nodes and the name prefixes that expanding adds."""
    whole = expanded(graph)
    if whole is graph:
        return graph
    by_name = {node.name: node for node in whole.node}
    parts = (name.rpartition("/") for name in by_name)
    glue = {f"{scope}/{last}": scope for scope, _, last in parts if scope and last.startswith(_GLUE)}
    composites = sorted(set(glue.values()), key=len, reverse=True)
    dropped = {*glue, *composites}
    results = {node.name for node in whole.node if node.op == "Identity" and nodes.port(node.input[0])[0] in composites}
    dropped |= {name for name in results if not name.startswith(_GLUE)}  # They keep the names of a loop's Exits.
    names: dict[str, str] = {}
    taken = by_name.keys() - dropped
    for name in (name for name in by_name if name not in dropped):
        short = next((name[len(scope) + 1 :] for scope in composites if name.startswith(f"{scope}/")), name)
        names[name] = name if short in taken else short  # Two loops may each hold a copy of one constant.
        taken.add(short)

    def source(port: Port) -> str:
        while port[0] in dropped:
            port = nodes.data_inputs(by_name[port[0]])[port[1]]
        return nodes.port_name(names[port[0]], port[1])

    result = GraphDef()
    for node in whole.node:
        if node.name not in dropped:
            waits = [f"^{names[name]}" for name in nodes.control_inputs(node) if name not in dropped]
            inputs = [*map(source, nodes.data_inputs(node)), *waits]
            result.node.add(name=names[node.name], op=node.op, input=inputs, attr=node.attr)
    return result
