"""Algebraic functions of one tensor, rounding, gradients computed from a result, and Grappler's unary chains."""

import math

import numpy as np

from ..basics.dtypes import PARTS
from ..basics.errors import Unsupported, require
from ..basics.registry import TRANSLATORS, translates
from ..ir.builder import Builder
from ..ir.values import Value
from .complex import complex_abs, conjugate, divide, join, multiply, parts, square_root
from .operands import broadcast_shape, labelled, unless_zero

#: The steps that TensorFlow's `_UnaryOpsComposition` kernel knows.
_COMPOSABLE = frozenset(
    """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Exp Expm1 Floor Inv Log Log1p Neg Reciprocal Relu Relu6
    Rint Round Rsqrt Selu Sigmoid Sin Sinh Sqrt Square Tan Tanh""".split()  # noqa: SIM905
)


@translates("Abs")
def abs_(b: Builder, x: Value) -> Value:
    return b.Abs(x)


@translates("Neg")
def neg(b: Builder, x: Value) -> Value:
    return -x


@translates("Sign")
def sign(b: Builder, x: Value) -> Value:
    if x.dtype not in PARTS:
        return b.Sign(x)
    size = complex_abs(b, x)
    b.guard(size < math.inf, "finite values")
    return join(b, *(unless_zero(b, size, part / size) for part in parts(b, x)))


@translates("Square")
def square(b: Builder, x: Value) -> Value:
    return multiply(b, x, x)


@translates("Sqrt")
def sqrt(b: Builder, x: Value) -> Value:
    return square_root(b, x) if x.dtype in PARTS else b.Sqrt(x)


@translates("Rsqrt")
def rsqrt(b: Builder, x: Value) -> Value:
    return reciprocal(b, sqrt(b, x))


@translates("Reciprocal", "Inv")
def reciprocal(b: Builder, x: Value) -> Value:
    return divide(b, b.const(1, x.dtype), x) if x.dtype in PARTS else b.Reciprocal(x)


@translates("Floor")
def floor(b: Builder, x: Value) -> Value:
    return b.Floor(x)


@translates("Ceil")
def ceil(b: Builder, x: Value) -> Value:
    return b.Ceil(x)


@translates("Round", "Rint")
def round_(b: Builder, x: Value) -> Value:
    return x if x.dtype.kind == "i" else b.Round(x)


@translates("IsNan")
def is_nan(b: Builder, x: Value) -> Value:
    return b.IsNaN(x)


@translates("IsInf")
def is_inf(b: Builder, x: Value) -> Value:
    return b.IsInf(x)


@translates("IsFinite")
def is_finite(b: Builder, x: Value) -> Value:
    return b.Abs(x) < math.inf


@translates("_UnaryOpsComposition")
def composition(b: Builder, x: Value, *, op_names: list[str]) -> Value:
    for name in op_names:
        if name not in _COMPOSABLE:
            raise Unsupported(f"step {name} is not translated")
        x = labelled(TRANSLATORS[name].function(b, x), name, x)
    return x


def _shaped_like(b: Builder, dy: Value, y: Value) -> Value:
    """These gradient kernels compare only the numbers of elements."""
    require(dy.size == y.size, f"needs equally many elements, got shapes {list(y.shape)} and {list(dy.shape)}")
    return dy if dy.shape == y.shape else b.full(y.shape, 0, y.dtype) if y.empty else b.reshape(dy, y.shape)


@translates("TanhGrad")
def tanh_grad(b: Builder, y: Value, dy: Value) -> Value:
    return (1 - y * y) * _shaped_like(b, dy, y)


@translates("SigmoidGrad")
def sigmoid_grad(b: Builder, y: Value, dy: Value) -> Value:
    return y * (1 - y) * _shaped_like(b, dy, y)


@translates("SqrtGrad")
def sqrt_grad(b: Builder, y: Value, dy: Value) -> Value:
    if y.dtype in PARTS:
        return divide(b, _shaped_like(b, dy, y), conjugate(b, y + y))
    half = 0.5 / y
    dy = _shaped_like(b, dy, y)
    return unless_zero(b, dy, half * dy)


@translates("RsqrtGrad")
def rsqrt_grad(b: Builder, y: Value, dy: Value) -> Value:
    factor = y * y * -0.5
    dy = _shaped_like(b, dy, y)
    return unless_zero(b, dy, factor * (y * dy))


@translates("ReciprocalGrad", "InvGrad")
def reciprocal_grad(b: Builder, y: Value, dy: Value) -> Value:
    if y.dtype in PARTS:
        return multiply(b, -conjugate(b, multiply(b, y, y)), _shaped_like(b, dy, y))
    factor = -(y * y)
    dy = _shaped_like(b, dy, y)
    return unless_zero(b, dy, factor * dy)


@translates("NextAfter")
def next_after(b: Builder, x: Value, towards: Value) -> Value:
    """A step of just over half a unit in the last place rounds to the neighbour, even at a power of two."""
    broadcast_shape(x, towards)
    limits = np.finfo(x.dtype)
    direction = b.cast(towards > x, x.dtype) - b.cast(towards < x, x.dtype)
    scale = b.Where(b.Abs(x) < 1, b.const(2.0**60, x.dtype), 1)  # Or the step of a small number would be denormal.
    scaled = x * scale
    neighbour = (scaled + b.Abs(scaled) * (limits.epsneg * (1 + limits.eps)) * direction) / scale
    # Any arithmetic would flush the neighbours of 0.
    least = b.Where(direction > 0, b.const(limits.smallest_subnormal), -limits.smallest_subnormal)
    neighbour = b.Where(b.Abs(x) > limits.max, b.Sign(x) * limits.max, b.Where(b.Equal(x, 0), least, neighbour))
    return b.Where(b.Equal(direction, 0), b.Where(b.IsNaN(x), x, towards), neighbour)
