"""Reductions over axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..tensor import arrays, reductions
from ..tensor.arrays import Array, Axis, api, array, cast, dtype_of, stand_in, widen
from ..tensor.wrapper import Tensor, operation, unwrapped


@operation
def all(a: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    return reductions.reduce("all", cast(array(a), np.bool_), axis, keepdims)


@operation
def any(a: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    return reductions.reduce("any", cast(array(a), np.bool_), axis, keepdims)


@unwrapped
def count_nonzero(a: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return sum(cast(array(a), np.bool_), axis, keepdims=keepdims)


@operation
def max(a: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    a = array(a)
    return cast(reductions.reduce("max", widen(a), axis, keepdims), a.dtype)


@operation
def min(a: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    a = array(a)
    return cast(reductions.reduce("min", widen(a), axis, keepdims), a.dtype)


@operation
def sum(a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    a = array(a)
    if dtype is None:
        dtype = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(dtype_of(a).kind, a.dtype)
    return cast(reductions.reduce("sum", widen(cast(a, dtype)), axis, keepdims), dtype)


@operation
def mean(a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    a = _averaged(a, dtype)
    return cast(reductions.mean(reductions.as_inexact(a), axis, keepdims), a.dtype)


@operation
def var(a: Any, axis: Axis = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    a = _averaged(a, dtype)
    x = reductions.as_inexact(a)
    distance = abs(x - reductions.mean(x, axis, True))
    result = reductions.mean(distance * distance, axis, keepdims, ddof)
    return result if dtype is None and dtype_of(a).kind == "c" else cast(result, a.dtype)


@operation
def median(a: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    a = _averaged(a)
    return cast(reductions.median(widen(a), None, axis, keepdims), a.dtype)


@operation
def masked_mean(x: Any, mask: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    """The mean of the elements where `mask` is false, or 0 where there are none. A mask of None hides nothing."""
    if mask is None:
        return mean(x, axis, keepdims=keepdims).data
    x, mask = _masked(x, mask)
    return cast(reductions.masked_mean(widen(x), mask, axis, keepdims), x.dtype)


@operation
def masked_median(x: Any, mask: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    """The median of the elements where `mask` is false, or 0 where there are none. A mask of None hides nothing."""
    if mask is None:
        return median(x, axis, keepdims).data
    x, mask = _masked(x, mask)
    return cast(reductions.median(widen(x), mask, axis, keepdims), x.dtype)


@operation
def quantile(a: Any, q: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    """Quantiles by linear interpolation, NumPy's default method."""
    return _quantile(a, q, 1, axis, keepdims)


@operation
def percentile(a: Any, q: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    """Percentiles by linear interpolation, NumPy's default method."""
    return _quantile(a, q, 100, axis, keepdims)


def _quantile(a: Any, q: Any, whole: int, axis: Axis, keepdims: bool) -> Array:
    dtype = arrays.inexact(arrays.result_type(array(a), q))
    a, q = arrays.arrays(a, q)
    return cast(reductions.quantile(widen(cast(a, dtype)), cast(q, np.float64) / whole, axis, keepdims), dtype)


def _averaged(a: Any, dtype: Any = None) -> Array:
    """`a` in the type of its mean."""
    a = array(a)
    return cast(a, arrays.inexact(dtype_of(a)) if dtype is None else dtype)


def _masked(x: Any, mask: Any) -> tuple[Array, Array]:
    x, mask = arrays.arrays(x, mask)
    shape = np.broadcast_to(stand_in(mask), arrays.shape_of(x)).shape
    return _averaged(x), api(x).broadcast_to(cast(mask, np.bool_), shape)
