"""Sums, products, powers, extremes and biases."""

from functools import partial, reduce

import numpy as np

from .. import tuning
from ..basics.dtypes import PARTS
from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from ..sizes.symbolic import Shape
from .complex import conjugate, multiply, partwise
from .elementary import exp, log, log1p
from .operands import broadcast_shape, require_same_shape, unless_zero


@translates("Add", "AddV2")
def add(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    return x + y


@translates("Sub")
def sub(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    return x - y


@translates("AddN")
def add_n(b: Builder, xs: list[Value]) -> Value:
    require_same_shape(*xs)
    return reduce(b.Add, xs)


@translates("Mul")
def mul(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    return multiply(b, x, y)


@translates("MulNoNan")
def mul_no_nan(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    return unless_zero(b, y, x * y)


@translates("SquaredDifference")
def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    difference = x - y
    if x.dtype in PARTS:
        return multiply(b, conjugate(b, difference), difference)
    return difference * difference


@translates("Xlogy")
def xlogy(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    return unless_zero(b, x, x * b.Log(y))


@translates("Xlog1py")
def xlog1py(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    return unless_zero(b, x, x * log1p(b, y))


@translates("Pow")
def power(b: Builder, x: Value, y: Value) -> Value:
    shape = broadcast_shape(x, y)
    if x.dtype in PARTS:
        return _complex_power(b, x, y, shape)
    if x.dtype.kind != "i":
        return b.Pow(x, y)
    if not all(shape):
        return b.full(shape, 0, x.dtype)
    # ORT's integer Pow rounds through float64 and saturates. Repeated squaring wraps, as TensorFlow does.
    if y.constant is not None:
        require((y.constant >= 0).all(), f"an integer cannot be raised to the power {y.constant.min()}")
        bits = int(y.constant.max()).bit_length()
    else:
        bits, largest = tuning.EXPONENT_BITS, 2**tuning.EXPONENT_BITS - 1
        b.guard((y >= 0) & ((y <= largest) | ((x >= -1) & (x <= 1))), "small exponents of 0 or more")
        y = b.Min(y, b.Mod(y, 2) + (largest - 1))  # For -1, 0 and 1 only the parity matters.
    factors = []
    for position in range(bits):
        x = x * x if position else x
        bit, y = b.Mod(y, 2), y / 2
        if bit.constant is None or bit.constant.any():
            factors.append(x if bit.constant is not None and bit.constant.all() else (x - 1) * bit + 1)
    return b.expand(reduce(b.Mul, factors or [b.const(1, x.dtype)]), shape)


def _complex_power(b: Builder, x: Value, y: Value, shape: Shape) -> Value:
    exponent = y.constant.item() if y.constant is not None and y.constant.size == 1 else None
    if exponent not in (1, 2, 3, 4):
        return exp(b, multiply(b, y, log(b, x)))
    return b.expand(reduce(partial(multiply, b), [x] * int(exponent.real)), shape)


@translates("Maximum")
def maximum(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    return b.Max(x, y)


@translates("Minimum")
def minimum(b: Builder, x: Value, y: Value) -> Value:
    broadcast_shape(x, y)
    return b.Min(x, y)


@translates("ClipByValue")
def clip_by_value(b: Builder, x: Value, low: Value, high: Value) -> Value:
    for bound in (low, high):
        if x.dtype.kind not in "iu":
            b.guard(b.Equal(bound, bound), "no NaN")  # TensorFlow ignores a bound that is NaN.
        if bound.rank:
            require_same_shape(x, bound)
    fixed = [bound.constant for bound in (low, high) if bound.rank == 0 and bound.constant is not None]
    if len(fixed) == 2 and np.less_equal(*fixed) and not b.folding:
        return b.Clip(x, low, high)
    return b.Max(b.Min(x, high), low)  # Where bounds cross the lower one wins; in ONNX's Clip the upper one does.


@translates("BiasAdd", "BiasAddV1")
def bias_add(b: Builder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    axis = _channel_axis(x, data_format)
    require(bias.shape == (x.shape[axis],), f"a bias of shape {list(bias.shape)} does not fit {list(x.shape)}")
    return x + b.unsqueeze(bias, *range(1, x.rank - axis))


@translates("BiasAddGrad")
def bias_add_grad(b: Builder, gradients: Value, *, data_format: str) -> Value:
    if gradients.dtype.kind in "iu":
        raise Unsupported(f"a sum of {gradients.dtype} would not wrap as TensorFlow's does")
    axis = _channel_axis(gradients, data_format)
    return partwise(b, lambda x: b.reduce("Sum", x, set(range(gradients.rank)) - {axis}), gradients)


def _channel_axis(x: Value, data_format: str) -> int:
    require(x.rank >= 2, f"needs rank 2 or more, got shape {list(x.shape)}")
    return 1 if data_format == "NCHW" else x.rank - 1
