"""int8 matrix products. Their input's range is found in each call, so they need no calibration."""

from collections import Counter
from functools import cache

from ..dtypes import FLOAT32, UINT8
from ..ir import Node, Value
from ..rewrites import Graph
from ..rewrites.matching import MICROSOFT, operands
from .scales import per_channel, quantizable
from .selection import Selection

#: Shorter sums, such as those that mix colours, gain nothing.
_FEWEST_TERMS = 8


def quantize_products(graph: Graph, selection: Selection, limit: int) -> None:
    """`limit` is the largest integer weight that the processor multiplies without saturating."""
    b = graph.b
    chosen = {node for node in graph.nodes if selection.is_layer(node) and _suits(node)}
    readers = Counter(node.inputs[0] for node in chosen)
    sharing = {node for node in chosen if readers[node.inputs[0]] > 1}  # As queries, keys and values do.

    @cache  # Layers may share weights.
    def integer_weights(weights: Value, transposed: bool, factor: float) -> tuple[Value, Value]:
        assert weights.constant is not None
        elements, scales = per_channel(weights.constant.T if transposed else weights.constant, 1, limit)
        return b.const(elements), b.const(scales * factor, weights.dtype)

    @cache
    def integer_input(x: Value) -> list[Value]:
        return b.ops("DynamicQuantizeLinear", x, outputs=[(x.shape, UINT8), ([], FLOAT32), ([], UINT8)])

    def rule(node: Node) -> Value | None:
        if node not in chosen:
            return None
        (x, weights, *bias), shape = operands(node), node.outputs[0].shape
        weights, scales = integer_weights(weights, bool(node.attrs.get("transB")), node.attrs.get("alpha", 1.0))
        if node not in sharing:
            return b.op("DynamicQuantizeMatMul", x, weights, scales, None, *bias, shape=shape, domain=MICROSOFT)
        x, scale, zero = integer_input(x)
        inputs = x, weights, scale, scales, zero, None, *bias
        return b.op("MatMulIntegerToFloat", *inputs, shape=shape, dtype=FLOAT32, domain=MICROSOFT)

    graph.rewrite(rule)


def _suits(node: Node) -> bool:
    if node.op not in ("MatMul", "FusedMatMul", "Gemm") or not node.attrs.keys() <= {"alpha", "transB"}:
        return False
    _, weights, *bias = operands(node)
    if weights.rank != 2 or not quantizable(weights) or any(each.shape != node.outputs[0].shape[-1:] for each in bias):
        return False
    return int(weights.shape[bool(node.attrs.get("transB"))]) >= _FEWEST_TERMS
