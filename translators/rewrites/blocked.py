"""Keeps ORT's CPU provider in its blocked channel layout (NCHWc) between convolutions.

ORT leaves that layout, at the price of two copies, for any op that it does not know to be safe in it.
"""

import numpy as np

from ..builder import Builder
from ..dtypes import FLOAT32
from ..ir import Node, Value
from ..ops.resizing import REPEAT_PIXELS
from ..symbolic import hint, same, same_shape
from .graph import Graph
from .matching import made_by, operands

#: ORT 1.23 has no blocked Resize in our opset, and this release has.
_BLOCKED_RESIZE = (1, 32)

_KEEPING = frozenset(
    """Add AveragePool BatchNormalization Clip Concat Gelu GlobalAveragePool HardSigmoid LeakyRelu MaxPool Mul Relu
    Resize Sigmoid Sub Sum Tanh""".split()  # noqa: SIM905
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
            keeps = node.op in _KEEPING and bool(variables) and found.issuperset(variables)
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
    target = graph.b.target
    if target.name != "cpu" or target.release < _BLOCKED_RESIZE or not graph.has("Conv"):
        return
    blocked = blocked_values(graph)

    def rule(node: Node) -> Value | None:
        y = node.outputs[0]
        if node.op != "Mul" or y not in blocked:
            return None
        pair = operands(node)
        return _spread_gate(graph.b, *pair) or _spread_gate(graph.b, *reversed(pair))

    graph.rewrite(rule)


def _spread_gate(b: Builder, x: Value, gate: Value) -> Value | None:
    """Squeeze-and-excite. A product stays blocked only if both operands have its shape."""
    if x.rank != 4 or gate.constant is not None or not same_shape(gate.shape, [*x.shape[:2], 1, 1]):
        return None
    if same(gate.size, x.size) or not all(isinstance(size, int) for size in x.shape[1:]):
        return None
    excite = made_by((operands(gate.producer) if gate.producer else [gate])[0], "Conv")
    if excite and hint(excite[1].shape[1]) % 4:  # ORT may run that convolution unblocked. Another brings it back.
        gate = scale_channels(b, gate, np.ones(int(x.shape[1])), np.zeros(int(x.shape[1])))
    scales = b.const([1, 1, *x.shape[2:]], FLOAT32)
    return x * b.ops("Resize", gate, None, scales, outputs=[(x.shape, FLOAT32)], **REPEAT_PIXELS)[0]
