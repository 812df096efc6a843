"""Ops that take or replace a regular part of a tensor."""

from collections.abc import Sequence
from typing import NamedTuple

from ..basics.dtypes import BOOL, PARTS
from ..basics.errors import require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Static, Value
from ..sizes.symbolic import Dim, ceil_div, maximum, minimum, product, same
from .shape_operands import limit_rank, require_shape, sizes, vector
from .shapes import broadcast_exactly
from .stacks import STACK_RANK, slice_at_source


class Span(NamedTuple):
    """The indices `range(start, stop, step)` of one axis, all of which exist."""

    start: Dim
    stop: Dim
    step: int = 1

    @property
    def length(self) -> Dim:
        distance = self.stop - self.start if self.step > 0 else self.start - self.stop
        return maximum(ceil_div(distance, abs(self.step)), 0)


class Masks(NamedTuple):
    begin: int
    end: int
    ellipsis: int
    new_axis: int
    shrink_axis: int


class Selection(NamedTuple):
    """What a strided slice takes from each axis, and the shape that it gives the result."""

    spans: list[Span]
    shape: list[Dim]


@translates("Slice")
def slice_of(b: Builder, x: Value, begin: Static, size: Static) -> Value:
    limit_rank(x.rank, 8)
    spans = {}
    for axis, (start, length) in enumerate(zip(vector(begin, "begin", x.rank), vector(size, "size", x.rank))):
        stop = x.shape[axis] if length == -1 else start + length
        # ONNX would clamp; TensorFlow raises.
        require(0 <= start <= stop <= x.shape[axis], f"[{start}, {stop}) is outside [0, {x.shape[axis]})")
        spans[axis] = (start, stop)
    return b.slice(x, spans)


@translates("StridedSlice")
def strided_slice(
    b: Builder,
    x: Value,
    begin: Static,
    end: Static,
    strides: Static,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    spans, shape = _select(x.shape, begin, end, strides, masks)
    if x.rank >= STACK_RANK and x.dtype not in PARTS and all(span.step == 1 and span.length > 0 for span in spans):
        return b.reshape(slice_at_source(b, x, {axis: span[:2] for axis, span in enumerate(spans)}), shape)
    return b.reshape(b.slice(x, dict(enumerate(spans))), shape)


@translates("StridedSliceGrad")
def strided_slice_grad(
    b: Builder,
    input_shape: Static,
    begin: Static,
    end: Static,
    strides: Static,
    dy: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    whole = sizes(vector(input_shape, "shape"), "shape")
    spans, shape = _select(whole, begin, end, strides, masks)
    require_shape(dy.shape, shape, "dy")
    return b.full(whole, 0, dy.dtype) if dy.empty else _spread(b, dy, spans, whole)


@translates("TensorStridedSliceUpdate")
def tensor_strided_slice_update(
    b: Builder,
    x: Value,
    begin: Static,
    end: Static,
    strides: Static,
    update: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    spans, shape = _select(x.shape, begin, end, strides, masks)
    if product(shape) == 0:
        return x
    lengths = [span.length for span in spans]
    update = b.reshape(broadcast_exactly(b, update, shape), lengths)
    partial = [axis for axis, span in enumerate(spans) if span.step != 1 or not same(span.length, x.shape[axis])]
    if not partial:
        return update
    axis = partial[0]
    if len(partial) == 1 and spans[axis].step == 1:
        before, _, after = b.split(x, [spans[axis].start, lengths[axis], x.shape[axis] - spans[axis].stop], axis)
        return b.reshape(b.concat([before, update, after], axis), x.shape)
    # The mask has size 1 along the axes that are taken whole.
    mask_shape = [size if axis in partial else 1 for axis, size in enumerate(x.shape)]
    mask_spans = [span if axis in partial else Span(0, 1) for axis, span in enumerate(spans)]
    mask = _spread(b, b.full([span.length for span in mask_spans], True, BOOL), mask_spans, mask_shape)
    return b.Where(mask, _spread(b, update, spans, x.shape), x)


def _select(shape: Sequence[Dim], begin: Static, end: Static, strides: Static, masks: Masks) -> Selection:
    limit_rank(len(shape), 8)
    steps = vector(strides, "strides")
    starts, stops = vector(begin, "begin", len(steps)), vector(end, "end", len(steps))
    require(len(steps) < 32, f"takes at most 31 indices, got {len(steps)}")
    require(masks.ellipsis & (masks.ellipsis - 1) == 0, "has more than one ellipsis")
    entries = [Masks(*(mask >> index & 1 for mask in masks)) for index in range(len(steps))]
    if not any(entry.ellipsis for entry in entries):
        entries.append(Masks(0, 0, 1, 0, 0))
    skipped = len(shape) - sum(not (entry.ellipsis or entry.new_axis) for entry in entries)
    require(skipped >= 0, f"has too many indices for shape {list(shape)}")
    spans: list[Span] = []
    result: list[Dim] = []
    for index, entry in enumerate(entries):
        rest = shape[len(spans) :]
        if entry.ellipsis:
            spans += [Span(0, size) for size in rest[:skipped]]
            result += rest[:skipped]
        elif entry.new_axis:
            result.append(1)
        elif entry.shrink_axis:
            position = _from_front(starts[index], rest[0])
            require(steps[index] > 0, f"a single index needs a positive stride, got {steps[index]}")
            require(0 <= position < rest[0], f"index {starts[index]} is out of range for size {rest[0]}")
            spans.append(Span(position, position + 1))
        else:
            bounds = None if entry.begin else starts[index], None if entry.end else stops[index]
            spans.append(_clamped(*bounds, int(steps[index]), rest[0]))
            result.append(spans[-1].length)
    return Selection(spans, result)


def _from_front(position: Dim, size: Dim) -> Dim:
    return position + size if position < 0 else position


def _clamped(start: Dim | None, stop: Dim | None, step: int, size: Dim) -> Span:
    """Python's `slice.indices`, for symbolic sizes. ONNX clamps the bounds of a backward slice differently."""
    require(step != 0, "a stride is 0")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamp(bound: Dim) -> Dim:
        return maximum(bound + size, low) if bound < 0 else minimum(bound, high)

    first, last = (low, high) if step > 0 else (high, low)
    return Span(first if start is None else clamp(start), last if stop is None else clamp(stop), step)


def _spread(b: Builder, part: Value, spans: Sequence[Span], shape: Sequence[Dim]) -> Value:
    """A tensor of zeros whose slice by `spans` holds the elements of `part`, of which there are some."""
    part = b.reshape(part, [span.length for span in spans])
    part = b.slice(part, {axis: (span.length - 1, -1, -1) for axis, span in enumerate(spans) if span.step < 0})
    widths = []
    for axis, span in enumerate(spans):
        if abs(span.step) > 1 and span.length > 1:
            part = _interleaved(b, part, axis, abs(span.step))
        before = span.start if span.step > 0 else span.start - part.shape[axis] + 1
        widths.append((before, shape[axis] - before - part.shape[axis]))
    return b.pad(part, widths)


def _interleaved(b: Builder, x: Value, axis: int, step: int) -> Value:
    """`x` with `step - 1` zeros between neighbours."""
    outer, length, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    rows = b.pad(b.reshape(x, [product(outer) * length, product(inner)]), [(0, 0), (0, (step - 1) * product(inner))])
    return b.slice(b.reshape(rows, [*outer, length * step, *inner]), {axis: (0, (length - 1) * step + 1)})
