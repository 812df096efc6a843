"""Reductions and order statistics on bare arrays, each written once for both backends."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from . import arrays
from .arrays import Array, Axis, api, cast, dtype_of, is_tf, normalize_axes, widen


def reduce(name: str, x: Array, axis: Axis, keepdims: bool) -> Array:
    """The backend's "sum", "max", "min", "all" or "any"."""
    axes = normalize_axes(axis, len(x.shape))
    if name in ("max", "min"):
        arrays.check_real(x)
        if any(x.shape[i] == 0 for i in axes):  # TensorFlow would return the type's limit.
            raise ValueError(f"{name} has no value over an empty axis: shape is {x.shape}, axis is {axis}")
    if is_tf(x):  # Its NumPy API changes dtypes in some of these.
        return getattr(tf, f"reduce_{name}")(x, tf.constant(axes, tf.int32), keepdims)
    return np.asarray(getattr(np, name)(x, axis=axes, keepdims=keepdims))


def as_inexact(x: Array) -> Array:
    """`x` in the type that its statistics are computed in."""
    return widen(cast(x, arrays.inexact(dtype_of(x))))


def mean(x: Array, axis: Axis, keepdims: bool, ddof: float = 0) -> Array:
    count = arrays.count(x, normalize_axes(axis, len(x.shape)))
    return reduce("sum", x, axis, keepdims) / float(max(count - ddof, 0))


def masked_mean(x: Array, mask: Array, axis: Axis, keepdims: bool) -> Array:
    total = reduce("sum", api(x).where(mask, api(x).zeros_like(x), x), axis, keepdims)
    count = reduce("sum", cast(~mask, np.int64), axis, keepdims)
    return total / cast(api(x).maximum(count, 1), x.dtype)


def median(x: Array, mask: Array | None, axis: Axis, keepdims: bool) -> Array:
    xp = api(x)
    rows, shape = _rows(x, axis, keepdims)
    if 0 in rows.shape:
        return arrays.convert(np.full(shape, np.nan if mask is None else 0), is_tf(x), dtype_of(x))
    hidden = xp.zeros_like(rows, dtype=np.bool_) if mask is None else _rows(mask, axis, keepdims)[0]
    count = reduce("sum", cast(~hidden, np.int64), 1, True)
    ordered = arrays.sort_rows(_fill(rows, hidden, np.nan))  # NaN sorts last.
    last = xp.maximum(count - 1, 0)
    low, high, top = (arrays.take_from_rows(ordered, i) for i in (last // 2, count // 2, last))
    middle = xp.where(count % 2 == 1, low, (low + high) / 2)
    return arrays.reshape(_fill(_fill(middle, xp.isnan(top), np.nan), count == 0, 0), shape)


def quantile(x: Array, q: Array, axis: Axis, keepdims: bool) -> Array:
    """Linear interpolation at the float64 fractions `q`, whose axes come first in the result."""
    xp = api(x)
    arrays.require((q >= 0) & (q <= 1), ValueError("quantiles must be in [0, 1], and percentiles in [0, 100]"))
    rows, shape = _rows(x, axis, keepdims)
    shape = (*arrays.shape_of(q), *shape)
    if 0 in rows.shape or 0 in shape:
        return arrays.convert(np.full(shape, np.nan), is_tf(x), dtype_of(x))
    ordered = xp.transpose(arrays.sort_rows(rows))
    last = ordered.shape[0] - 1
    position = arrays.reshape(q, [-1]) * last
    below = cast(xp.floor(position), np.int64)
    low, high = (xp.take(ordered, i, axis=0) for i in (below, xp.minimum(below + 1, last)))
    weight = cast(position - xp.floor(position), x.dtype)[:, None]
    # Going from the nearer end keeps the result monotonic in q, and exact at both ends.
    result = xp.where(weight < 0.5, low + (high - low) * weight, high - (high - low) * (1 - weight))
    return arrays.reshape(_fill(result, xp.isnan(ordered[last]), np.nan), shape)


def _fill(x: Array, where: Array, value: Any) -> Array:
    return api(x).where(where, arrays.convert(value, is_tf(x), dtype_of(x)), x)


def _rows(x: Array, axis: Axis, keepdims: bool) -> tuple[Array, tuple[int, ...]]:
    """A matrix with one row for each result of a reduction, and the shape of those results."""
    arrays.check_real(x)
    shape = arrays.shape_of(x)
    axes = normalize_axes(axis, len(shape))
    kept = [i for i in range(len(shape)) if i not in axes]
    rows = arrays.reshape(arrays.moveaxis(x, kept, range(len(kept))), [arrays.count(x, kept), arrays.count(x, axes)])
    return rows, tuple(1 if i in axes else n for i, n in enumerate(shape) if keepdims or i in kept)
