"""Guards on a tensor's elements, for translations that are right only on part of an op's domain."""

import numpy as np

from ..ir.builder import Builder
from ..ir.values import Value


def guard_finite(b: Builder, x: Value) -> None:
    """Send a call to TensorFlow if `x` has a NaN or an infinity, or values so large that their sum overflows."""
    if x.dtype.kind == "f" and not x.empty:
        b.guard(b.Abs(b.reduce("Sum", x, range(x.rank))) < np.inf, "finite values")


def guard_no_nan(b: Builder, x: Value) -> None:
    if x.dtype.kind == "f":
        b.guard(~b.IsNaN(x), "no NaN")
