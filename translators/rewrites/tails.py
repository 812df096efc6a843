"""Keeps the lower tails of SiLU and GELU, which ORT's kernels lose: their SiLU of -20 is 0, as is their GELU of -6."""

from ..dtypes import FLOAT32
from ..ir import Node, Value
from ..ops.activations import fused
from ..symbolic import same
from .exposure import hidden_errors, mixes, silu_input, weight_rows
from .graph import Graph
from .matching import operands

#: The largest absolute errors of the kernels for negative inputs. For positive ones they are rounding.
_SILU_ERROR, _GELU_ERROR = 2e-6, 5e-7
#: In a row whose GELU is a smaller share of its input, the kernel's error could be more than rounding.
_LEAST_SHARE = 1e-3
_FEWEST_COLUMNS = 16  # A shorter row lies in the tail too often.


def restore_tails(graph: Graph) -> None:
    """Spells a SiLU or GELU accurately again, unless its error is hidden for all inputs or `guard_tails` can check it.

    Always holds. It only makes small results more accurate, and changes no NaN or infinity.
    """
    if not graph.with_tails and not graph.has("Sigmoid"):
        return
    b, hidden = graph.b, hidden_errors(graph)
    guarded = set()

    def rule(node: Node) -> Value | None:
        y = node.outputs[0]
        if (x := silu_input(node)) is not None:
            return None if hidden[y] >= _SILU_ERROR else fused(b, "_MklSwish", x)
        if not _has_tail(graph, node) or hidden[y] >= _GELU_ERROR:
            return None
        if _feeds_dense_products(graph, y):
            guarded.add(node.origin)
            return None
        return fused(b, "GeluExact" if node.attrs["approximate"] == "none" else "GeluApproximate", operands(node)[0])

    graph.rewrite(rule)
    graph.with_tails = guarded


def guard_tails(graph: Graph) -> None:
    """Sends a call to TensorFlow if a whole row of a GELU lies in the tail.

    In any other row the product that follows has terms whose rounding is as large as the kernel's error. A NaN passes.
    """
    b, failures = graph.b, []
    for node in graph.nodes if graph.with_tails else ():
        if _has_tail(graph, node) and _feeds_dense_products(graph, y := node.outputs[0]):  # Not in lower precision.
            b.scope.node = node.origin
            before, after = (_squares(each) for each in (operands(node)[0], y))
            failures.append(after < before * _LEAST_SHARE**2)
    graph.guard(failures)


def _squares(x: Value) -> Value:
    """The sum of each row's squares. Only backend cpu is known to have the op that takes one pass."""
    kind, terms = ("SumSquare", x) if x.b.target.name == "cpu" else ("Sum", x * x)
    return x.b.reduce(kind, terms, [x.rank - 1])


def _has_tail(graph: Graph, node: Node) -> bool:
    return node.op == "Gelu" and node.origin in graph.with_tails and node.outputs[0].dtype == FLOAT32


def _feeds_dense_products(graph: Graph, y: Value) -> bool:
    """Whether each reader multiplies the whole rows of `y` by a constant matrix that mixes them."""
    columns = y.shape[-1] if y.rank else 0

    def takes_rows(node: Node | None, x: Value) -> bool:
        if node is None or node.inputs[0] is not x:
            return False
        if node.op == "Reshape":
            z = node.outputs[0]
            return z.rank > 0 and same(z.shape[-1], columns) and all(takes_rows(each, z) for each in graph.readers(z))
        return node.op in ("Gemm", "MatMul") and (rows := weight_rows(node)) is not None and mixes(rows)

    wide = isinstance(columns, int) and columns >= _FEWEST_COLUMNS
    return wide and all(takes_rows(reader, y) for reader in graph.readers(y))
