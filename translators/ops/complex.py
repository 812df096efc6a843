"""Complex numbers, which ONNX Runtime sees as real ones with a last axis of 2."""

import math
from collections.abc import Callable

import numpy as np

from ..basics.dtypes import PARTS
from ..basics.errors import Unsupported
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.elementwise import broadcast
from ..ir.values import Value
from ..sizes.symbolic import same
from .operands import broadcast_shape


def parts(b: Builder, z: Value) -> tuple[Value, Value]:
    """The real and imaginary parts."""
    pairs = b.as_pairs(z)
    node = pairs.producer
    if node is not None and node.op == "Concat" and node.attrs["axis"] == z.rank:
        columns = [column for column in node.inputs if column is not None and same(column.shape[-1], 1)]
        if len(columns) == 2:  # Fresh from `join`, so they need never be interleaved.
            return b.reshape(columns[0], z.shape), b.reshape(columns[1], z.shape)
    return b.gather(pairs, b.const(0), z.rank), b.gather(pairs, b.const(1), z.rank)


def join(b: Builder, real: Value, imaginary: Value) -> Value:
    shape = broadcast(real.shape, imaginary.shape)
    columns = [b.unsqueeze(b.expand(part, shape), len(shape)) for part in (real, imaginary)]
    return b.as_complex(b.concat(columns, len(shape)))


def partwise(b: Builder, function: Callable[..., Value], *xs: Value) -> Value:
    """Apply a function that treats real and imaginary parts alike to tensors that may be complex."""
    return b.as_complex(function(*map(b.as_pairs, xs))) if xs[0].dtype in PARTS else function(*xs)


def multiply(b: Builder, x: Value, y: Value) -> Value:
    """The product of tensors that may be complex."""
    if x.dtype not in PARTS:
        return x * y
    (p, q), (r, s) = parts(b, x), parts(b, y)
    return _finite(b, p * r - q * s, p * s + q * r)


def divide(b: Builder, x: Value, y: Value) -> Value:
    """The quotient of complex tensors."""
    (p, q), (r, s, scale) = parts(b, x), _scaled(b, y)
    norm = (r * r + s * s) * scale
    return _finite(b, (p * r + q * s) / norm, (q * r - p * s) / norm)


def _finite(b: Builder, real: Value, imaginary: Value) -> Value:
    b.guard(b.Abs(real + imaginary) < math.inf)  # C recovers infinities where the textbook formulas give NaN.
    return join(b, real, imaginary)


def _scaled(b: Builder, z: Value) -> tuple[Value, Value, Value]:
    """The parts over the larger one's size, and that size, so that squares neither overflow nor vanish."""
    real, imaginary = parts(b, z)
    limits = np.finfo(real.dtype)
    scale = b.Clip(b.Max(b.Abs(real), b.Abs(imaginary)), limits.tiny, limits.max)
    return real / scale, imaginary / scale, scale


@translates("Complex")
def complex_(b: Builder, real: Value, imaginary: Value, *, Tout: np.dtype) -> Value:
    if PARTS[Tout] != real.dtype:
        raise Unsupported(f"{Tout} is not made of {real.dtype} parts")
    broadcast_shape(real, imaginary)
    return join(b, real, imaginary)


@translates("Real")
def real_part(b: Builder, z: Value) -> Value:
    return parts(b, z)[0]


@translates("Imag")
def imaginary_part(b: Builder, z: Value) -> Value:
    return parts(b, z)[1]


@translates("Conj")
def conj(b: Builder, z: Value) -> Value:
    real, imaginary = parts(b, z)
    return join(b, real, -imaginary)


@translates("ComplexAbs")
def complex_abs(b: Builder, z: Value) -> Value:
    real, imaginary, scale = _scaled(b, z)
    b.guard(~b.IsNaN(scale))  # An infinite part beats a NaN.
    return b.Sqrt(real * real + imaginary * imaginary) * scale
