"""Keeps the sign of a zero through ORT's `Where`, which turns -0 into 0 in all but its last operand."""

import numpy as np

from ..ir.values import Node, Value
from .graph import Graph
from .matching import operands


def keep_negative_zeros(graph: Graph) -> None:
    """Always holds, and is exact. It comes last, since our own kernels need none of it."""
    b = graph.b

    def rule(node: Node) -> Value | None:
        if node.op != "Where" or node.outputs[0].dtype.kind != "f":
            return None
        condition, x, y = operands(node)
        if not _may_be_negative_zero(x):
            return None
        opposite = b.Xor(condition, True)  # ORT's optimizer would swap the operands back behind a Not.
        return (
            b.Where(opposite, 1, x) * b.Where(condition, 1, y) if _may_be_negative_zero(y) else b.Where(opposite, y, x)
        )

    if graph.has("Where"):
        graph.rewrite(rule)


def _may_be_negative_zero(x: Value) -> bool:
    return x.constant is None or bool(np.signbit(x.constant[x.constant == 0]).any())
