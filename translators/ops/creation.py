"""Ops that make a tensor from a few numbers."""

import math
from typing import Any

import numpy as np

from ..basics.dtypes import HALVES, INT32, INT64
from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Static, Value
from ..sizes.scaled import Scaled
from ..sizes.symbolic import Dim, Symbolic, ceil_div, same
from .shape_operands import require_scalar, scalar, sizes


@translates("Fill")
def fill(b: Builder, dims: Static, element: Value) -> Value:
    require(dims.rank <= 1, f"dims must be a vector, got shape {list(dims.shape)}")
    require(element.shape in ((), (1,)), f"value must be a scalar, got shape {list(element.shape)}")
    return b.expand(b.reshape(element, []), sizes(dims.dims(), "dims"))


@translates("ZerosLike")
def zeros_like(b: Builder, x: Value) -> Value:
    return b.full(x.shape, 0, x.dtype)


@translates("OnesLike")
def ones_like(b: Builder, x: Value) -> Value:
    return b.full(x.shape, 1, x.dtype)


@translates("Range", widens=False)
def range_of(b: Builder, start: Static, limit: Static, delta: Static) -> Value:
    dtype = start.dtype
    if dtype in HALVES:
        raise Unsupported(f"the length of a {dtype} range depends on {dtype} rounding")
    first, end, step = map(_plain, (scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")))
    require(dtype.kind != "f" or all(map(_finite, (first, end, step))), f"range({first}, {end}, {step}) is not finite")
    if dtype.kind != "f" or all(_whole(item, dtype) for item in (first, end, step)):
        first, end, step = (item if isinstance(item, Symbolic) else int(item) for item in (first, end, step))
        count = _integer_count(first, end, step, dtype)
    else:
        first, end, step = (operand.numpy().item() for operand in (start, limit, delta))
        count = _float_count(first, end, step, dtype)
    # ORT's Range adds the step up, which drifts.
    steps = b.arange(count, dtype)
    scaled = steps if not isinstance(step, Symbolic) and step == 1 else steps * step
    return scaled if not isinstance(first, Symbolic) and first == 0 else scaled + first


def _plain(item: Any) -> Any:
    """A symbolic float as a symbolic integer if it is a whole number, and otherwise as today's value."""
    if not isinstance(item, Scaled):
        return item
    return item.numerator // item.denominator if item.numerator % item.denominator == 0 else float(item)


def _finite(item: Any) -> bool:
    return isinstance(item, Symbolic) or math.isfinite(item)


def _whole(item: Any, dtype: np.dtype) -> bool:
    """Whether this is an integer so small that sums and differences of such are exact in `dtype`."""
    bound = 2 ** np.finfo(dtype).nmant
    return (isinstance(item, Symbolic) or item == int(item)) and -bound < item < bound


def _integer_count(first: Dim, end: Dim, step: Dim, dtype: np.dtype) -> Dim:
    distance, stride = (end - first, step) if step > 0 else (first - end, -step)
    require(stride > 0 and distance >= 0, f"steps of {step} do not lead from {first} to {end}")
    require(dtype != INT32 or distance < 2**31, f"the distance from {first} to {end} does not fit in int32")
    require(isinstance(distance, Symbolic) or distance < 2**63, f"the distance from {first} to {end} is too long")
    return distance if same(stride, 1) else ceil_div(distance, stride)


def _float_count(first: float, end: float, step: float, dtype: np.dtype) -> int:
    require(step != 0 and (first <= end if step > 0 else first >= end), f"steps of {step} do not lead to {end}")
    with np.errstate(all="ignore"):
        count = np.ceil((dtype.type(end) - dtype.type(first)) / dtype.type(step))
    require(count < 2.0**63, f"range({first}, {end}, {step}) is too long")
    return int(count)


@translates("LinSpace")
def lin_space(b: Builder, start: Value, stop: Value, num: Static) -> Value:
    require_scalar(start, "start")
    require_scalar(stop, "stop")
    count = scalar(num, "num")
    require(count > 0, f"num must be positive, got {count}")
    parts = [b.reshape(start, [1])]
    if count > 1:
        # The two ends are copied, so they are exact even if the step is not finite.
        inner = start + (stop - start) / (count - 1) * b.cast(b.arange(count - 2) + 1, start.dtype)
        parts += [inner, b.reshape(stop, [1])]
    return b.concat(parts, 0)


@translates("OneHot")
def one_hot(b: Builder, indices: Value, depth: Static, on: Value, off: Value, *, axis: int) -> Value:
    require(-1 <= axis <= indices.rank, f"axis {axis} is out of range for rank {indices.rank + 1}")
    require_scalar(on, "on_value")
    require_scalar(off, "off_value")
    (count,) = sizes([scalar(depth, "depth")], "depth")
    axis %= indices.rank + 1
    # ONNX's OneHot counts a negative index from the end; in TensorFlow it matches nothing.
    indices = indices if indices.dtype == INT64 else b.cast(indices, INT32)
    classes = b.reshape(b.arange(count, indices.dtype), [count, *[1] * (indices.rank - axis)])
    hits = b.Equal(b.unsqueeze(indices, axis), classes)
    if (
        on.constant is not None
        and off.constant is not None
        and on.constant == 1
        and off.constant == 0
        and on.dtype.kind != "c"
    ):
        return b.cast(hits, on.dtype)
    return b.Where(hits, on, off)
