"""Ops that snap numbers to levels. One rounding could move a result a whole level, so each follows TensorFlow's."""

from typing import NamedTuple

import numpy as np

from ..basics.dtypes import FLOAT32, FLOAT64, INT32
from ..basics.errors import require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from .operands import require_same_shape


@translates("Bucketize")
def bucketize(b: Builder, x: Value, *, boundaries: list[float]) -> Value:
    require(boundaries == sorted(boundaries), "the boundaries are not sorted")
    x = x if x.dtype == FLOAT64 else b.cast(x, FLOAT32)  # Integers are compared as float32.
    # A binary search, over a table filled up to a whole tree. NaN goes right at every step.
    depth = len(boundaries).bit_length()
    table = np.array([*boundaries, *[np.inf] * (2**depth - len(boundaries))], x.dtype)
    position = b.const(0, INT32)
    for step in (2**level for level in reversed(range(depth))):
        boundary = b.gather(b.const(table[step - 1 :]), position)
        position = position + b.cast(~(x < boundary), INT32) * step
    return b.expand(b.Min(position, len(boundaries)), x.shape)


class _Grid(NamedTuple):
    """A quantization range, moved so that 0 is one of its levels."""

    low: Value
    high: Value
    step: Value
    inverse_step: Value
    used: Value  # False where the range is [0, 0], as it is before training has seen any data.


def _grid(b: Builder, low: Value, high: Value, num_bits: int, narrow_range: bool) -> _Grid:
    require(2 <= num_bits <= 16, f"num_bits is {num_bits}; it must be from 2 to 16")
    first, last = int(narrow_range), 2**num_bits - 1
    used = ~(b.Equal(low, 0) & b.Equal(high, 0))
    width = high - low + b.cast(~used, FLOAT32)
    b.guard((width > 0) & (width < np.inf), "a finite range")
    step = width / (last - first)
    zero = b.Min(b.Max(first - low / step, first), last)
    zero = b.Floor(zero) + b.cast(zero - b.Floor(zero) >= 0.5, FLOAT32)
    return _Grid((first - zero) * step, (last - zero) * step, step, (last - first) / width, used)


def _fixed_grid(b: Builder, low: float, high: float, num_bits: int, narrow_range: bool) -> _Grid:
    require(low < high, f"min {low} is not below max {high}")
    return _grid(b, b.const(low, FLOAT32), b.const(high, FLOAT32), num_bits, narrow_range)


def _snap(b: Builder, x: Value, grid: _Grid, *, divides: bool) -> Value:
    b.guard(~b.IsNaN(x), "no NaN")  # Which level TensorFlow gives a NaN depends on its place in the tensor.
    offset = b.Max(b.Min(x, grid.high), grid.low) - grid.low
    levels = offset / grid.step if divides else offset * grid.inverse_step
    zero = b.Floor(0.5 - grid.low * grid.inverse_step)
    return b.Floor(levels - zero + 0.5) * (grid.step * b.cast(grid.used, FLOAT32))


def _passed(b: Builder, gradients: Value, x: Value, grid: _Grid) -> Value:
    require_same_shape(gradients, x)
    return gradients * b.cast(((x >= grid.low) & (x <= grid.high)) | ~grid.used, FLOAT32)


def _gradients(b: Builder, gradients: Value, x: Value, grid: _Grid) -> list[Value]:
    results = [_passed(b, gradients, x, grid)]
    for outside in (x < grid.low, x > grid.high):
        total = b.reduce("Sum", gradients * b.cast(outside, FLOAT32), range(x.rank - grid.low.rank))
        results.append(b.Where(grid.used, total, 0))
    return results


def _require_scalars(low: Value, high: Value) -> None:
    require(low.rank == high.rank == 0, f"min and max must be scalars, got {low} and {high}")


def _require_channels(x: Value, low: Value, high: Value) -> None:
    require(x.rank and low.shape == high.shape == x.shape[-1:], f"min {low} and max {high} do not fit {x}")


@translates("FakeQuantWithMinMaxArgs")
def fake_quant_args(b: Builder, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Value:
    return _snap(b, x, _fixed_grid(b, min, max, num_bits, narrow_range), divides=False)


@translates("FakeQuantWithMinMaxArgsGradient")
def fake_quant_args_gradient(
    b: Builder, gradients: Value, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Value:
    return _passed(b, gradients, x, _fixed_grid(b, min, max, num_bits, narrow_range))


@translates("FakeQuantWithMinMaxVars")
def fake_quant_vars(b: Builder, x: Value, low: Value, high: Value, *, num_bits: int, narrow_range: bool) -> Value:
    _require_scalars(low, high)
    return _snap(b, x, _grid(b, low, high, num_bits, narrow_range), divides=True)


@translates("FakeQuantWithMinMaxVarsGradient")
def fake_quant_vars_gradient(
    b: Builder, gradients: Value, x: Value, low: Value, high: Value, *, num_bits: int, narrow_range: bool
) -> list[Value]:
    _require_scalars(low, high)
    return _gradients(b, gradients, x, _grid(b, low, high, num_bits, narrow_range))


@translates("FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_channels(b: Builder, x: Value, low: Value, high: Value, *, num_bits: int, narrow_range: bool) -> Value:
    _require_channels(x, low, high)
    return _snap(b, x, _grid(b, low, high, num_bits, narrow_range), divides=False)


@translates("FakeQuantWithMinMaxVarsPerChannelGradient")
def fake_quant_channels_gradient(
    b: Builder, gradients: Value, x: Value, low: Value, high: Value, *, num_bits: int, narrow_range: bool
) -> list[Value]:
    _require_channels(x, low, high)
    return _gradients(b, gradients, x, _grid(b, low, high, num_bits, narrow_range))
