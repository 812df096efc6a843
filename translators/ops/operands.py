"""Checks and small formulas that the elementwise families share."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import ml_dtypes
import numpy as np

from ..basics.errors import Unsupported, require
from ..ir.builder import Builder
from ..ir.elementwise import broadcast
from ..ir.values import Source, Value
from ..sizes.symbolic import Shape


def broadcast_shape(*xs: Value, most_runs: int = 5) -> Shape:
    """The shape of an elementwise result. TensorFlow merges neighbouring axes that broadcast alike, up to a limit."""
    shape = broadcast(*(x.shape for x in xs))
    if len(shape) > most_runs and all(shape):
        padded = [(1,) * (len(shape) - x.rank) + x.shape for x in xs]
        patterns = [[size == 1 for size in sizes] for sizes in zip(*padded)]
        runs = len(list(groupby(pattern for pattern in patterns if not all(pattern))))
        require(runs <= most_runs, f"broadcasting {list(xs)} needs {runs} axes; TensorFlow allows {most_runs}")
    return shape


def require_same_shape(first: Value, *others: Value) -> None:
    for other in others:
        require(first.shape == other.shape, f"needs equal shapes, got {list(first.shape)} and {list(other.shape)}")


def finite_limits(dtype: np.dtype) -> tuple[Any, Any]:
    """The lowest and the highest finite number. For a half type, pass the `Declared` one and not float32."""
    limits: Any = np.iinfo(dtype) if dtype.kind in "iu" else ml_dtypes.finfo(dtype)
    return limits.min, limits.max


def kernel_or(b: Builder, op: str, x: Value, formula: Callable[[], Value], **attrs: Any) -> Value:
    """The ONNX op if the backend has it for this dtype, and otherwise `formula()`."""
    try:
        return getattr(b, op)(x, **attrs)
    except Unsupported:
        return formula()


def labelled(result: Value, op: str, x: Value) -> Value:
    """Tell later rewrites that `result` is TensorFlow's `op` of `x`, even if it is only one step of a fused node."""
    result.source = result.source or Source(result.b.scope.node, op, [x], {})
    return result


def unless_zero(b: Builder, test: Value, result: Value) -> Value:
    """`result`, but 0 wherever `test` is 0, even in place of NaN."""
    if test.constant is not None and test.constant.all():
        return result
    return b.Where(b.Equal(test, 0), 0, result)


def zero_like(b: Builder, x: Value, result: Value) -> Value:
    """`result`, but a zero takes the sign of `x`. It has no `Where`, which is slow."""
    return b.Clip(x, -1, 1) * 0 - (0 - result)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Two or more coefficients, from the constant term up."""
    *lower, highest = coefficients
    result = x * highest + lower.pop()
    for coefficient in reversed(lower):
        result = result * x + coefficient
    return result
