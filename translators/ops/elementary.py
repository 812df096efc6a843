"""Exponentials, logarithms, and trigonometric and hyperbolic functions, all relatively accurate for small results.

ORT's `Where` costs as much as ten multiplications, so the formulas avoid branches.
"""

import math
from collections.abc import Callable

import numpy as np

from ..basics.dtypes import FLOAT32, FLOAT64, PARTS
from ..basics.errors import Unsupported
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from .complex import complex_abs, join, parts
from .operands import broadcast_shape, kernel_or, labelled, zero_like

_Function = Callable[[Builder, Value], Value]

# Pi in two pieces. The first is short, so its small multiples are exact; sin(pi) is what float64 drops of pi.
_PI_HEAD = round(math.pi * 2**45) / 2**45
_PI_TAIL = (math.pi - _PI_HEAD) + math.sin(math.pi)


@translates("Exp")
def exp(b: Builder, x: Value) -> Value:
    if x.dtype not in PARTS:
        return b.Exp(x)
    real, imaginary = parts(b, x)
    size = b.Exp(real)
    b.guard(size + b.Abs(imaginary) < math.inf, "finite values")  # C has rules of its own for infinite parts.
    return join(b, size * cos(b, imaginary), size * sin(b, imaginary))


@translates("Expm1")
def expm1(b: Builder, x: Value) -> Value:
    return _bounded_tanh(b, x * 0.5) * (b.Exp(x) + 1)


@translates("Log")
def log(b: Builder, x: Value) -> Value:
    if x.dtype not in PARTS:
        return b.Log(x)
    size = complex_abs(b, x)
    limit = float(np.finfo(size.dtype).max) ** 0.45
    b.guard((size > 1 / limit) & (size < limit), "numbers of moderate size")  # Or TensorFlow's squares make a NaN.
    return join(b, b.Log(size), angle(b, x))


@translates("Log1p")
def log1p(b: Builder, x: Value) -> Value:
    # Add back what rounding took from 1 + x. Outside the clipped range that is negligible, and comes out as 0.
    near = b.Clip(x, -0.5, 1)
    rounded = near + 1
    return (near - (rounded - 1)) / rounded - (0 - b.Log(x + 1))  # In this order, -0 gives -0.


@translates("Sin")
def sin(b: Builder, x: Value) -> Value:
    if x.dtype in PARTS:
        return _complex_wave(b, x, sin, cos)
    return _exact_near_roots(b, x, b.Sin(x), 0)


@translates("Cos")
def cos(b: Builder, x: Value) -> Value:
    if x.dtype in PARTS:
        return _complex_wave(b, x, cos, lambda b, x: -sin(b, x))

    def formula() -> Value:
        # The mending replaces this where it is 0 / 0, but only in float64.
        if x.dtype != FLOAT64:
            raise Unsupported(f"backend {b.target.name} has no Cos kernel for {x.dtype}")
        return b.Sin(x * 2) / (b.Sin(x) * 2)

    return _exact_near_roots(b, x, kernel_or(b, "Cos", x, formula), -0.5)


def _complex_wave(b: Builder, z: Value, wave: _Function, slope: _Function) -> Value:
    real, imaginary = parts(b, z)
    growth = cosh(b, imaginary)
    b.guard(growth + b.Abs(real) < math.inf, "finite values")
    return join(b, wave(b, real) * growth, slope(b, real) * sinh(b, imaginary))


def _exact_near_roots(b: Builder, x: Value, result: Value, phase: float) -> Value:
    """Mend a wave with roots at (k + phase) pi. ORT's float64 kernels reduce angles below 15 too roughly."""
    if x.dtype != FLOAT64:
        return result
    turns = b.Round(x * (1 / math.pi) - phase)
    root = phase - b.Neg(turns)  # Never -0, so that the offset of -0 is -0. ORT would drop a `+ 0`.
    offset = (x - root * _PI_HEAD) - root * _PI_TAIL
    slope = (b.Floor(turns * 0.5) * 4 - turns * 2) + 1
    return b.Where(b.Abs(x) < 16, b.Sin(offset) * slope, result)


@translates("Tan")
def tan(b: Builder, x: Value) -> Value:
    return kernel_or(b, "Tan", x, lambda: sin(b, x) / cos(b, x))


@translates("Atan")
def atan(b: Builder, x: Value) -> Value:
    def refined() -> Value:
        # The tangent of a float32 estimate's error is that error, to far better than float64.
        slope = b.Clip(x, -1e30, 1e30)
        estimate = b.cast(b.Atan(b.cast(slope, FLOAT32)), x.dtype)
        sine, cosine = b.Sin(estimate), b.Sin(math.pi / 2 - b.Abs(estimate))
        return estimate - (sine - slope * cosine) / (cosine + slope * sine)

    return kernel_or(b, "Atan", x, refined)


@translates("Asin")
def asin(b: Builder, x: Value) -> Value:
    return kernel_or(b, "Asin", x, lambda: atan(b, x / b.Sqrt((1 - x) * (1 + x))))


@translates("Acos")
def acos(b: Builder, x: Value) -> Value:
    return kernel_or(b, "Acos", x, lambda: atan(b, b.Sqrt((1 - x) / (1 + x))) * 2)


@translates("Atan2")
def atan2(b: Builder, y: Value, x: Value) -> Value:
    def negative(value: Value) -> Value:
        return b.cast(value + b.Reciprocal(value) < 0, value.dtype)  # -0 counts.

    broadcast_shape(y, x)
    rise, run = b.Abs(y), b.Abs(x)
    slope = b.Where(b.Equal(rise, run), b.Sign(rise), rise / run)  # Settles 0 / 0 and inf / inf.
    return b.Abs(negative(x) * math.pi - atan(b, slope)) * (1 - negative(y) * 2)


@translates("Angle")
def angle(b: Builder, z: Value) -> Value:
    real, imaginary = parts(b, z)
    return atan2(b, imaginary, real)


@translates("Tanh")
def tanh(b: Builder, x: Value) -> Value:
    return labelled(_bounded_tanh(b, x), "Tanh", x)


def _bounded_tanh(b: Builder, x: Value) -> Value:
    return b.Clip(b.Tanh(x), -1, 1)  # ORT's kernel overshoots near 8.


@translates("Cosh")
def cosh(b: Builder, x: Value) -> Value:
    def formula() -> Value:
        growth = b.Exp(b.Abs(x))
        return growth * 0.5 + 0.5 / growth

    return kernel_or(b, "Cosh", x, formula)


@translates("Sinh")
def sinh(b: Builder, x: Value) -> Value:
    return kernel_or(b, "Sinh", x, lambda: b.Tanh(x) * cosh(b, x))


@translates("Asinh")
def asinh(b: Builder, x: Value) -> Value:
    def formula() -> Value:
        size = b.Abs(x)
        inverse = b.Reciprocal(size)
        return zero_like(b, x, b.Sign(x) * log1p(b, size + size / (b.Sqrt(inverse * inverse + 1) + inverse)))

    return kernel_or(b, "Asinh", x, formula)


@translates("Acosh")
def acosh(b: Builder, x: Value) -> Value:
    return kernel_or(b, "Acosh", x, lambda: log1p(b, (x - 1) + b.Sqrt(x - 1) * b.Sqrt(x + 1)))


@translates("Atanh")
def atanh(b: Builder, x: Value) -> Value:
    def formula() -> Value:
        size = b.Abs(x)
        return zero_like(b, x, b.Sign(x) * log1p(b, size * 2 / (1 - size)) * 0.5)

    return kernel_or(b, "Atanh", x, formula)
