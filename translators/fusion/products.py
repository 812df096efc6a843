"""ORT's matrix kernel copies a left operand to transpose it, which can take as long as a narrow product itself.

So in a wide product, the other operand and the result are transposed instead, if they are far smaller.
"""

from ..ir.values import Node, Value
from ..rewrites import Graph
from ..rewrites.matching import attribute, made_by, operands
from ..sizes.symbolic import hint
from .links import is_narrow

_LARGE = 1 << 15


def transpose_small_operands(graph: Graph) -> None:
    """Compute `Aᵀ B` as `(Bᵀ A)ᵀ` if A is by far the largest, as in attention's gradient.

    Always holds: each result is the sum of the same products.
    """
    b = graph.b

    def rule(node: Node) -> Value | None:
        if node.op != "MatMul":
            return None
        (left, right), y = operands(node), node.outputs[0]
        swap = [*range(y.rank - 2), y.rank - 1, y.rank - 2]
        if not made_by(left, "Transpose") or attribute(left, "perm") != swap or right.rank != y.rank:
            return None
        if is_narrow(left, y):  # A kernel reads it where it lies.
            return None
        if right.constant is not None or hint(left.size) < max(_LARGE, 2 * (hint(right.size) + hint(y.size))):
            return None
        return b.transpose(b.matmul(b.transpose(right, swap), b.transpose(left, swap)), swap)

    if graph.has("Transpose") and graph.has("MatMul"):
        graph.rewrite(rule)
