"""Indices that come from data: checking them, and writing to the rows that they name."""

from collections.abc import Sequence

import numpy as np

from ..builder import Builder
from ..dtypes import INT32, INT64
from ..errors import Unsupported, require
from ..ir import Value
from ..symbolic import Dim, product, same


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
    b.guard(b.Equal(safe, indices))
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


def require_strict_indices(bad_indices_policy: str) -> None:
    if bad_indices_policy not in ("", "DEFAULT", "ERROR"):
        raise Unsupported(f"attribute bad_indices_policy={bad_indices_policy!r} is not translated")


def scatter_rows(b: Builder, x: Value, rows: Value, updates: Value, reduction: str = "none") -> Value:
    """Combine `updates[i]` into `x[rows[i]]`, in order. `rows` is a vector of indices that are in range."""
    if updates.empty:
        return x
    if reduction == "none" and x.dtype.kind != "c" and b.foldable(x, rows, updates):
        assert x.known is not None and rows.known is not None and updates.known is not None
        result = x.known.astype(np.result_type(x.known, updates.known))
        for position, row in enumerate(rows.known):
            result[int(row)] = updates.known[position]
        return b.const(result, x.dtype)
    if same(rows.size, 1) or (rows.constant is not None and np.unique(rows.constant).size == rows.constant.size):
        column = b.unsqueeze(b.cast(rows, INT64), 1)
        return b.op("ScatterND", x, column, updates, shape=x.shape, reduction=reduction)
    # ORT shares ScatterND's rows among threads with no lock, so repeated indices would lose updates.
    positions = b.expand(b.unsqueeze(rows, *range(1, x.rank)), updates.shape)
    return b.op("ScatterElements", x, positions, updates, shape=x.shape, axis=0, reduction=reduction)
