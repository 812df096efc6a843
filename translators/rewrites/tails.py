"""Keeps the lower tails of SiLU and GELU, which ORT's kernels lose: their SiLU of -20 is 0, as is their GELU of -6."""

import math

import numpy as np

from ..basics.dtypes import FLOAT32
from ..ir.values import Node, Value
from ..ops.activations import fused
from ..sizes.symbolic import same, same_shape
from .exposure import hidden_errors, mixes, silu_input, weight_rows
from .graph import Graph
from .matching import made_by, operands

#: The root mean square of each kernel's error in the tail. Single errors reach six times that.
_SILU_ERROR, _GELU_ERROR = 4e-7, 1e-7
#: In a row whose largest GELU is a smaller share of its lowest input, the kernel's error could be more than rounding.
_LEAST_SHARE = 1e-3
_START_OF_TAIL = -2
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
            if _lowest_mean(operands(node)[0]) < _START_OF_TAIL:
                guarded.add(node.origin)
            return None
        return fused(b, "GeluExact" if node.attrs["approximate"] == "none" else "GeluApproximate", operands(node)[0])

    graph.rewrite(rule)
    graph.with_tails = guarded


def guard_tails(graph: Graph) -> None:
    """Sends a call to TensorFlow if a whole row of a GELU lies in the tail.

    In any other row the product that follows has terms whose rounding is as large as the kernel's error.
    """
    # In lower precision, other ops read the GELU.
    nodes = [node for node in graph.nodes if _has_tail(graph, node) and _feeds_dense_products(graph, node.outputs[0])]
    if not nodes:
        return
    b, inputs, results = graph.b, [operands(node)[0] for node in nodes], [node.outputs[0] for node in nodes]

    def of_rows(kind: str, values: list[Value]) -> Value:
        extremes = [b.reduce(kind, x, [x.rank - 1], keepdims=True) for x in values]
        alike = all(same_shape(each.shape, extremes[0].shape) for each in extremes)
        return b.concat(extremes if alike else list(map(b.flatten, extremes)), 0)

    b.scope.node = nodes[0].origin
    largest = b.Max(of_rows("Max", results), -of_rows("Min", results))
    graph.guard([largest < of_rows("Min", inputs) * -_LEAST_SHARE])


def _lowest_mean(x: Value) -> float:
    """A bound on the mean of each row of `x`, if that is a dense product of normalised rows, as in a transformer.

    Such a row has a length of at most the root of its size. With its mean, some of its elements are above the tail.
    """
    layer = _whole_rows(x).producer
    rows = weight_rows(layer) if layer is not None and layer.op in ("Gemm", "MatMul") else None
    if layer is None or rows is None or not mixes(rows):
        return -math.inf
    normalized, _, *bias = operands(layer)
    norm = made_by(_whole_rows(normalized), "LayerNormalization")
    vectors = [each.constant for each in (*norm[1:], *bias) if each.constant is not None and each.rank == 1]
    if len(norm) != 3 or len(vectors) != 2 + len(bias):
        return -math.inf
    (scale, offset, *shift), column = vectors, rows.mean(0, dtype=np.float64)
    lowest = offset @ column + sum(map(np.mean, shift)) - math.sqrt(column.size) * np.linalg.norm(scale * column)
    return float(np.nan_to_num(lowest, nan=-math.inf))


def _whole_rows(x: Value) -> Value:
    """`x` before a reshape that keeps its last axis."""
    source = (made_by(x, "Reshape") or [x])[0]
    return source if source.rank and same(source.shape[-1], x.shape[-1]) else x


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
