"""Arithmetic, rounding and comparisons."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np
import tensorflow as tf

from ..tensor import arithmetic, arrays, reductions
from ..tensor.arrays import Array, api, array, cast, dtype_of, is_tf, promote, widen
from ..tensor.wrapper import operation, unwrapped
from .creation import clone
from .statistics import all


@operation
def abs(a: Any) -> Array:
    return arithmetic.absolute(array(a))


@operation
def multiply(x1: Any, x2: Any) -> Array:
    return arithmetic.multiply(x1, x2)


@operation
def power(a: Any, exponent: Any) -> Array:
    return arithmetic.power(a, exponent)


@operation
def matmul(x1: Any, x2: Any) -> Array:
    return arithmetic.matmul(x1, x2)


@operation
def maximum(x1: Any, x2: Any) -> Array:
    return _extreme("maximum", x1, x2)


@operation
def minimum(x1: Any, x2: Any) -> Array:
    return _extreme("minimum", x1, x2)


def _extreme(name: str, x1: Any, x2: Any) -> Array:
    x1, x2 = promote(x1, x2)
    arrays.check_real(x1)
    return arithmetic.apply(getattr(api(x1), name), x1, x2)


@operation
def clip(a: Any, a_min: Any = None, a_max: Any = None) -> Array:
    a = array(a)
    dtype = dtype_of(a)
    if dtype.kind in "iu":  # A Python integer beyond the type's range is no limit.
        a_min = None if type(a_min) is int and a_min < np.iinfo(dtype).min else a_min
        a_max = None if type(a_max) is int and a_max > np.iinfo(dtype).max else a_max
    limits = {name: limit for name, limit in (("maximum", a_min), ("minimum", a_max)) if limit is not None}
    a = cast(a, arrays.result_type(a, *limits.values()))
    for name, limit in limits.items():
        a = _extreme(name, a, limit)
    return a if limits else clone(a).data


@operation
def where(condition: Any, x: Any, y: Any) -> Array:
    condition, x, y = arrays.arrays(condition, *promote(x, y))
    arrays.check_broadcast(condition, x, y)
    return (tf if is_tf(x) else np).where(cast(condition, np.bool_), x, y)


@operation
def logical_or(x1: Any, x2: Any) -> Array:
    x1, x2 = promote(x1, x2, dtype=np.dtype(np.bool_))
    arrays.check_broadcast(x1, x2)
    return x1 | x2


@operation
def ceil(a: Any) -> Array:
    a = array(a)
    arrays.check_real(a)
    return cast(api(a).ceil(widen(a)), a.dtype) if arrays.kind(dtype_of(a)) == "f" else clone(a).data


@operation
def round(a: Any, decimals: int = 0) -> Array:
    """Round halves to even."""
    a = array(a)
    dtype = dtype_of(a)
    if dtype.kind in "biu" and decimals >= 0:
        return clone(a).data
    if dtype.kind == "c" and is_tf(a):
        return tf.complex(round(tf.math.real(a), decimals).data, round(tf.math.imag(a), decimals).data)
    x, scale = reductions.as_inexact(a), 10.0 ** builtins.abs(decimals)
    if not is_tf(a):
        return cast(np.round(x, decimals), dtype)
    return cast(tf.math.rint(x * scale) / scale if decimals >= 0 else tf.math.rint(x / scale) * scale, dtype)


@operation
def log2(a: Any) -> Array:
    a = array(a)
    dtype = dtype_of(a) if arrays.kind(dtype_of(a)) in "fc" else np.result_type(dtype_of(a), np.float16)
    if not is_tf(a):
        return cast(np.log2(widen(cast(a, dtype))), dtype)
    if dtype.kind == "c":
        return tf.math.log(a) / math.log(2)
    x = cast(a, np.float64)
    result = tf.math.log(x) / math.log(2)
    # The quotient can miss a whole number by one bit, which `ceil(log2(x))` would turn into a whole step.
    nearest = tf.math.rint(result)
    exact = tf.math.is_finite(result) & (tf.pow(tf.constant(2, tf.float64), nearest) == x)
    return cast(result + tf.stop_gradient(tf.where(exact, nearest - result, tf.zeros_like(x))), dtype)


@operation
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Array:
    a, b = map(widen, promote(a, b, dtype=arrays.inexact(arrays.result_type(a, b))))
    arrays.check_broadcast(a, b)
    size = builtins.abs(b)
    close = (builtins.abs(a - b) <= float(atol) + float(rtol) * size) & (size < np.inf) | (a == b)
    return close | (a != a) & (b != b) if equal_nan else close


@unwrapped
def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    """A Python bool; while tracing, a scalar `tf.Tensor`."""
    result = all(isclose(a, b, rtol, atol, equal_nan)).data
    return result if tf.is_symbolic_tensor(result) else bool(result)
