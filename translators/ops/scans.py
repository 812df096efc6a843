"""Running sums and products along an axis."""

from collections.abc import Callable

import numpy as np

from ..basics.dtypes import INT64, PARTS, UINT64
from ..basics.registry import translates
from ..ir.builder import Builder, axis_of
from ..ir.values import Static, Value
from .data_guards import guard_finite, guard_no_nan
from .elementary import log1p
from .shape_operands import scalar
from .unary import is_finite


def _scanned_axis(x: Value, axis: Static) -> int:
    return axis_of(scalar(axis, "axis"), x.rank)


@translates("Cumsum")
def cumsum(b: Builder, x: Value, axis: Static, *, exclusive: bool, reverse: bool) -> Value:
    along = b.const(_scanned_axis(x, axis), INT64)
    if x.dtype in PARTS:
        running = Static(np.array(_scanned_axis(x, axis)), INT64)
        return b.as_complex(cumsum(b, b.as_pairs(x), running, exclusive=exclusive, reverse=reverse))
    terms = b.cast(x, INT64) if x.dtype == UINT64 else x  # The bits of a sum do not depend on signedness.
    sums = b.op("CumSum", terms, along, shape=x.shape, exclusive=int(exclusive), reverse=int(reverse))
    return b.cast(sums, x.dtype)


@translates("Cumprod")
def cumprod(b: Builder, x: Value, axis: Static, *, exclusive: bool, reverse: bool) -> Value:
    products = _scan(b, x, _scanned_axis(x, axis), b.Mul, 1, exclusive, reverse)
    if x.dtype.kind == "f" and not x.empty:
        # The factors are grouped otherwise, and a group may overflow where no prefix does. If some factor is above 1,
        # the same goes for underflow, so that a 0 must come from a factor of 0.
        guard_finite(b, products)
        zeros = cumsum(b, b.cast(b.Equal(x, 0), x.dtype), axis, exclusive=exclusive, reverse=reverse)
        shrinks = b.reduce("Max", b.Abs(x), [_scanned_axis(x, axis)], keepdims=True) <= 1
        b.guard(shrinks | (zeros + b.Abs(products) > 0), "no underflow")
    return products


@translates("CumulativeLogsumexp")
def cumulative_logsumexp(b: Builder, x: Value, axis: Static, *, exclusive: bool, reverse: bool) -> Value:
    def add_exponentials(left: Value, right: Value) -> Value:
        larger = b.Max(left, right)
        return b.Where(is_finite(b, larger), larger + log1p(b, b.Exp(b.Min(left, right) - larger)), larger)

    guard_no_nan(b, x)
    return _scan(b, x, _scanned_axis(x, axis), add_exponentials, -np.inf, exclusive, reverse)


def _scan(
    b: Builder,
    x: Value,
    axis: int,
    combine: Callable[[Value, Value], Value],
    neutral: float,
    exclusive: bool,
    reverse: bool,
) -> Value:
    """Each round doubles the number of elements that a result covers."""
    size = x.shape[axis]

    def shifted(values: Value, distance: int) -> Value:
        kept = b.slice(values, {axis: (distance, size) if reverse else (0, size - distance)})
        gap = (0, distance) if reverse else (distance, 0)
        return b.pad(kept, [gap if a == axis else (0, 0) for a in range(x.rank)], neutral)

    if x.empty:
        return x
    x, distance = shifted(x, 1) if exclusive else x, 1
    while distance < size:
        x, distance = combine(x, shifted(x, distance)), 2 * distance
    return x
