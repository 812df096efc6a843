"""One node can keep a loop in TensorFlow, and with it the lists that it uses, and the loops that share those."""

import re

from networkx.utils import UnionFind

from ...translators.control.list_ops import VARIANT
from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import GraphDef, NodeDef
from ..analysis.context import Context
from ..analysis.graph import CONTROL_FLOW, by_set, plain_op

#: Parts of the reasons of loops and branches that stay only because another does.
_SECOND_HAND = ("it shares a list with", "one within it does", "the loop around it stays")


def name_causes(graph: GraphDef, context: Context) -> GraphDef:
    """Give all of those a reason that names the cause. The graph does not change."""
    reasons = context.reasons
    if not context.control_flow:
        return graph
    index, sets = context.index(graph), UnionFind()
    steering = {name for name, node in index.nodes.items() if plain_op(node) in CONTROL_FLOW}
    lists = {name for name, node in index.nodes.items() if _handles_lists(node)}
    joined = steering | lists | {name for name, node in index.nodes.items() if node.op == "Identity"}
    for name in joined:
        for source in joined.intersection(source for source, _ in index.inputs[name]):
            sets.union(name, source)
    for group in by_set(sets, (name for name in index.order if name in joined)):
        stayed = [name for name in group if name in steering and " stays, since " in reasons.get(name, "")]
        followers = {name for name in stayed if any(words in reasons[name] for words in _SECOND_HAND)}
        cause = next((reasons[name].partition(" since ")[2] for name in stayed if name not in followers), None)
        for name in group if cause else ():
            if name in followers:
                reasons[name] = f"its loop or branch stays with another, since {cause}"
            elif name in lists and name not in steering and name in reasons:
                reasons[name] = f"its list stays with a loop or branch, since {cause}"
    return graph


def cause_in(reason: str) -> str | None:
    """The node that a reason blames, if it blames one."""
    found = re.search(r"stays.*?, since (\S+) \(\w+\)", reason)
    return found[1] if found else None


def _handles_lists(node: NodeDef) -> bool:
    return nodes.op_def(node.op) is not None and VARIANT in (*nodes.input_types(node), *nodes.output_types(node))
