"""Activation functions and their gradients."""

import math
from collections.abc import Callable

from ..basics.dtypes import FLOAT32
from ..basics.errors import Unsupported
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from .elementary import log1p, tanh
from .operands import kernel_or, labelled, require_same_shape
from .special import erfc

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def fused(b: Builder, name: str, x: Value, *, leakyrelu_alpha: float = 0.2) -> Value:
    """Apply an activation that Grappler names in `fused_ops` or `activation_mode`."""
    if name == "LeakyRelu":
        return leaky_relu(b, x, alpha=leakyrelu_alpha)
    if name not in _FUSED:
        raise Unsupported(f"fused activation {name} is not translated")
    return _FUSED[name](b, x)


@translates("Relu")
def relu(b: Builder, x: Value) -> Value:
    return b.Relu(x) if x.dtype.kind == "f" and not b.folding else b.Max(x, 0)


@translates("Relu6")
def relu6(b: Builder, x: Value) -> Value:
    return b.Clip(x, 0, 6)


@translates("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float) -> Value:
    if x.dtype.kind != "f":
        return b.Max(x, 0) + b.Min(x, 0) * alpha

    def formula() -> Value:
        return b.Where(x > 0, x, x * alpha)

    return kernel_or(b, "LeakyRelu", x, formula, alpha=alpha) if alpha >= 0 else formula()


@translates("Elu")
def elu(b: Builder, x: Value) -> Value:
    return _elu(b, x, 1.0)


@translates("Selu")
def selu(b: Builder, x: Value) -> Value:
    return _elu(b, x, _SELU_ALPHA) * _SELU_SCALE  # ORT's own kernel turns -0 into 0.


def _elu(b: Builder, x: Value, alpha: float) -> Value:
    # TensorFlow too subtracts 1 from the exponential, and loses small results.
    def formula() -> Value:
        return b.Where(x < 0, (b.Exp(x) - 1) * alpha, x)

    return kernel_or(b, "Elu", x, formula, alpha=alpha) if x.dtype == FLOAT32 else formula()


@translates("Softplus")
def softplus(b: Builder, x: Value) -> Value:
    return kernel_or(b, "Softplus", x, lambda: b.Relu(x) + log1p(b, b.Exp(-b.Abs(x))))


@translates("Softsign")
def softsign(b: Builder, x: Value) -> Value:
    return kernel_or(b, "Softsign", x, lambda: x / (b.Abs(x) + 1))


@translates("Sigmoid")
def sigmoid(b: Builder, x: Value) -> Value:
    # ORT's kernel has a fixed absolute error, which swamps the lower tail.
    return labelled(b.Reciprocal(b.Exp(-x) + 1), "Sigmoid", x)


@translates("_MklSwish")
def swish(b: Builder, x: Value) -> Value:
    return labelled(x / (b.Exp(-x) + 1), "_MklSwish", x)


@translates("_MklFusedMish")
def mish(b: Builder, x: Value) -> Value:
    # tanh(softplus(x)) is a ratio of polynomials in exp(x), and is 1 long before they overflow.
    growth = b.Exp(b.Min(x, 30))
    top = growth * (growth + 2)
    return x * (top / (top + 2))


def _gelu_exact(b: Builder, x: Value) -> Value:
    return labelled(x * 0.5 * erfc(b, x * -math.sqrt(0.5)), "GeluExact", x)


def _gelu_approximate(b: Builder, x: Value) -> Value:
    slope = -2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u).
    return labelled(x / (b.Exp(x * (x * x * (slope * 0.044715) + slope)) + 1), "GeluApproximate", x)


def _hard_swish(b: Builder, x: Value) -> Value:
    return x * kernel_or(b, "HardSigmoid", x, lambda: relu6(b, x + 3) / 6, alpha=1 / 6, beta=0.5)


_FUSED: dict[str, Callable[[Builder, Value], Value]] = {
    "Identity": lambda b, x: x,
    "Relu": relu,
    "Relu6": relu6,
    "Elu": elu,
    "Selu": selu,
    "Tanh": tanh,
    "Sigmoid": sigmoid,
    "Softplus": softplus,
    "GeluExact": _gelu_exact,
    "GeluApproximate": _gelu_approximate,
    "_FusedHardSwish": _hard_swish,
    "_MklSwish": swish,
    "_MklFusedMish": mish,
}


@translates("ReluGrad")
def relu_grad(b: Builder, gradients: Value, x: Value) -> Value:
    require_same_shape(gradients, x)
    return gradients * b.cast(x > 0, x.dtype)


@translates("Relu6Grad")
def relu6_grad(b: Builder, gradients: Value, x: Value) -> Value:
    require_same_shape(gradients, x)
    return gradients * b.cast((x > 0) & (x < 6), x.dtype)


@translates("LeakyReluGrad")
def leaky_relu_grad(b: Builder, gradients: Value, x: Value, *, alpha: float) -> Value:
    require_same_shape(gradients, x)
    if 0 <= alpha <= 1:  # Several times faster than Where.
        return gradients * b.Max(b.cast(x > 0, x.dtype), alpha)
    return b.Where(x > 0, gradients, gradients * alpha)


@translates("EluGrad")
def elu_grad(b: Builder, gradients: Value, y: Value) -> Value:
    require_same_shape(gradients, y)
    return gradients * b.Where(y < 0, y + 1, 1)


@translates("SeluGrad")
def selu_grad(b: Builder, gradients: Value, y: Value) -> Value:
    require_same_shape(gradients, y)
    below = b.cast(y < 0, y.dtype)
    return gradients * (b.Min(y, 0) + below * (_SELU_SCALE * _SELU_ALPHA) + (1 - below) * _SELU_SCALE)


@translates("SoftplusGrad")
def softplus_grad(b: Builder, gradients: Value, x: Value) -> Value:
    require_same_shape(gradients, x)
    return gradients / (b.Exp(-x) + 1)


@translates("SoftsignGrad")
def softsign_grad(b: Builder, gradients: Value, x: Value) -> Value:
    require_same_shape(gradients, x)
    divisor = b.Abs(x) + 1
    return gradients / (divisor * divisor)
