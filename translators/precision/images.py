"""int8 convolutions, on ranges that calibration measured, and the ops between them that can stay in int8.

Each step is replaced by its integer kernel and a DequantizeLinear. A later step takes the integers, so only the
conversions at a region's edge remain. ORT then turns each region channels last, as its kernels want it.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from ..dtypes import FLOAT32, INT8, INT32, UINT8
from ..ir import Node, Value
from ..rewrites import Graph
from ..rewrites.matching import MICROSOFT, operands, scalar
from ..symbolic import same
from .scales import Grid, Range, grid, per_channel, quantizable
from .selection import Selection

#: Names a tensor in every translation of a cluster, whatever its sizes: a TensorFlow node, an ONNX op, and a side.
Key: TypeAlias = tuple[str, str, str]

_RESCALING = {
    "Add": "QLinearAdd",
    "AveragePool": "QLinearAveragePool",
    "Concat": "QLinearConcat",
    "GlobalAveragePool": "QLinearGlobalAveragePool",
}
_LARGEST_BIAS = 2**30  # Leaves half of an int32 for the sum.


class _Step(NamedTuple):
    """`first`, or that and the activation after it, which costs nothing: the result's range does the clipping."""

    first: Node
    last: Node

    @property
    def keys(self) -> tuple[Key, Key]:
        return (self.first.origin, self.first.op, "input"), (self.last.origin, self.last.op, "output")


class _Integers(NamedTuple):
    value: Value
    grid: Grid


def measured_values(graph: Graph, selection: Selection) -> list[tuple[Key, Value]]:
    """The tensors whose ranges `quantize_images` needs, in the order in which they are computed."""
    found, made = [], set()
    for step in _steps(graph, selection):
        x, y = operands(step.first)[0], step.last.outputs[0]
        found += [(step.keys[0], x)] * (x not in made) + [(step.keys[1], y)]
        made.add(y)
    return found


def quantize_images(graph: Graph, selection: Selection, limit: int, ranges: Mapping[Key, Range]) -> None:
    """`limit` is the largest integer weight that the processor multiplies without saturating."""
    b, steps = graph.b, {step.last: step for step in _steps(graph, selection)}
    integers: dict[Value, _Integers] = {}

    def constants(of: Grid) -> list[Value]:
        return [b.const(of.scale), b.const(of.zero)]

    def rule(node: Node) -> Value | None:
        step = steps.get(node)
        if step is None or step.keys[1] not in ranges:
            return None
        first, shape, result = step.first, node.outputs[0].shape, grid(ranges[step.keys[1]])
        images = operands(first)[:1] if first.op == "Conv" else operands(first)
        if first.op == "Conv" and images[0] not in integers and step.keys[0] in ranges:
            entry = grid(ranges[step.keys[0]])
            value = b.op("QuantizeLinear", images[0], *constants(entry), shape=images[0].shape, dtype=UINT8)
            integers[images[0]] = _Integers(value, entry)
        if not all(image in integers for image in images):
            return None
        source = integers[images[0]]
        inputs = [each for image in images for each in (integers[image].value, *constants(integers[image].grid))]
        if first.op == "Conv":
            weights, scales, *bias = map(b.const, _filters(first, source.grid, limit))
            inputs += [weights, scales, b.const(0, INT8), *constants(result), *bias]
            y = b.op("QLinearConv", *inputs, shape=shape, **first.attrs)
        elif first.op == "MaxPool":
            y, result = b.op("MaxPool", source.value, shape=shape, **first.attrs), source.grid
        else:
            inputs = [*constants(result), *inputs] if first.op == "Concat" else [*inputs, *constants(result)]
            y = b.op(_RESCALING[first.op], *inputs, shape=shape, dtype=UINT8, domain=MICROSOFT, **first.attrs)
        restored = b.op("DequantizeLinear", y, *constants(result), shape=shape, dtype=FLOAT32)
        integers[restored] = _Integers(y, result)
        return restored

    graph.rewrite(rule)


def _filters(node: Node, source: Grid, limit: int) -> list[np.ndarray]:
    """A convolution's integer weights, their scales, and its integer bias if it has one."""
    weights, *bias = (value.constant for value in operands(node)[1:] if value.constant is not None)
    depthwise = weights.shape[1] == 1 and node.attrs.get("group", 1) == len(weights) > 1  # Its kernel never saturates.
    shifts = [each.astype(np.float64) / source.scale for each in bias]
    least = np.abs(shifts[0]) / _LARGEST_BIAS if shifts else 0
    elements, scales = per_channel(weights, 0, 127 if depthwise else limit, least)
    return [elements, scales, *(np.rint(each / scales).astype(INT32) for each in shifts)]


def _steps(graph: Graph, selection: Selection) -> list[_Step]:
    steps, made = [], set[Value]()
    for node in graph.nodes if graph.has("Conv") else ():
        y = node.outputs[0]
        if y.dtype != FLOAT32 or len(node.outputs) > 1 or not selection.allows(node):
            continue
        if _starts(node, selection) or _continues(node, made):
            reader = graph.only_reader(y)
            clips = node.op != "MaxPool" and reader is not None and _only_clips(reader)
            steps.append(_Step(node, reader if clips and reader else node))
            made.add(steps[-1].last.outputs[0])
    return steps


def _has_filters(node: Node) -> bool:
    return node.op == "Conv" and all(map(quantizable, operands(node)[1:]))


def _starts(node: Node, selection: Selection) -> bool:
    return selection.is_layer(node) and _has_filters(node)


def _continues(node: Node, made: set[Value]) -> bool:
    if node.op == "Conv":  # A batch norm that could not be folded is spelled as one.
        return node.inputs[0] in made and same(operands(node)[1].size, node.outputs[0].shape[1]) and _has_filters(node)
    return (node.op == "MaxPool" or node.op in _RESCALING) and made.issuperset(operands(node))


def _only_clips(node: Node) -> bool:
    """A grid always includes 0, so the bounds must."""
    bounds = [bound and scalar(bound) for bound in node.inputs[1:]] if node.op == "Clip" else []
    low, high = bounds if len(bounds) == 2 else (None, None)
    return node.op == "Relu" or (low == 0 and high is not None and high > 0)
