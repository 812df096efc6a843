"""Complex numbers, which ONNX Runtime sees as real ones with a last axis of 2."""

from collections.abc import Callable

import numpy as np

from ..basics.dtypes import PARTS
from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.elementwise import broadcast
from ..ir.values import Value
from ..sizes.symbolic import hint, same
from .data_guards import guard_finite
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
    return finite_result(b, p * r - q * s, p * s + q * r)


def conjugate(b: Builder, x: Value) -> Value:
    """Of a tensor that may be real."""
    if x.dtype not in PARTS:
        return x
    real, imaginary = parts(b, x)
    return join(b, real, -imaginary)


def matrix_product(b: Builder, x: Value, y: Value) -> Value:
    """`b.matmul` for tensors that may be complex: one real product, for which only the smaller operand is copied."""
    if x.dtype not in PARTS or x.empty or y.empty:
        return b.matmul(x, y)
    (*by_x, rows, depth), (*by_y, inner, columns) = x.shape, y.shape
    require(depth == inner, f"matrices {list(x.shape)} and {list(y.shape)} do not multiply")
    if y.constant is not None or (x.constant is None and hint(y.size) <= hint(x.size)):
        # Each number r + si becomes the block [[r, s], [-s, r]].
        real, imaginary = parts(b, y)
        lines = [b.reshape(b.as_pairs(z), [*by_y, inner, 1, 2 * columns]) for z in (y, join(b, -imaginary, real))]
        blocks = b.reshape(b.concat(lines, y.rank - 1), [*by_y, 2 * inner, 2 * columns])
        product = b.matmul(b.reshape(b.as_pairs(x), [*by_x, rows, 2 * depth]), blocks)
        result = b.reshape(product, [*product.shape[:-1], columns, 2])
    else:
        # With x = p + qi, it is p y + (q y) i.
        stacked = b.concat(parts(b, x), x.rank - 2)
        product = b.matmul(stacked, b.reshape(b.as_pairs(y), [*by_y, inner, 2 * columns]))
        both = b.as_complex(b.reshape(product, [*product.shape[:-1], columns, 2]))
        (a, c), (d, e) = (parts(b, b.slice(both, {-2: (start, start + rows)})) for start in (0, rows))
        return finite_result(b, a - e, c + d)
    guard_finite(b, result)
    return b.as_complex(result)


def divide(b: Builder, x: Value, y: Value) -> Value:
    """The quotient of complex tensors."""
    (p, q), (r, s, scale) = parts(b, x), _scaled(b, y)
    norm = (r * r + s * s) * scale
    return finite_result(b, (p * r + q * s) / norm, (q * r - p * s) / norm)


def finite_result(b: Builder, real: Value, imaginary: Value) -> Value:
    """`join`, with a guard: C recovers infinities where the textbook formulas give NaN."""
    guard_finite(b, real + imaginary)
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
    return conjugate(b, z)


@translates("ComplexAbs")
def complex_abs(b: Builder, z: Value) -> Value:
    real, imaginary, scale = _scaled(b, z)
    b.guard(~b.IsNaN(scale), "no NaN")  # An infinite part beats a NaN.
    return b.Sqrt(real * real + imaginary * imaginary) * scale


def square_root(b: Builder, z: Value) -> Value:
    """The principal root. Its larger part comes from a sum that cannot cancel, and the other from their product."""
    real, imaginary = parts(b, z)
    larger = b.Sqrt(b.Abs(real) * 0.5 + complex_abs(b, z) * 0.5)
    smaller = b.Abs(imaginary) / b.Max(larger * 2, np.finfo(real.dtype).tiny)
    sign = 1 - b.cast(imaginary + b.Reciprocal(imaginary) < 0, real.dtype) * 2  # -0 counts.
    return finite_result(b, b.Where(real < 0, smaller, larger), b.Where(real < 0, larger, smaller) * sign)
