"""Fourier transforms.

ORT's DFT kernel is slow, and in float32 inaccurate unless the length is a power of two. Most lengths are therefore one
or two matrix products with constant tables. A signal here has a last axis of parts: 1 if it is real, 2 if complex.
"""

import math

import numpy as np

from .. import tuning
from ..basics.dtypes import FLOAT64, PARTS
from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Static, Value
from ..sizes.symbolic import product


def _register(suffix: str, rank: int) -> None:
    @translates(f"FFT{suffix}")
    def fft(b: Builder, z: Value) -> Value:
        return b.as_complex(_complex_axes(b, b.as_pairs(z), _last_axes(z, rank), inverse=False))

    @translates(f"IFFT{suffix}")
    def ifft(b: Builder, z: Value) -> Value:
        return b.as_complex(_complex_axes(b, b.as_pairs(z), _last_axes(z, rank), inverse=True))

    @translates(f"RFFT{suffix}")
    def rfft(b: Builder, x: Value, fft_length: Static, *, Tcomplex: np.dtype) -> Value:
        if PARTS[Tcomplex] != x.dtype:
            raise Unsupported(f"{Tcomplex} is not made of {x.dtype} parts")
        axes, lengths = _last_axes(x, rank), _lengths(fft_length, rank)
        signal = _cropped(b, b.unsqueeze(x, x.rank), axes, lengths)
        half = _transform(b, signal, lengths[-1], lengths[-1] // 2 + 1, 2, inverse=False)
        return b.as_complex(_complex_axes(b, half, axes[:-1], inverse=False))

    @translates(f"IRFFT{suffix}")
    def irfft(b: Builder, z: Value, fft_length: Static, *, Treal: np.dtype) -> Value:
        if PARTS[z.dtype] != Treal:
            raise Unsupported(f"{z.dtype} is not made of {Treal} parts")
        axes, (*outer, length) = _last_axes(z, rank), _lengths(fft_length, rank)
        half = _cropped(b, b.as_pairs(z), axes, [*outer, length // 2 + 1])
        half = _complex_axes(b, half, axes[:-1], inverse=True)
        # A bin that is not its own mirror image also stands for the one that was left out.
        weights = np.where(2 * np.arange(length // 2 + 1) % length == 0, 1, 2)
        signal = _transform(b, half * np.stack([weights, weights * (weights - 1)], -1), length, length, 1, inverse=True)
        return b.reshape(signal, signal.shape[:-1])


_register("", 1)
_register("2D", 2)
_register("3D", 3)


def _last_axes(x: Value, count: int) -> range:
    require(x.rank >= count, f"needs rank {count} or more, got shape {list(x.shape)}")
    return range(x.rank - count, x.rank)


def _lengths(fft_length: Static, count: int) -> list[int]:
    require(fft_length.shape == (count,), f"fft_length must have shape [{count}], got {list(fft_length.shape)}")
    require(min(fft_length.ints()) > 0, f"fft_length must be positive, got {fft_length.ints()}")
    return fft_length.ints()


def _cropped(b: Builder, signal: Value, axes: range, lengths: list[int]) -> Value:
    for axis, length in zip(axes, lengths):
        require(signal.shape[axis] >= length, f"axis {axis} needs {length} elements, got {signal.shape[axis]}")
    return b.slice(signal, {axis: (0, length) for axis, length in zip(axes, lengths)})


def _complex_axes(b: Builder, signal: Value, axes: range, *, inverse: bool) -> Value:
    for axis in () if signal.empty else axes:
        swap = list(range(signal.rank))
        swap[axis], swap[-2] = swap[-2], swap[axis]
        length = int(signal.shape[axis])
        signal = b.transpose(_transform(b, b.transpose(signal, swap), length, length, 2, inverse=inverse), swap)
    return signal


def _transform(b: Builder, signal: Value, length: int, bins: int, parts: int, *, inverse: bool) -> Value:
    """The first `bins` bins, and `parts` parts of each, along the last axis but one. Missing samples are 0."""
    batch, samples, given = signal.shape[:-2], int(signal.shape[-2]), int(signal.shape[-1])
    if signal.empty:
        return b.full([*batch, bins, parts], 0, signal.dtype)
    rows = b.reshape(signal, [product(batch), samples, given])
    inner = max(n for n in range(1, math.isqrt(length // 2 + 1) + 1) if length % n == 0)
    table_size = 2 * (length // inner) ** 2 + 2 * given * inner * bins * parts
    if length <= tuning.DIRECT_FFT_LENGTH or (
        inner == 1 and samples * given * bins * parts <= tuning.LARGEST_FFT_TABLE
    ):
        result = _one_product(b, rows, length, bins, parts, inverse)
    else:
        rows = b.pad(rows, [(0, 0), (0, length - samples), (0, 0)])
        if table_size <= tuning.LARGEST_FFT_TABLE:
            result = _two_products(b, rows, length // inner, inner, bins, parts, inverse)
        else:
            exact = b.cast(rows, FLOAT64) if length & (length - 1) else rows
            result = b.cast(b.op("DFT", exact, shape=[rows.shape[0], length, 2], inverse=inverse), rows.dtype)
        result = b.slice(result, {1: (0, bins), 2: (0, parts)})
    # A sample that is not finite spoils every bin here, but only some parts of some bins in TensorFlow.
    b.guard(b.Abs(b.slice(result, {1: (0, 1)})) < math.inf, "finite values")
    return b.reshape(result, [*batch, bins, parts])


def _one_product(b: Builder, rows: Value, length: int, bins: int, parts: int, inverse: bool) -> Value:
    count, samples, given = rows.shape[0], int(rows.shape[1]), int(rows.shape[2])
    sample, part, frequency = np.ix_(range(samples), range(given), range(bins))
    table = _as_parts(1j**part * _roots(sample * frequency, length, inverse), parts).reshape(samples * given, -1)
    return b.reshape(_multiplied(b, b.reshape(rows, [count, samples * given]), table), [count, bins, parts])


def _two_products(b: Builder, rows: Value, outer: int, inner: int, bins: int, parts: int, inverse: bool) -> Value:
    """One Cooley-Tukey step: short transforms down the columns of an outer × inner grid, then along its rows."""
    count, given, groups = rows.shape[0], int(rows.shape[2]), -(-bins // outer)
    short = _as_parts(_roots(np.outer(range(outer), range(outer)), outer, inverse), 2).transpose(0, 2, 1)
    columns = b.matmul(b.const(short.reshape(-1, outer), rows.dtype), b.reshape(rows, [count, outer, inner * given]))
    columns = b.transpose(b.reshape(columns, [count, outer, 2, inner * given]), [1, 0, 2, 3])
    columns = b.reshape(columns, [outer, count, 2 * inner * given])
    # Each row has a table of its own, which takes in the twiddle factors.
    row, root_part, column, part, group = np.ix_(*map(range, (outer, 2, inner, given, groups)))
    roots = _roots(column * (row + outer * group), outer * inner, inverse) * (outer if inverse else 1)
    table = _as_parts(1j ** (root_part + part) * roots, parts).reshape(outer, 2 * inner * given, -1)
    grid = b.reshape(_multiplied(b, columns, table), [outer, count, groups, parts])
    return b.reshape(b.transpose(grid, [1, 2, 0, 3]), [count, groups * outer, parts])


def _roots(powers: np.ndarray, length: int, inverse: bool) -> np.ndarray:
    """Powers of the `length`-th root of unity, scaled for an inverse transform. Those on an axis are exact."""
    steps = np.arange(length)
    roots = np.exp((2j if inverse else -2j) * np.pi * steps / length)
    roots = np.where(4 * steps % length == 0, roots.round(), roots)
    return (roots / length if inverse else roots)[powers % length]


def _as_parts(table: np.ndarray, parts: int) -> np.ndarray:
    return np.stack([table.real, table.imag][:parts], -1)


def _multiplied(b: Builder, x: Value, table: np.ndarray) -> Value:
    return b.matmul(x, b.const(table, x.dtype))
