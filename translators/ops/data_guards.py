"""Guards on a tensor's elements, for translations that are right only on part of an op's domain."""

import numpy as np

from ..builder import Builder
from ..dtypes import INT64
from ..ir import Value
from ..symbolic import Dim


def guarded_indices(b: Builder, indices: Value, size: Dim) -> Value:
    """The indices as int64. One outside `[0, size)` becomes 0, and sends the call to TensorFlow."""
    indices = b.cast(indices, INT64)
    inside = (indices >= 0) & (indices < size)
    b.guard(inside)
    return b.Where(inside, indices, 0)


def guard_finite(b: Builder, x: Value) -> None:
    """Send a call to TensorFlow if `x` has a NaN or an infinity, or values so large that their sum overflows."""
    if x.dtype.kind == "f" and not x.empty:
        b.guard(b.Abs(b.reduce("Sum", x, range(x.rank))) < np.inf)


def guard_no_nan(b: Builder, x: Value) -> None:
    if x.dtype.kind == "f":
        b.guard(~b.IsNaN(x))
