"""Keeps ORT's CPU provider in its blocked channel layout (NCHWc) between convolutions.

ORT leaves that layout, at the price of two copies, for any op that it does not know to be safe in it.
"""

import numpy as np

from ..basics.dtypes import FLOAT32
from ..ir.builder import Builder
from ..ir.values import Node, Value
from ..ops.resizing import REPEAT_PIXELS
from ..sizes.symbolic import hint, same, same_shape
from .graph import Graph
from .matching import made_by, operands
from .windows import unfloored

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
        elif (pooled := unfloored(y)) is not None:
            keeps = pooled in found
        else:
            if node.op == "Mul":  # A gate can be brought into the layout.
                variables = [x for x in variables if not _is_gate(x, y)]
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


def _copy_by_convolution(b: Builder, x: Value) -> Value:
    return scale_channels(b, x, np.ones(int(x.shape[1])), np.zeros(int(x.shape[1])))


def stay_blocked(graph: Graph) -> None:
    """Always holds, and is exact: a gate is only copied, or multiplied by 1, before the same product."""
    target = graph.b.target
    if target.name != "cpu" or target.release < _BLOCKED_RESIZE or not graph.has("Conv"):
        return
    blocked = blocked_values(graph)

    def rule(node: Node) -> Value | None:
        y = node.outputs[0]
        if node.op != "Mul" or y not in blocked:
            return None
        x, gate = sorted(operands(node), key=lambda value: not same_shape(value.shape, y.shape))
        return _spread_gate(graph.b, x, gate, gate in blocked)

    graph.rewrite(rule)


def _is_gate(gate: Value, x: Value) -> bool:
    """Whether `gate` has one element for each channel of an image of fixed size."""
    fits = x.rank == 4 and gate.constant is None and same_shape(gate.shape, [*x.shape[:2], 1, 1])
    return fits and not same(gate.size, x.size) and all(isinstance(size, int) for size in x.shape[1:])


def _spread_gate(b: Builder, x: Value, gate: Value, blocked: bool) -> Value | None:
    """Squeeze-and-excite. A product stays blocked only if both operands have its shape."""
    if not _is_gate(gate, x):
        return None
    excite = made_by((operands(gate.producer) if gate.producer else [gate])[0], "Conv")
    # ORT may also run the convolution that makes the gate unblocked. Another convolution brings the gate back.
    if not blocked or (excite and hint(excite[1].shape[1]) % 4):
        gate = _copy_by_convolution(b, gate)
    scales = b.const([1, 1, *x.shape[2:]], FLOAT32)
    return x * b.ops("Resize", gate, None, scales, outputs=[(x.shape, FLOAT32)], **REPEAT_PIXELS)[0]


def floor_pools_in_blocks(graph: Graph) -> None:
    """Spells the lower limit of a max pool as a Clip behind a convolution, the only place where ORT keeps one blocked.

    Always holds, and is exact: elements are multiplied by 1, and NaN and infinity pass the Clip.
    """
    b, blocked = graph.b, blocked_values(graph) if graph.has("MaxPool") else set()

    def rule(node: Node) -> Value | None:
        y = node.outputs[0]
        pooled = unfloored(y) if y in blocked and int(y.shape[1]) % 8 == 0 else None
        return pooled and b.Clip(_copy_by_convolution(b, pooled), np.finfo(FLOAT32).min, np.inf)

    graph.rewrite(rule)
