"""Indices that come from data: checking them, and writing to the rows that they name."""

from collections.abc import Sequence

import numpy as np

from ..basics.dtypes import INT32, INT64, PARTS
from ..basics.errors import Unsupported, require
from ..ir.builder import Builder
from ..ir.values import Value
from ..sizes.symbolic import Dim, product, same


def checked(b: Builder, indices: Value, size: Dim) -> Value:
    """`indices` as int32 or int64, safe to use. A call with one outside [0, size) goes to TensorFlow.

    ONNX counts a negative index from the end, and only some providers notice one that is too large.
    """
    indices = indices if indices.dtype == INT32 else b.cast(indices, INT64)
    if indices.empty:
        return indices
    require(size > 0, "has an index into an axis of size 0")
    if indices.known is not None:
        extremes = indices.known.flat if indices.constant is None else (indices.known.min(), indices.known.max())
        for index in np.array(list(extremes)).tolist():
            require(0 <= index < size, f"index {index} is outside [0, {size})")
        return indices
    if indices.dtype == INT32 and size > 2**31:
        indices = b.cast(indices, INT64)
    safe = b.Clip(indices, 0, size - 1)
    b.guard(b.Equal(safe, indices), "indices in range")
    return safe


def flat_indices(b: Builder, indices: Value, shape: Sequence[Dim]) -> Value:
    """For each vector of coordinates along the last axis of `indices`, its checked position in a flattened `shape`."""
    count = product(indices.shape[:-1])
    if not shape:
        return b.full([count], 0, INT64)
    columns = b.split(b.reshape(indices, [count, len(shape)]), [1] * len(shape), 1)
    flat, *others = (b.cast(checked(b, b.flatten(column), size), INT64) for column, size in zip(columns, shape))
    for column, size in zip(others, shape[1:]):
        flat = flat * size + column
    return flat


def measured(b: Builder, count: Value) -> Dim:
    """The one element of an int64 vector, as a size that depends on the data."""
    size = b.unknown_size()
    b.op("Expand", b.const(0, INT64), count, shape=[size])  # The tensor that the size is measured on.
    return size


def require_strict_indices(bad_indices_policy: str) -> None:
    if bad_indices_policy not in ("", "DEFAULT", "ERROR"):
        raise Unsupported(f"attribute bad_indices_policy={bad_indices_policy!r} is not translated")


def scatter_rows(b: Builder, x: Value, rows: Value, updates: Value, reduction: str = "none") -> Value:
    """Combine `updates[i]` into `x[rows[i]]`, in order. `rows` is a vector of indices that are in range."""
    if updates.empty:
        return x
    if x.dtype in PARTS and reduction in ("none", "add"):
        return b.as_complex(scatter_rows(b, b.as_pairs(x), rows, b.as_pairs(updates), reduction))
    if reduction == "none" and b.foldable(x, rows, updates):
        assert x.known is not None and rows.known is not None and updates.known is not None
        result = x.known.astype(np.result_type(x.known, updates.known))
        for row, update in zip(rows.known, updates.known.astype(result.dtype)):
            result[int(row)] = update
        return b.const(result, x.dtype)
    rows, width = b.cast(rows, INT64), product(x.shape[1:])
    distinct = same(rows.size, 1) or (rows.constant is not None and np.unique(rows.constant).size == rows.constant.size)
    # ORT shares ScatterND's rows among threads with no lock, so a repeated index would lose updates.
    # ScatterElements keeps their order. It is slower on wide rows, and least slow on one axis.
    if same(width, 1) or (not distinct and reduction != "none"):
        positions = rows if same(width, 1) else b.flatten(b.unsqueeze(rows * width, 1) + b.arange(width))
        flat = b.op("ScatterElements", b.flatten(x), positions, b.flatten(updates), shape=[x.size], reduction=reduction)
        return b.reshape(flat, x.shape)
    if not distinct:
        # Every write to a row carries the last update for it, so their order does not matter.
        last = scatter_rows(b, b.full(x.shape[:1], 0, INT64), rows, b.arange(rows.size))
        updates = b.gather(updates, b.gather(last, rows))
    return b.op("ScatterND", x, b.unsqueeze(rows, 1), updates, shape=x.shape, reduction=reduction)
