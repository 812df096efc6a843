"""Matrix products with integer weights. Their input's range is found in each call, so they need no calibration."""

from collections import Counter
from functools import cache

import numpy as np

from .. import tuning
from ..basics.dtypes import FLOAT32, UINT8
from ..ir.values import Node, Value
from ..rewrites import Graph
from ..rewrites.matching import MICROSOFT, operands
from ..sizes.symbolic import is_short, product
from . import blocks
from .outliers import outliers
from .scales import per_channel, quantizable
from .selection import Selection

WEIGHT_BITS = {"int8": 8, "int4": 4}

#: The ops that a product may become.
INTEGER_PRODUCTS = ("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulNBits")


def quantize_products(graph: Graph, selection: Selection, limit: int, bits: int) -> None:
    """`limit` is the largest 8-bit weight that the processor multiplies without saturating."""
    b = graph.b
    chosen = {node for node in graph.nodes if selection.is_layer(node) and _suits(node)}
    readers = Counter(node.inputs[0] for node in chosen)
    sharing = {node for node in chosen if readers[node.inputs[0]] > 1}  # As queries, keys and values do.

    @cache  # Layers may share weights.
    def integer_weights(weights: Value, transposed: bool, factor: float) -> tuple[Value, Value]:
        elements, scales = per_channel(_matrix(weights, transposed), 1, limit)
        return b.const(elements), b.const(scales * factor, weights.dtype)

    @cache
    def block_weights(weights: Value, transposed: bool, factor: float, skipped: tuple[int, ...]) -> blocks.Blocks:
        return blocks.in_blocks(b, _matrix(weights, transposed), factor, bits, skipped)

    @cache
    def without(x: Value, channels: tuple[int, ...]) -> Value:
        return x * np.isin(np.arange(int(x.shape[-1])), channels, invert=True) if channels else x

    @cache
    def integer_input(x: Value) -> list[Value]:
        return b.ops("DynamicQuantizeLinear", x, outputs=[(x.shape, UINT8), ([], FLOAT32), ([], UINT8)])

    def integer_product(node: Node, x: Value, skipped: tuple[int, ...]) -> Value:
        (_, weights, *bias), shape = operands(node), node.outputs[0].shape
        layer = weights, bool(node.attrs.get("transB")), node.attrs.get("alpha", 1.0)
        if bits < 8 or is_short(product(x.shape[:-1]), tuning.FEW_ROWS):
            return blocks.multiply(b, x, block_weights(*layer, skipped), *bias)
        weights, scales = integer_weights(*layer)
        if node not in sharing:
            return b.op("DynamicQuantizeMatMul", x, weights, scales, None, *bias, shape=shape, domain=MICROSOFT)
        x, scale, zero = integer_input(x)
        inputs = x, weights, scale, scales, zero, None, *bias
        return b.op("MatMulIntegerToFloat", *inputs, shape=shape, dtype=FLOAT32, domain=MICROSOFT)

    def rule(node: Node) -> Value | None:
        if node not in chosen:
            return None
        x, weights, *_ = operands(node)
        large = outliers(x)
        result = integer_product(node, without(x, large), large)
        if not large:
            return result
        rows = _matrix(weights, bool(node.attrs.get("transB")))[list(large)] * node.attrs.get("alpha", 1.0)
        picked = b.gather(x, b.dims(large), x.rank - 1)
        return result + b.op("MatMul", picked, b.const(rows, FLOAT32), shape=result.shape)

    graph.rewrite(rule)


def _matrix(weights: Value, transposed: bool) -> np.ndarray:
    """With a row for each term."""
    assert weights.constant is not None
    return weights.constant.T if transposed else weights.constant


def _suits(node: Node) -> bool:
    if node.op not in ("MatMul", "FusedMatMul", "Gemm") or not node.attrs.keys() <= {"alpha", "transB"}:
        return False
    _, weights, *bias = operands(node)
    if weights.rank != 2 or not quantizable(weights) or any(each.shape != node.outputs[0].shape[-1:] for each in bias):
        return False
    return int(weights.shape[bool(node.attrs.get("transB"))]) >= tuning.FEWEST_QUANTIZED_TERMS
