"""Algebraic functions of one tensor, rounding, gradients computed from a result, and Grappler's unary chains."""

import math

from ..basics.errors import Unsupported, require
from ..basics.registry import TRANSLATORS, translates
from ..ir.builder import Builder
from ..ir.values import Value
from .complex import multiply, partwise
from .operands import labelled, unless_zero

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
    return partwise(b, b.Neg, x)


@translates("Sign")
def sign(b: Builder, x: Value) -> Value:
    return b.Sign(x)


@translates("Square")
def square(b: Builder, x: Value) -> Value:
    return multiply(b, x, x)


@translates("Sqrt")
def sqrt(b: Builder, x: Value) -> Value:
    return b.Sqrt(x)


@translates("Rsqrt")
def rsqrt(b: Builder, x: Value) -> Value:
    return b.Reciprocal(b.Sqrt(x))


@translates("Reciprocal", "Inv")
def reciprocal(b: Builder, x: Value) -> Value:
    return b.Reciprocal(x)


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
    factor = -(y * y)
    dy = _shaped_like(b, dy, y)
    return unless_zero(b, dy, factor * dy)
