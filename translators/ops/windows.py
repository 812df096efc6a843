"""The geometry that convolutions and pooling share, and sliding windows spelled out with slices.

Tensors here have their channels last. A *tap* is one position of the kernel: its elements, one from each window,
are a strided slice of the padded image.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from .. import tuning
from ..basics.dtypes import BOOL, FLOAT32
from ..basics.errors import Unsupported, require
from ..ir.builder import Builder
from ..ir.values import Operand, Source, Value
from ..sizes.symbolic import Dim, ceil_div, maximum, minimum, same


def channels_first(b: Builder, x: Value) -> Value:
    return b.transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)])


def channels_last(b: Builder, x: Value) -> Value:
    return b.transpose(x, [0, *range(2, x.rank), 1])


def only_float32(dtype: np.dtype, feature: str) -> None:
    """Decline a feature that TensorFlow's CPU kernels have through oneDNN alone, unless oneDNN has the dtype."""
    if dtype != FLOAT32:
        raise Unsupported(f"TensorFlow has no CPU kernel for {feature} in {dtype}")


def total(b: Builder, terms: Sequence[Value]) -> Value:
    return b.Sum(*terms) if len(terms) > 2 and terms[0].dtype.kind == "f" else reduce(b.Add, terms)


@dataclass(frozen=True)
class Axis:
    """How a window moves along one spatial axis. `count` is the number of windows."""

    size: Dim
    kernel: int
    stride: int
    dilation: int
    before: Dim
    after: Dim
    count: Dim

    @property
    def reach(self) -> Dim:
        """How much of the padded axis lies between the start of the first window and the end of the last."""
        return (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    def tap(self, position: int) -> tuple[Dim, Dim, Dim]:
        start = position * self.dilation
        return start, start + (self.count - 1) * self.stride + 1, self.stride


class WindowLayout:
    """A node's window attributes, checked, with their entries for the spatial axes picked out."""

    def __init__(
        self,
        dtype: np.dtype,
        data_format: str,
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int] = (),
        dilations: Sequence[int] | None = None,
    ) -> None:
        if data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
            raise Unsupported(f"data_format {data_format} is not translated")
        self.rank, self.first = len(data_format), data_format.startswith("NC")
        if self.first:
            only_float32(dtype, data_format)
        self.strides = self.spatial("strides", strides)
        self.dilations = self.spatial("dilations", [1] * self.rank if dilations is None else dilations)
        self.dilated = max(self.dilations) > 1
        self.same = padding == "SAME"
        self.pads = [(0, 0)] * (self.rank - 2)
        if padding == "EXPLICIT" or explicit_paddings:
            if padding != "EXPLICIT":
                raise Unsupported(f"explicit_paddings is {list(explicit_paddings)}, but padding is {padding}")
            sides = (self.spatial("explicit_paddings", explicit_paddings[side::2], least=0) for side in (0, 1))
            self.pads = list(zip(*sides))

    def spatial(self, name: str, items: Sequence[int], least: int = 1) -> list[int]:
        if len(items) != self.rank or min(items) < least:
            raise Unsupported(f"{name} needs {self.rank} values of {least} or more, got {list(items)}")
        batch, *spatial, channels = self.shape(items)
        if batch != least or channels != least:
            raise Unsupported(f"{name} must be {least} for the batch and the channels, got {list(items)}")
        return spatial

    def shape(self, sizes: Sequence[Any]) -> list[Any]:
        """A shape in the node's format, with its channels last."""
        require(len(sizes) == self.rank, f"needs rank {self.rank}, got shape {list(sizes)}")
        require(all(size >= 0 for size in sizes), f"shape {list(sizes)} has a negative size")
        return [sizes[0], *sizes[2:], sizes[1]] if self.first else list(sizes)

    def read(self, b: Builder, x: Value) -> Value:
        require(x.rank == self.rank, f"needs rank {self.rank}, got shape {list(x.shape)}")
        return channels_last(b, x) if self.first else x

    def write(self, b: Builder, x: Value) -> Value:
        return channels_first(b, x) if self.first else x

    def window(self, b: Builder, shape: Sequence[Dim], kernel: Sequence[Dim]) -> Window:
        """The windows over an image of this shape."""
        require(shape[-1] > 0, f"an image of shape {list(shape)} has no channels")
        axes = []
        for size, width, stride, dilation, pads in zip(shape[1:-1], kernel, self.strides, self.dilations, self.pads):
            span = (int(width) - 1) * dilation + 1
            before: Dim = pads[0]
            after: Dim = pads[1]
            if self.same:
                count = ceil_div(size, stride)
                missing = maximum((count - 1) * stride + span - size, 0) if span > 1 else 0
                before, after = missing // 2, missing - missing // 2
            else:
                count = (size + before + after - span) // stride + 1
            # TensorFlow raises or answers with an empty tensor, depending on the kernel that it picks.
            require(size > 0 and count > 0, f"a window of {span} does not fit an axis of {size}")
            axes.append(Axis(size, int(width), stride, dilation, before, after, count))
        return Window(b, axes)

    def forward_window(self, b: Builder, shape: Sequence[Dim], kernel: Sequence[Dim]) -> Window:
        """As `window`, for a convolution or a pooling itself and not its gradient."""
        window = self.window(b, shape, kernel)
        for axis in window.axes if self.same and self.rank == 5 else ():
            # Where the windows leave two or more elements over, Eigen centres them and oneDNN does not.
            placed = axis.stride - axis.kernel < 2 or axis.size - axis.reach < 2
            require(placed, f"TensorFlow's 3-D kernels disagree on a stride of {axis.stride} over {axis.size} elements")
        return window


