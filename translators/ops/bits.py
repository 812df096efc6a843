"""Shifts, and the other ops that see a number as bits."""

from functools import reduce

import numpy as np

from ..basics.dtypes import INT32, PARTS, UINT8, UINT32, UINT64
from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from .operands import broadcast_shape


@translates("Invert")
def invert(b: Builder, x: Value) -> Value:
    return b.BitwiseNot(x)


@translates("LeftShift")
def left_shift(b: Builder, x: Value, y: Value) -> Value:
    return _shift(b, x, y, "LEFT")


@translates("RightShift")
def right_shift(b: Builder, x: Value, y: Value) -> Value:
    if x.dtype.kind == "u":
        return _shift(b, x, y, "RIGHT")
    # ONNX shifts zeros in. Inverting negative numbers before and after shifts their sign in.
    sign = -b.cast(x < 0, x.dtype)
    return b.BitwiseXor(_shift(b, b.BitwiseXor(x, sign), y, "RIGHT"), sign)


def _shift(b: Builder, x: Value, y: Value, direction: str) -> Value:
    broadcast_shape(x, y)
    unsigned = UINT64 if x.dtype.itemsize == 8 else UINT32
    count = b.Min(b.Max(y, 0), 8 * x.dtype.itemsize - 1)
    return b.cast(b.BitShift(b.cast(x, unsigned), b.cast(count, unsigned), direction=direction), x.dtype)


@translates("PopulationCount")
def population_count(b: Builder, x: Value) -> Value:
    table = b.const([byte.bit_count() for byte in range(256)], INT32)
    counts = b.gather(table, b.cast(_pieces(b, x, UINT8), INT32))
    return b.cast(b.reduce("Sum", counts, [x.rank]), UINT8)


@translates("Bitcast", widens=False)
def bitcast(b: Builder, x: Value, *, type: np.dtype) -> Value:
    if x.dtype == type:
        return x
    if x.dtype in PARTS and PARTS[x.dtype] == type:
        return b.as_pairs(x)
    if not (type in PARTS and PARTS[type] == x.dtype) and not (x.dtype.kind in "iu" and type.kind in "iu"):
        raise Unsupported(f"ONNX cannot reinterpret {x.dtype} as {type}")
    if type.itemsize <= x.dtype.itemsize:
        return b.cast(x, type) if type.itemsize == x.dtype.itemsize else _pieces(b, x, type)
    count = type.itemsize // x.dtype.itemsize
    require(x.shape[-1:] == (count,), f"needs a last axis of {count} to make {type}, got shape {list(x.shape)}")
    if type in PARTS:
        return b.as_complex(x)
    digits = b.cast(b.cast(x, np.dtype(f"u{x.dtype.itemsize}")), UINT64)
    placed = b.BitShift(digits, _offsets(b, x.dtype, type), direction="LEFT")
    return b.cast(reduce(b.BitwiseOr, [b.gather(placed, b.const(i), x.rank - 1) for i in range(count)]), type)


def _pieces(b: Builder, x: Value, piece: np.dtype) -> Value:
    """The integers cut into smaller ones along a new last axis, lowest first."""
    whole = b.unsqueeze(b.cast(x, UINT64), x.rank)
    return b.cast(b.BitShift(whole, _offsets(b, piece, x.dtype), direction="RIGHT"), piece)


def _offsets(b: Builder, piece: np.dtype, whole: np.dtype) -> Value:
    return b.const(np.arange(0, whole.itemsize, piece.itemsize) * 8, UINT64)
