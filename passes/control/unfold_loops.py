"""Undoes `fold_loops` for each loop whose node joined no cluster."""

from ...translators.graphdef.nodes import LOOP, GraphDef
from ..analysis.context import Context
from ..analysis.graph import CLUSTER


def unfold_loops(graph: GraphDef, context: Context) -> GraphDef:
    """Put back each loop whose node is in no cluster, and give its nodes that node's reason."""
    left = [node.name for node in graph.node if node.op == LOOP and CLUSTER not in node.attr] if context.loops else []
    if not left:
        return graph
    result = {node.name: node for node in graph.node}
    for name in left:
        loop = context.loops.pop(name)
        restored = loop.restored(result)
        for added in loop.added:
            result.pop(added, None)
        result.update(restored)
        context.reasons.update(dict.fromkeys(loop.computing, context.reasons.pop(name)))
    return GraphDef(node=result.values(), versions=graph.versions, library=graph.library)
