"""Keeps ORT's CPU provider in its blocked channel layout (NCHWc) between convolutions.

ORT leaves that layout, at the price of two copies, for any op that it does not know to be safe in it.
"""

import numpy as np

from ..builder import Builder
from ..dtypes import FLOAT32
from ..ir import Node, Value
from ..symbolic import same, same_shape
from .graph import Graph
from .matching import operands

#: Activations that stay in the blocked layout only as a part of a convolution.
FUSED_WITH_CONV = frozenset(["Clip", "LeakyRelu"])

_POOLS = frozenset(["AveragePool", "GlobalAveragePool", "MaxPool"])
_KEEPING = FUSED_WITH_CONV | frozenset(
    "Add BatchNormalization Concat Gelu HardSigmoid Mul Relu Resize Sigmoid Sub Sum Tanh".split()  # noqa: SIM905
)


def blocked_values(graph: Graph) -> set[Value]:
    """The images that convolutions make, and that ORT can keep blocked once their arithmetic is folded."""
    found: set[Value] = set()
    for node in graph.nodes:
        y = node.outputs[0]
        if y.rank != 4 or y.dtype != FLOAT32 or not isinstance(y.shape[1], int):
            continue
        variables = [x for x in operands(node) if x.constant is None]
        if node.op == "Conv":
            keeps = variables == node.inputs[:1]
        else:
            keeps = (node.op in _KEEPING or node.op in _POOLS) and bool(variables) and found.issuperset(variables)
        if keeps:
            found.add(y)
    return found


def scale_channels(b: Builder, x: Value, scale: np.ndarray, shift: np.ndarray) -> Value:
    """`x * scale + shift` in one op that the blocked layout has."""
    factors, bias = b.const(scale, FLOAT32), b.const(shift, FLOAT32)
    # Unlike a batch norm, a convolution takes in a Clip after it, and stays blocked in every release.
    if b.target.name == "cpu" and scale.size % 8 == 0:
        weights = b.reshape(factors, [scale.size, 1, 1, 1])
        return b.op("Conv", x, weights, bias, shape=x.shape, group=scale.size, kernel_shape=[1, 1])
    mean, variance = (b.const(np.full(scale.size, fill, FLOAT32)) for fill in (0, 1))
    return b.op("BatchNormalization", x, factors, bias, mean, variance, shape=x.shape, epsilon=0.0)


def stay_blocked(graph: Graph) -> None:
    if graph.b.target.name != "cpu" or not graph.has("Conv"):
        return
    b, blocked = graph.b, blocked_values(graph)

    def rule(node: Node) -> Value | None:
        y = node.outputs[0]
        if y not in blocked:
            return None
        result = _spread_gate(b, node) if node.op == "Mul" else None
        if result is not None:
            blocked.add(result)
        return result

    graph.rewrite(rule)


def _spread_gate(b: Builder, node: Node) -> Value | None:
    """Squeeze-and-excite. A product stays blocked only if both operands have its shape."""
    y = node.outputs[0]
    for x, gate in (operands(node), operands(node)[::-1]):
        per_channel = same_shape(gate.shape, [*y.shape[:2], 1, 1]) and gate.constant is None
        if per_channel and not same(gate.size, y.size) and all(isinstance(size, int) for size in y.shape):
            modes = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
            scales = b.const([1, 1, *y.shape[2:]], FLOAT32)
            return x * b.ops("Resize", gate, None, scales, outputs=[(y.shape, FLOAT32)], **modes)[0]
    return None