class Window:
    """A window that slides over the spatial axes."""

    def __init__(self, b: Builder, axes: Sequence[Axis]) -> None:
        self.b, self.axes = b, axes
        self.kernel = [axis.kernel for axis in axes]
        self.counts = [axis.count for axis in axes]
        self.pads = [(axis.before, axis.after) for axis in axes]
        self.padded = not all(same(width, 0) for pair in self.pads for width in pair)
        #: ONNX takes pads as attributes, which cannot follow the image's size.
        self.fixed = all(isinstance(width, int) for pair in self.pads for width in pair)

    def require_output(self, y: Value, batch: Dim, channels: Dim) -> None:
        expected = [batch, *self.counts, channels]
        require(list(y.shape) == expected, f"needs shape {expected} with channels last, got {list(y.shape)}")

    def pad(self, x: Value, fill: Operand = 0) -> Value:
        return self.b.pad(x, [(0, 0), *self.pads, (0, 0)], fill)

    def slide(self, op: str, x: Value, *operands: Value, channels: Dim, fill: Operand = 0, **attrs: Any) -> Value:
        """One of ONNX's windowed ops. Where pads are not `fixed`, it sees `fill` as part of the image."""
        b = self.b
        image = channels_first(b, x)
        if not self.fixed:
            image = b.pad(image, [(0, 0), (0, 0), *self.pads], fill)
        pads = [pair[side] if self.fixed else 0 for side in (0, 1) for pair in self.pads]
        strides = [axis.stride for axis in self.axes]
        shape = [x.shape[0], channels, *self.counts]
        y = b.op(op, image, *operands, shape=shape, kernel_shape=self.kernel, strides=strides, pads=pads, **attrs)
        return channels_last(b, y)

    def labelled(self, result: Value, what: str, x: Value, grad: Value) -> Value:
        """Tell later rewrites that `result` is a gradient over these windows, however it is spelled out."""
        value = result  # A Reshape would lose the label when it is merged into the next.
        while value.producer is not None and value.producer.op == "Reshape" and value.producer.inputs[0] is not None:
            value = value.producer.inputs[0]
        if value.source is None and value.producer is not None and value.producer.origin == self.b.scope.node:
            value.source = Source(self.b.scope.node, what, [x, grad], {"window": self, "shape": result.shape})
        return result

    def positions(self) -> list[tuple[int, ...]]:
        """The kernel's positions, in row-major order."""
        _limit(math.prod(self.kernel))
        return list(itertools.product(*map(range, self.kernel)))

    def taps(self, x: Value, fill: Operand = 0) -> list[Value]:
        padded = self.pad(x, fill)
        return [
            self.b.slice(padded, {1 + i: axis.tap(position[i]) for i, axis in enumerate(self.axes)})
            for position in self.positions()
        ]

    def inside(self) -> list[Value]:
        """For each tap, whether it lies in the image and not in its padding."""
        return self.taps(self.b.full([1, *(axis.size for axis in self.axes), 1], True, BOOL), False)

    def pool(self, x: Value, combine: Callable[[list[Value]], Value], fill: Operand = 0) -> Value:
        """Combine each window's elements, one axis at a time."""
        _limit(sum(self.kernel))
        x = self.pad(x, fill)
        for index, axis in enumerate(self.axes, 1):
            x = combine([self.b.slice(x, {index: axis.tap(position)}) for position in range(axis.kernel)])
        return x

    def coverage(self, dtype: np.dtype) -> Value:
        """How many of the image's elements each window holds. It broadcasts against the output."""
        b = self.b
        if not self.padded:
            return b.const(math.prod(self.kernel), dtype)
        lengths = []
        for index, axis in enumerate(self.axes):
            start = b.arange(axis.count) * axis.stride - axis.before
            length = b.cast(b.Min(start + axis.kernel, axis.size) - b.Max(start, 0), dtype)
            lengths.append(b.reshape(length, [axis.count] + [1] * (len(self.axes) - index)))
        return b.unsqueeze(reduce(b.Mul, lengths), 0)

    def overlap_add(self, taps: Sequence[Value]) -> Value:
        """The transpose of `taps`: an image in which each element is the sum of the taps' elements that lie on it."""
        for index, axis in reversed(list(enumerate(self.axes, 1))):
            rows = range(0, len(taps), axis.kernel)
            taps = [self._overlap_add(taps[start : start + axis.kernel], index, axis) for start in rows]
        return taps[0]

    def spread(self, y: Value) -> Value:
        """`overlap_add` of taps that are all `y`."""
        _limit(sum(self.kernel))
        for index, axis in enumerate(self.axes, 1):
            y = self._overlap_add([y] * axis.kernel, index, axis)
        return y

    def _overlap_add(self, taps: Sequence[Value], index: int, axis: Axis) -> Value:
        # Taps a whole number of strides apart land on the same phase of the axis. Sum each phase, then interleave.
        b, like = self.b, taps[0]

        def padded(x: Value, before: Dim, after: Dim) -> Value:
            return b.pad(x, [(before, after) if i == index else (0, 0) for i in range(x.rank)])

        def shape(*sizes: Dim) -> list[Dim]:
            return [*like.shape[:index], *sizes, *like.shape[index + 1 :]]

        _limit(axis.stride)
        shifts = (axis.kernel - 1) * axis.dilation // axis.stride
        phases: list[list[Value]] = [[] for _ in range(axis.stride)]
        for position, tap in enumerate(taps):
            shift, phase = divmod(position * axis.dilation, axis.stride)
            phases[phase].append(padded(tap, shift, shifts - shift))
        count = axis.count + shifts
        sums = [total(b, terms) if terms else b.full(shape(count), 0, like.dtype) for terms in phases]
        length = count * axis.stride
        image = b.reshape(b.concat([b.reshape(x, shape(count, 1)) for x in sums], index + 1), shape(length))
        stop = axis.before + axis.size
        image = padded(image, 0, stop - minimum(stop, length))
        return b.slice(image, {index: (axis.before, stop)})


def _limit(taps: int) -> None:
    if taps > tuning.MOST_TAPS:
        raise Unsupported(f"needs {taps} slices of its input for this window, and the limit is {tuning.MOST_TAPS}")
