"""Conversions between element types."""

import ml_dtypes
import numpy as np

from ..basics.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, HALVES, INT32, INT64, PARTS
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from ..lookup.dispatch import widen
from ..sizes import scaled
from .complex import join, parts, partwise

#: The conversions on which `Truncate` has an effect.
_TRUNCATED = {(FLOAT64, FLOAT32), (FLOAT64, FLOAT16), (FLOAT32, FLOAT16), (FLOAT32, BFLOAT16)}


@translates("Cast", widens=False)
def cast(b: Builder, x: Value, *, DstT: np.dtype, Truncate: bool) -> Value:
    def convert(real: Value) -> Value:
        return _convert(b, real, PARTS.get(DstT, DstT), Truncate)

    if x.dtype in PARTS and DstT in PARTS:
        return partwise(b, convert, x)
    if DstT in PARTS:
        return join(b, convert(x), b.const(0, PARTS[DstT]))
    return convert(parts(b, x)[0] if x.dtype in PARTS else x)


def _convert(b: Builder, x: Value, dtype: np.dtype, truncate: bool) -> Value:
    if b.folding and x.known is not None and x.constant is None and {x.dtype, dtype} - {INT32, INT64}:
        x = ~b.Equal(x, 0) if dtype == BOOL else _convert_sizes(b, x.known, x.dtype, dtype)
    if truncate and (x.dtype, dtype) in _TRUNCATED:
        # Where rounding went away from zero, shrink by enough to round to the neighbour.
        nearest = b.cast(widen(b, b.cast(x, dtype)), x.dtype)
        x = b.Where(b.Abs(nearest) > b.Abs(x), nearest * (1 - float(ml_dtypes.finfo(dtype).epsneg)), nearest)
    x = widen(b, x)
    if x.dtype.kind == "f" and dtype.kind in "iu" and dtype not in (INT32, INT64) and b.can_fall_back:
        # Out of range, TensorFlow clamps most elements and wraps the last few. For int32 and int64 it is like ORT.
        b.guard((x > np.iinfo(dtype).min - 1.0) & (x < np.iinfo(dtype).max + 1.0), "floats that the integer holds")
    return b.cast(x, FLOAT32 if dtype in HALVES else dtype)  # The dispatcher rounds to half precision.


def _convert_sizes(b: Builder, sizes: np.ndarray, source: np.dtype, dtype: np.dtype) -> Value:
    """Still symbolic and of `dtype` if that is exact, and otherwise today's values, yet to be converted."""
    exact = None
    if dtype in (FLOAT32, FLOAT64):
        exact = scaled.convert(sizes, dtype)
    elif dtype in (INT32, INT64):
        exact = scaled.truncate(sizes)
    return b.const(scaled.today(sizes, source)) if exact is None else b.const(exact, dtype)
