"""The operators of `Tensor`, on bare arrays, with NumPy's answers where TensorFlow's differ."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from . import arrays
from .arrays import Array, DType, api, cast, dtype_of, is_tf, promote, result_type, widen

Binary = Callable[[Array, Array], Array]


def apply(function: Binary, x: Any, y: Any, dtype: DType | None = None) -> Array:
    """Run an elementwise function whose operands and result all have one type."""
    x, y = promote(x, y, dtype=dtype)
    arrays.check_broadcast(x, y)
    return cast(function(widen(x), widen(y)), x.dtype)


def add(x: Any, y: Any) -> Array:
    return apply(operator.add, x, y)


def subtract(x: Any, y: Any) -> Array:
    if result_type(x, y) == np.bool_:
        raise TypeError("booleans cannot be subtracted; use != or cast them")
    return apply(operator.sub, x, y)


def multiply(x: Any, y: Any) -> Array:
    return apply(operator.mul, x, y)


def divide(x: Any, y: Any) -> Array:
    return apply(operator.truediv, x, y, arrays.inexact(result_type(x, y)))


def floor_divide(x: Any, y: Any) -> Array:
    return apply(_floor_divide, x, y, _number_type(x, y))


def power(x: Any, y: Any) -> Array:
    return apply(_power, x, y, _number_type(x, y))


def negative(x: Array) -> Array:
    return multiply(x, -1.0) if arrays.kind(dtype_of(x)) == "f" else subtract(False, x)


def absolute(x: Array) -> Array:
    dtype = dtype_of(x)
    if dtype.kind in "bu":
        return api(x).copy(x)
    return abs(x) if dtype.kind == "c" else cast(abs(widen(x)), dtype)


def compare(function: Binary, x: Any, y: Any) -> Array:
    dtype = result_type(x, y)
    if dtype.kind in "iu":
        # A Python integer beyond the type's range is on the same side of every element.
        if type(y) is int and not arrays.fits(y, dtype):
            return _filled(x, function(0, y))
        if type(x) is int and not arrays.fits(x, dtype):
            return _filled(y, function(x, 0))
    a, b = promote(x, y, dtype=dtype)
    arrays.check_broadcast(a, b)
    if function not in (operator.eq, operator.ne):
        arrays.check_real(a)
    result = function(widen(a), widen(b))
    if dtype == np.float64 and {result_type(x).kind, result_type(y).kind} == {"i", "u"}:
        # Signed against uint64: float64 cannot tell large neighbours apart.
        exact = function(*promote(x, y, dtype=np.dtype(np.uint64)))
        return api(a).where(a == b, exact, result)
    return result


def matmul(x: Any, y: Any) -> Array:
    x, y = promote(x, y)
    dtype = dtype_of(x)
    if not is_tf(x):
        return cast(np.matmul(widen(x), widen(y)), dtype)
    if not (len(x.shape) and len(y.shape)):
        raise ValueError(f"matmul needs rank 1 or more, got shapes {x.shape} and {y.shape}")
    # Most integer types have no kernel. int64 wraps round to the same low bits.
    work = np.int64 if dtype.kind in "iu" else arrays.wide_type(dtype)
    left = cast(x if len(x.shape) > 1 else x[None], work)
    right = cast(y if len(y.shape) > 1 else y[:, None], work)
    try:
        product = tf.matmul(left, right)
    except tf.errors.InvalidArgumentError as error:
        raise ValueError(f"matmul cannot multiply shapes {x.shape} and {y.shape}") from error
    added = [axis for axis, operand in ((-2, x), (-1, y)) if len(operand.shape) == 1]
    return cast(tf.squeeze(product, added) if added else product, dtype)


def _filled(like: Array, value: bool) -> Array:
    return (api(like).ones_like if value else api(like).zeros_like)(like, dtype=np.bool_)


def _number_type(x: Any, y: Any) -> DType:
    dtype = result_type(x, y)
    return np.dtype(np.int8) if dtype == np.bool_ else dtype


def _floor_divide(x: Array, y: Array) -> Array:
    arrays.check_real(x)
    if not is_tf(x):
        return x // y
    zero, one = tf.zeros_like(y), tf.ones_like(y)
    if x.dtype.is_integer:  # TensorFlow raises on a zero divisor.
        return tf.where(y == 0, zero, x // tf.where(y == 0, one, y))
    # TensorFlow floors the rounded quotient, which makes 1.0 // 0.1 ten instead of nine.
    remainder = tf.truncatemod(x, y)
    opposite_signs = (remainder != 0) & ((remainder < 0) != (y < 0))
    quotient = (x - remainder) / y - tf.where(opposite_signs, one, zero)
    floor = tf.floor(quotient)
    return tf.where(y == 0, x / y, tf.where(quotient - floor > 0.5, floor + 1, floor))


def _power(x: Array, y: Array) -> Array:
    if not is_tf(x):
        return np.power(x, y)
    if x.dtype.is_unsigned:
        # No kernel. Modulo 2**64, powers repeat every 2**62 steps once past the first 64.
        exponent = tf.cast(y, tf.int64)
        return tf.pow(tf.cast(x, tf.int64), tf.where(exponent < 0, exponent & (2**62 - 1) | 2**62, exponent))
    if x.dtype.is_integer:
        arrays.require(y >= 0, ValueError("Integers to negative integer powers are not allowed."))
    return tf.pow(x, y)
