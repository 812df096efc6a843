"""int8 matrix products. The kernel finds its input's range in each call, so they need no calibration."""

from functools import cache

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

    @cache  # Layers may share weights.
    def integers(weights: Value, transposed: bool, factor: float) -> tuple[Value, Value]:
        assert weights.constant is not None
        elements, scales = per_channel(weights.constant.T if transposed else weights.constant, 1, limit)
        return b.const(elements), b.const(scales * factor, weights.dtype)

    def rule(node: Node) -> Value | None:
        if node.op not in ("MatMul", "FusedMatMul", "Gemm") or not selection.is_layer(node):
            return None
        (x, weights, *bias), y = operands(node), node.outputs[0]
        plain = node.attrs.keys() <= {"alpha", "transB"} and all(each.shape == y.shape[-1:] for each in bias)
        if not plain or weights.rank != 2 or not quantizable(weights):
            return None
        transposed = bool(node.attrs.get("transB"))
        if int(weights.shape[transposed]) < _FEWEST_TERMS:
            return None
        quantized = integers(weights, transposed, node.attrs.get("alpha", 1.0))
        return b.op("DynamicQuantizeMatMul", x, *quantized, None, *bias, shape=y.shape, domain=MICROSOFT)

    graph.rewrite(rule)
