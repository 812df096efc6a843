"""`QuantizeAndDequantize`, which rounds to the levels of an integer type. Each step is rounded as TensorFlow's is."""

import numpy as np

from ..basics.dtypes import HALVES
from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder, axis_of
from ..ir.values import Static, Value
from .data_guards import guard_finite, guard_no_nan
from .shape_operands import require_shape, scalar


@translates("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4", widens=False)
def requantize_v2(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    round_mode: str,
    narrow_range: bool,
    axis: int,
) -> Value:
    if range_given and axis >= 0 and b.can_fall_back:
        raise Unsupported("some releases of TensorFlow reject a range for each channel")
    levels = _levels(num_bits, signed_input, narrow_range)
    return _rounded(b, x, (low, high) if range_given else None, levels, axis, half_up=round_mode == "HALF_UP")


@translates("QuantizeAndDequantizeV3", widens=False)
def requantize_v3(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    num_bits: Static,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
) -> Value:
    levels = _levels(int(scalar(num_bits, "num_bits")), signed_input, narrow_range)
    return _rounded(b, x, (low, high) if range_given else None, levels, axis, half_up=False)


def _levels(num_bits: int, signed: bool, narrow: bool) -> tuple[float, float]:
    """The first and the last."""
    require(0 < num_bits < 63 - signed, f"num_bits is {num_bits}")
    return float(narrow - 2 ** (num_bits - 1)) if signed else 0.0, float(2 ** (num_bits - signed) - 1)


def _rounded(
    b: Builder, x: Value, given: tuple[Value, Value] | None, levels: tuple[float, float], axis: int, half_up: bool
) -> Value:
    """Without a `given` range, that of `x` serves."""
    if x.dtype in HALVES:
        raise Unsupported(f"TensorFlow rounds each step to {x.dtype}")
    require(axis >= -1, f"axis is {axis}")
    channel_axes = [axis_of(axis, x.rank)] if axis >= 0 else []
    if given:
        for bound in given:
            require_shape(bound.shape, [x.shape[each] for each in channel_axes], "each end of the range")
        shape = [size if each in channel_axes else 1 for each, size in enumerate(x.shape)]
        low, high = (b.reshape(bound, shape) for bound in given)
        b.guard((low <= high) & (high - low < np.inf), "a finite range")
        guard_no_nan(b, x)
    else:
        others = [each for each in range(x.rank) if each not in channel_axes]
        low, high = (b.reduce(kind, x, others, keepdims=True) for kind in ("Min", "Max"))
        guard_finite(b, x)
    if x.empty:
        return x
    first, last = levels
    # The end of the range that needs the smaller scale decides it, and the other end moves to its level.
    largest = np.finfo(x.dtype).max
    low_scale, high_scale = (b.Where(end * n > 0, n / end, largest) for end, n in ((low, first), (high, last)))
    by_low = low_scale < high_scale
    scale, step = b.Where(by_low, low_scale, high_scale), b.Where(by_low, low / first, high / last)
    b.guard((scale < np.inf) & (b.Abs(step) < np.inf), "a finite scale")
    if given:
        x = b.Max(b.Min(x, b.Where(by_low, step * last, high)), b.Where(by_low, low, step * first))
    return (b.Floor(x * scale + 0.5) if half_up else b.Round(x * scale)) * step
