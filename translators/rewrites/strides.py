"""Computes only the pixels that a later strided 1×1 convolution reads, as at the end of each stage of a ResNet."""

from typing import TypeAlias

import numpy as np

from ..basics.dtypes import FLOAT32
from ..ir import elementwise
from ..ir.builder import Builder
from ..ir.values import Node, Value
from ..sizes.symbolic import Dim, ceil_div, same, same_shape
from .graph import Graph
from .matching import operands

Strides: TypeAlias = tuple[int, ...]

_EVERY = (1, 1)


def hoist_strides(graph: Graph) -> None:
    """Holds where nothing reads the skipped pixels. The others get the same sums, NaN and infinity included."""
    wanted = _wanted_steps(graph) if graph.has("Conv") else {}
    b = graph.b
    thinned: dict[Value, Value] = {}

    def rule(node: Node) -> Value | None:
        y = node.outputs[0]
        steps = wanted.get(y, _EVERY)
        shape = y.shape if steps == _EVERY else _thin_shape(y, steps)
        if _is_convolution(node):
            x, *weights = operands(node)
            if x not in thinned and steps == _EVERY:
                return None
            strides = [1, 1] if x in thinned else np.multiply(node.attrs.get("strides", _EVERY), steps).tolist()
            result = b.op("Conv", thinned.get(x, x), *weights, shape=shape, **{**node.attrs, "strides": strides})
            if steps == _EVERY:
                return result
            thinned[y] = result
        elif steps != _EVERY and any(x in thinned for x in node.inputs):
            inputs = [thinned.get(x) or _pick(b, x, steps) if x and _has_pixels(x) else x for x in node.inputs]
            thinned[y] = b.op(node.op, *inputs, shape=shape, **node.attrs)
        return None

    if any(steps != _EVERY for steps in wanted.values()):
        graph.rewrite(rule)


def _is_image(x: Value) -> bool:
    return x.rank == 4 and x.dtype == FLOAT32 and isinstance(x.shape[1], int)


def _has_pixels(x: Value) -> bool:
    return not all(same(size, 1) for size in x.shape[-2:])


def _is_convolution(node: Node) -> bool:
    return node.op == "Conv" and "kernel_shape" in node.attrs and _is_image(node.outputs[0])


def _wanted_steps(graph: Graph) -> dict[Value, Strides]:
    """For each value, the steps between the rows and the columns that are read."""
    wanted: dict[Value, Strides] = dict.fromkeys(graph.outputs.values(), _EVERY)
    for node in reversed(graph.nodes):
        inputs, y = operands(node), node.outputs[0]
        steps, passed = wanted.get(y, _EVERY), []
        if _is_convolution(node) and list(node.attrs["kernel_shape"]) == [1, 1] and not any(node.attrs.get("pads", ())):
            steps = tuple(step * stride for step, stride in zip(steps, node.attrs.get("strides", _EVERY)))
            passed = inputs[:1]
        elif node.op in elementwise.OPS and _is_image(y):
            images = [x for x in inputs if _has_pixels(x)]
            passed = images if all(_is_image(x) and same_shape(x.shape, y.shape) for x in images) else []
        for position, x in enumerate(inputs):
            asked = steps if x in passed and (node.op != "Conv" or position == 0) else _EVERY
            wanted[x] = asked if wanted.get(x, asked) == asked else _EVERY
    return wanted


def _thin_shape(x: Value, steps: Strides) -> list[Dim]:
    return [*x.shape[:2], *map(ceil_div, x.shape[2:], steps)]


def _pick(b: Builder, x: Value, steps: Strides) -> Value:
    """A strided slice, as a convolution, which ORT runs in its blocked layout."""
    channels = int(x.shape[1])
    ones = b.const(np.ones([channels, 1, 1, 1], FLOAT32))
    return b.op("Conv", x, ones, shape=_thin_shape(x, steps), group=channels, kernel_shape=[1, 1], strides=list(steps))
