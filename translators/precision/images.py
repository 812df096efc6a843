"""int8 convolutions, on ranges that calibration measured, and the ops between them that can stay in int8.

Each step is replaced by its integer kernel and a DequantizeLinear. A later step takes the integers, so only the
conversions at a region's edge remain. ORT then turns each region channels last, as its kernels want it.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from ..basics.dtypes import FLOAT32, INT8, INT32, UINT8
from ..ir.values import Node, Value
from ..rewrites import Graph
from ..rewrites.matching import MICROSOFT, made_by, operands, scalar, with_scalar
from ..sizes.symbolic import same
from .scales import Grid, Range, grid, keep_window_sums, per_channel, quantizable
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
    means: np.ndarray


def clip_before_pools(graph: Graph) -> None:
    """Grappler moves a Relu behind a max pool. Before it, the Relu is free, and halves the convolution's range."""

    def rule(node: Node) -> Value | None:
        if not _only_clips(node):
            return None
        x, *bounds = operands(node)
        pooled = _unfloored(x)
        if pooled.producer is None or not made_by(pooled, "MaxPool") or len(pooled.producer.outputs) > 1:
            return None
        (image,) = operands(pooled.producer)
        if not all(map(graph.only_reader, (image, pooled, x))):
            return None
        clipped = graph.b.op(node.op, image, *bounds, shape=image.shape)
        return graph.b.op("MaxPool", clipped, shape=x.shape, **pooled.producer.attrs)

    graph.rewrite(rule)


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
        if node.op == "Max" and (pooled := _unfloored(node.outputs[0])) in integers:
            return pooled
        step = steps.get(node)
        if step is None or step.keys[1] not in ranges:
            return None
        first, shape, result = step.first, node.outputs[0].shape, grid(ranges[step.keys[1]])
        images = operands(first)[:1] if first.op == "Conv" else operands(first)
        if first.op == "Conv" and images[0] not in integers and step.keys[0] in ranges:
            entry = grid(ranges[step.keys[0]])
            value = b.op("QuantizeLinear", images[0], *constants(entry), shape=images[0].shape, dtype=UINT8)
            integers[images[0]] = _Integers(value, entry, ranges[step.keys[0]].means)
        if not all(image in integers for image in images):
            return None
        source = integers[images[0]]
        inputs = [each for image in images for each in (integers[image].value, *constants(integers[image].grid))]
        if first.op == "Conv":
            weights, scales, bias = map(b.const, _filters(first, source, limit))
            inputs += [weights, scales, b.const(0, INT8), *constants(result), bias]
            y = b.op("QLinearConv", *inputs, shape=shape, **first.attrs)
        elif first.op == "MaxPool":
            y, result = b.op("MaxPool", source.value, shape=shape, **first.attrs), source.grid
        else:
            inputs = [*constants(result), *inputs] if first.op == "Concat" else [*inputs, *constants(result)]
            y = b.op(_RESCALING[first.op], *inputs, shape=shape, dtype=UINT8, domain=MICROSOFT, **first.attrs)
        restored = b.op("DequantizeLinear", y, *constants(result), shape=shape, dtype=FLOAT32)
        integers[restored] = _Integers(y, result, ranges[step.keys[1]].means)
        return restored

    graph.rewrite(rule)


def _filters(node: Node, source: _Integers, limit: int) -> list[np.ndarray]:
    """A convolution's integer weights, their scales, and its integer bias."""
    weights, *given = (value.constant for value in operands(node)[1:] if value.constant is not None)
    groups, bias = node.attrs.get("group", 1), given[0].astype(np.float64) if given else np.zeros(len(weights))
    if weights.shape[1] == 1 and groups == len(weights) > 1:  # The depthwise kernel never saturates.
        limit = 127
    least = np.abs(bias) / source.grid.scale / _LARGEST_BIAS
    elements, scales = per_channel(weights, 0, limit, least)
    elements = keep_window_sums(weights, elements, scales, limit)
    if source.means.size == groups * weights.shape[1]:
        # Inputs are rarely centred, so rounded weights shift a channel's mean. The bias takes that back.
        taps = tuple(range(2, weights.ndim))
        lost = weights.sum(taps) - elements.sum(taps, FLOAT32) * scales[:, None]
        bias += (lost.reshape(groups, -1, weights.shape[1]) @ source.means.reshape(groups, -1, 1)).ravel()
    steps = np.clip(bias / source.grid.scale / scales, -_LARGEST_BIAS, _LARGEST_BIAS)
    return [elements, scales, np.rint(steps).astype(INT32)]


def _steps(graph: Graph, selection: Selection) -> list[_Step]:
    steps, made = [], set[Value]()
    for node in graph.nodes if graph.has("Conv") else ():
        y = node.outputs[0]
        if y not in made and _unfloored(y) in made:
            made.add(y)
        if y.dtype != FLOAT32 or len(node.outputs) > 1 or not selection.allows(node):
            continue
        if _starts(node, selection) or _continues(node, made):
            reader = graph.only_reader(y)
            clips = node.op != "MaxPool" and reader is not None and _only_clips(reader)
            steps.append(_Step(node, reader if clips and reader else node))
            made.add(steps[-1].last.outputs[0])
    return steps


def _unfloored(y: Value) -> Value:
    """`y` before the step that raises a pool's -inf to the lowest finite number, if there is one."""
    floor = with_scalar(y, "Max")
    return floor[0] if floor and floor[1] == np.finfo(FLOAT32).min else y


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
    bounds = [scalar(bound) for bound in operands(node)[1:]] if node.op == "Clip" else []
    low, high = bounds if len(bounds) == 2 else (None, None)
    return node.op == "Relu" or (low == 0 and high is not None and high > 0)
