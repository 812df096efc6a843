"""Quotients and remainders."""

import operator

import numpy as np

from ..basics.dtypes import PARTS
from ..basics.errors import require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from .complex import divide, join, parts
from .operands import broadcast_shape, unless_zero, zero_like


@translates("Div", "RealDiv")
def div(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    if x.dtype.kind not in "iu":
        return divide(b, x, y) if x.dtype in PARTS else x / y
    divisor = _safe_divisor(b, x, y)
    return _negated_for_minus_one(b, x / divisor, y)


@translates("DivNoNan")
def div_no_nan(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    if x.dtype not in PARTS:
        return unless_zero(b, y, x / y)
    real, imaginary = parts(b, y)
    size = b.Abs(real) + b.Abs(imaginary)
    zero = b.Equal(size, 0)
    b.guard(zero | (size > np.finfo(size.dtype).tiny ** 0.25))  # TensorFlow also gives 0 where a product underflows.
    quotient = divide(b, x, join(b, b.Where(zero, 1, real), imaginary))
    return join(b, *(unless_zero(b, size, part) for part in parts(b, quotient)))


@translates("Xdivy")
def xdivy(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    return unless_zero(b, x, x / y)


@translates("TruncateDiv")
def truncate_div(b: Builder, x: Value, y: Value) -> Value:
    quotient = div(b, x, y)
    return quotient if x.dtype.kind in "iu" else zero_like(b, quotient, b.Sign(quotient) * b.Floor(b.Abs(quotient)))


@translates("FloorDiv")
def floor_div(b: Builder, x: Value, y: Value) -> Value:
    if x.dtype.kind != "i":
        return div(b, x, y) if x.dtype.kind == "u" else b.Floor(div(b, x, y))
    shape = broadcast_shape(x, y)
    divisor = _safe_divisor(b, x, y)
    if x.known is not None and divisor.known is not None and b.foldable(x, divisor, shape=shape):
        # Directly, since the formula below would tie symbolic sizes to being divisible or not.
        quotient = b.const(np.frompyfunc(operator.floordiv, 2, 1)(x.known, divisor.known), x.dtype)
    else:
        quotient = x / divisor
        quotient = quotient - b.cast((x - quotient * divisor) * b.Sign(divisor) < 0, x.dtype)
    return _negated_for_minus_one(b, quotient, y)


@translates("FloorMod")
def floor_mod(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    if x.dtype.kind in "iu":
        return b.Mod(x, _safe_divisor(b, x, y))
    remainder = b.Mod(x, y, fmod=1)
    return b.Where(remainder * b.Sign(y) < 0, remainder + y, remainder)


@translates("Mod", "TruncateMod")
def truncate_mod(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    if x.dtype.kind not in "iu":
        return b.Mod(x, y, fmod=1)
    divisor = _safe_divisor(b, x, y)
    return x - x / divisor * divisor  # Some releases of ORT take an integer fmod through float64.


def _safe_divisor(b: Builder, x: Value, y: Value) -> Value:
    """`y` with 1 for 0, at which TensorFlow raises, and for -1, which can kill the process in ORT."""
    zero = b.Equal(y, 0)
    if not x.empty:
        require(zero.constant is None or not zero.constant.any(), "an integer is divided by zero")
        b.guard(~zero, "divisors other than 0")
    unsafe = zero | b.Equal(y, -1) if y.dtype.kind == "i" else zero
    return y if _nowhere(unsafe) else y + b.cast(unsafe, y.dtype) * (1 - y)


def _negated_for_minus_one(b: Builder, quotient: Value, y: Value) -> Value:
    if y.dtype.kind == "u" or _nowhere(minus_one := b.Equal(y, -1)):
        return quotient
    return quotient * (1 - b.cast(minus_one, y.dtype) * 2)


def _nowhere(mask: Value) -> bool:
    return mask.constant is not None and not mask.constant.any()
