"""Runs a network of frozen convolutions channels last, in kernels that take in the steps around each one.

ORT's blocked layout makes a pass over memory for a SiLU or a gate, and writes out the wide middle of a bottleneck.
"""

from collections.abc import Callable

import numpy as np

from ..basics.dtypes import FLOAT32
from ..ir.builder import Builder
from ..ir.values import Node, Value
from ..rewrites import Graph
from ..rewrites.layout import images_of, is_transpose, move, to_first, to_last, turn
from ..rewrites.matching import WINDOWED, made_by, operands
from ..sizes.symbolic import same
from . import layers
from .windows import average_pool, max_pool

_TO_FIRST, _TO_LAST = to_first(4), to_last(4)
_MANY_WEIGHTS = 1 << 20
_FEWEST_CHANNELS = 8  # With fewer, most of a vector would go unused.


def fuse_layers(graph: Graph) -> None:
    """Holds for float32. The same products are added in another order, and padding is multiplied as zeros.

    NaN and infinity spread as in the separate ops, and SiLU keeps its tail. A graph with any windowed op that has no
    such kernel is left to ORT as a whole, since it would change its layout at each one.
    """
    has_silu = graph.has("Sigmoid")  # In ORT's layout each costs two copies, which outweigh those around a Resize.
    windowed = [node for node in graph.nodes if node.op in WINDOWED and not (has_silu and node.op == "Resize")]
    convolutions = [node for node in windowed if node.op == "Conv" and not _only_scales(node)]
    if not all(map(_has_kernel, windowed)) or not _pays(graph, convolutions):
        return
    b = graph.b
    found = layers.find_layers(graph, convolutions)
    merged = {step for layer in found.values() for step in layer.steps}
    ours: set[Value] = set()  # Those of one pixel have no transpose to know them by.

    def last(x: Value) -> Value:
        return move(b, x, _TO_LAST)

    def turned(node: Node) -> list[Value]:
        if node in found:
            b.scope.node = found[node].convolution.origin
            return [layers.emit(b, found[node], last)]
        if node in merged:
            return []
        if node.op == "Conv":
            return [_scaled(b, node, last)]
        if node.op == "GlobalAveragePool":
            return [b.reduce("Mean", last(operands(node)[0]), [1, 2], keepdims=True)]
        if node.op in ("MaxPool", "AveragePool"):
            pooled = (max_pool if node.op == "MaxPool" else average_pool)(b, node)
            return [last(pooled)] if pooled else []
        images = images_of(node) if node.op != "Reshape" else []
        if all(x.rank == 4 for x in images) and any(x in ours or is_transpose(x.producer, to_first) for x in images):
            return turn(b, node, last, lambda items, _: [items[axis] for axis in _TO_LAST])
        return []

    def rule(node: Node) -> list[Value]:
        if node.op == "Transpose" and made_by(x := operands(node)[0], "Transpose"):
            return [move(b, x, node.attrs["perm"])]
        results = [move(b, y, _TO_FIRST) for y in turned(node)]
        ours.update(results)
        return results

    graph.rewrite(rule)


def _pays(graph: Graph, convolutions: list[Node]) -> bool:
    """Without a depthwise layer, the gain is from fetching large weights ahead. ORT joins blocked images faster."""
    instructions = graph.b.target.instructions
    if any(map(layers.is_depthwise, convolutions)) or graph.has("Sigmoid"):
        return instructions in ("avx512", "avx2")
    joins = any(node.op == "Concat" and node.outputs[0].rank == 4 for node in graph.nodes)
    weights = sum(int(operands(node)[1].size) for node in convolutions)
    return instructions == "avx512" and weights >= _MANY_WEIGHTS and not joins


def _has_kernel(node: Node) -> bool:
    (x, *weights), y = operands(node), node.outputs[0]
    if y.rank != 4 or y.dtype != FLOAT32 or x.empty or len(node.outputs) > 1:
        return False
    if node.op != "Conv":
        return node.op.endswith("Pool") and not (node.op == "AveragePool" and any(node.attrs.get("pads", ())))
    if any(each.constant is None for each in weights):
        return False
    (outputs, inputs), groups = map(int, weights[0].shape[:2]), node.attrs.get("group", 1)
    return groups in (1, outputs) and (groups == 1 or inputs == 1) and max(inputs, outputs) >= _FEWEST_CHANNELS


def _only_scales(convolution: Node) -> bool:
    """Other rewrites spell a scale for each channel, or a strided slice, like this."""
    alone = all(same(size, 1) for size in operands(convolution)[1].shape[1:])
    return alone and layers.is_depthwise(convolution) and not any(convolution.attrs.get("pads", ()))


def _scaled(b: Builder, convolution: Node, last: Callable[[Value], Value]) -> Value:
    x, factors, *bias = operands(convolution)
    strides = convolution.attrs.get("strides", [1, 1])
    picked = b.slice(last(x), {axis: (0, x.shape[axis + 1], strides[axis - 1]) for axis in (1, 2)})
    scaled = picked if np.all(factors.constant == 1) else picked * b.flatten(factors)
    return scaled + bias[0] if bias else scaled
