"""Keeps the lower tails of SiLU and GELU, which ORT's kernels lose: their SiLU of -20 is 0, as is their GELU of -6."""

from ..ir.values import Node, Value
from ..ops.activations import fused
from .graph import Graph
from .matching import made_by, operands


def restore_tails(graph: Graph) -> None:
    """Spells out again each SiLU and GELU that no kernel of our own has taken.

    Always holds. It only makes small results more accurate, and changes no NaN or infinity.
    """

    def rule(node: Node) -> Value | None:
        pair = operands(node) if node.op == "Mul" else []
        for x, gate in zip(pair, reversed(pair)):
            if made_by(gate, "Sigmoid") == [x]:
                return fused(graph.b, "_MklSwish", x)
        return fused(graph.b, "GeluExact", operands(node)[0]) if has_tail(graph, node) else None

    if graph.with_tails or graph.has("Sigmoid"):
        graph.rewrite(rule)


def has_tail(graph: Graph, node: Node) -> bool:
    """Whether it is ORT's `Gelu`, in place of a formula whose lower tail is accurate in TensorFlow."""
    return node.op == "Gelu" and not node.domain and node.origin in graph.with_tails
