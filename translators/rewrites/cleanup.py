"""Drops the steps that change nothing, which the other rewrites leave behind."""

from ..ir import Node, Value
from ..symbolic import same_shape
from .graph import Graph
from .matching import made_by, operands


def drop_no_ops(graph: Graph) -> None:
    b = graph.b

    def rule(node: Node) -> Value | None:
        if node.op not in ("Reshape", "Transpose") or node.outputs[0].empty:
            return None
        x, y = operands(node)[0], node.outputs[0]
        if node.op == "Transpose":
            return b.transpose(x, node.attrs["perm"]) if made_by(x, "Transpose") else None
        return b.reshape(x, y.shape) if made_by(x, "Reshape") or same_shape(x.shape, y.shape) else None

    graph.rewrite(rule)
