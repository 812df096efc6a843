"""NumPy's indexing for TensorFlow tensors."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
import tensorflow as tf

from . import arrays
from .arrays import Array, is_tf, shape_of


def read(x: Array, key: Any) -> Array:
    """`x[key]`."""
    if not is_tf(x):
        return x[_on_host(key)]
    entries = _entries(key)
    has_arrays = any(is_tf(entry) for entry in entries)
    # Beside an array, an integer counts as one. Their axes go first unless they all stand together.
    places = [i for i, entry in enumerate(entries) if is_tf(entry) or isinstance(entry, int)]
    together = has_arrays and places[-1] - places[0] == len(places) - 1

    sizes = iter(enumerate(shape_of(x)))
    basic: list[Any] = []
    picks: dict[int, Array] = {}  # Index arrays, by their axis in `x[basic]`.
    for entry in _expand_ellipsis(entries, len(x.shape)):
        if entry is None:
            basic.append(None)
        elif isinstance(entry, slice):
            basic.append(_slice(entry, next(sizes)[1]))
        elif _is_mask(entry) and not len(entry.shape):
            picks[len(basic)] = tf.where(entry[None])[:, 0]
            basic.append(None)
        elif _is_mask(entry):
            for length, column in zip(entry.shape, tf.unstack(tf.where(entry), len(entry.shape), 1), strict=True):
                axis, size = next(sizes)
                if length not in (size, None):
                    raise IndexError(f"the mask has length {length} where axis {axis} has length {size}")
                picks[len(basic)] = column
                basic.append(slice(None))
        elif has_arrays:
            picks[len(basic)] = _in_bounds(arrays.convert(entry, True, np.dtype(np.int64)), *next(sizes))
            basic.append(slice(None))
        else:
            basic.append(_in_bounds(entry, *next(sizes)))
    x = x[tuple(basic)] if basic else tf.identity(x)
    return _gather(x, picks, min(picks) if together else 0) if picks else x


def written(x: Array, key: Any, value: Any) -> Array:
    """What a TensorFlow tensor would hold after `x[key] = value`."""
    shape = shape_of(x)
    size = math.prod(shape)
    targets = read(arrays.reshape(tf.range(size, dtype=tf.int64), shape), key)
    value = arrays.convert(value, True, arrays.dtype_of(x))
    while len(value.shape) > len(targets.shape) and value.shape[0] == 1:
        value = value[0]
    pairs = zip(reversed(value.shape), reversed(targets.shape), strict=False)
    if len(value.shape) > len(targets.shape) or any(n not in (1, m, None) and m is not None for n, m in pairs):
        raise ValueError(f"cannot broadcast a value of shape {value.shape} to shape {targets.shape}")
    value = tf.reshape(tf.broadcast_to(value, tf.shape(targets)), [-1])
    targets = tf.reshape(targets, [-1])
    if any(is_tf(entry) and not _is_mask(entry) for entry in _entries(key)):
        # In NumPy the last write to an element wins; a scatter promises no order.
        last = tf.math.unsorted_segment_max(tf.range(tf.size(targets, tf.int64)), targets, size)
        value = tf.gather(value, tf.gather(last, targets))
    return arrays.reshape(tf.tensor_scatter_nd_update(tf.reshape(x, [-1]), targets[:, None], value), shape)


def write(x: np.ndarray[Any, Any], key: Any, value: Any) -> None:
    """`x[key] = value` for an ndarray, where the key and the value may be TensorFlow's."""
    x[_on_host(key)] = arrays.convert(value, False, x.dtype)


def _on_host(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_on_host, key))
    return key if arrays.find_tf(key) is None else arrays.convert(key, False)


def _entries(key: Any) -> list[Any]:
    """The parts of a key, each None, Ellipsis, a slice, an int or a tf.Tensor."""
    entries = []
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, (int, np.integer)) and not isinstance(entry, bool):
            entry = operator.index(entry)
        elif not (entry is None or entry is Ellipsis or isinstance(entry, slice)):
            untyped = isinstance(entry, (list, tuple, range))
            entry = arrays.array(entry)
            if untyped and 0 in entry.shape:
                entry = arrays.cast(entry, np.int64)
            if not (entry.dtype.is_integer or entry.dtype.is_bool if is_tf(entry) else entry.dtype.kind in "biu"):
                raise IndexError(f"an index has dtype {entry.dtype}; use integers or booleans")
            entry = arrays.convert(entry, True)
        entries.append(entry)
    return entries


def _is_mask(entry: Any) -> bool:
    return is_tf(entry) and bool(entry.dtype.is_bool)


def _expand_ellipsis(entries: list[Any], rank: int) -> list[Any]:
    used = sum(len(e.shape) if _is_mask(e) else e is not None and e is not Ellipsis for e in entries)
    if used > rank:
        raise IndexError(f"too many indices: {used} for a tensor of rank {rank}")
    at, *others = [i for i, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
    if others:
        raise IndexError("an index can only have a single ellipsis")
    return [*entries[:at], *[slice(None)] * (rank - used), *entries[at + 1 :]]


def _slice(entry: slice, size: int) -> slice:
    if any(map(tf.is_symbolic_tensor, (entry.start, entry.stop, entry.step))):
        return entry
    span = range(size)[entry]
    if len(span) < 2:
        return slice(span.start, span.start + 1) if span else slice(0, 0)
    return slice(span.start, span.stop if span.stop >= 0 else None, span.step)


def _in_bounds(index: Any, axis: int, size: int) -> Any:
    """Count negative indices from the end. A gather on a GPU would not report those out of bounds."""
    error = IndexError(f"an index is out of bounds for axis {axis} of length {size}")
    arrays.require((index >= -size) & (index < size), error)
    return index % max(size, 1)


def _gather(x: Array, picks: dict[int, Array], destination: int) -> Array:
    """Index several axes with arrays, and put the arrays' axes at `destination`."""
    try:
        arrays.check_broadcast(*picks.values())
    except ValueError as error:
        raise IndexError(f"index arrays of shapes {[p.shape for p in picks.values()]} do not broadcast") from error
    flat = functools.reduce(lambda total, axis: total * x.shape[axis] + picks[axis], picks, tf.zeros((), tf.int64))
    x = arrays.moveaxis(x, list(picks), range(len(picks)))
    shape = shape_of(x)
    x = tf.gather(arrays.reshape(x, [math.prod(shape[: len(picks)]), *shape[len(picks) :]]), flat)
    return arrays.moveaxis(x, range(len(flat.shape)), range(destination, destination + len(flat.shape)))
