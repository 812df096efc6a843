"""Reshaping, joining and splitting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..tensor import arrays
from ..tensor.arrays import Array, Axis, array, is_tf, promote, stand_in
from ..tensor.wrapper import Tensor, operation, unwrapped
from .creation import clone


@unwrapped
def isempty(a: Any) -> bool:
    return 0 in arrays.shape_of(array(a))


@operation
def reshape(a: Any, shape: int | Sequence[int]) -> Array:
    a = array(a)
    return arrays.reshape(a, stand_in(a).reshape(shape).shape)


@unwrapped
def flatten(a: Any) -> Tensor:
    return clone(reshape(a, -1))


@operation
def squeeze(a: Any, axis: Axis = None) -> Array:
    a = array(a)
    return arrays.reshape(a, stand_in(a).squeeze(tuple(axis) if isinstance(axis, list) else axis).shape)


@operation
def expand_dims(a: Any, axis: int | Sequence[int]) -> Array:
    a = array(a)
    return arrays.reshape(a, np.expand_dims(stand_in(a), axis).shape)


@operation
def transpose(a: Any, axes: Sequence[int] | None = None) -> Array:
    a = array(a)
    return arrays.moveaxis(a, range(len(a.shape))[::-1] if axes is None else axes, range(len(a.shape)))


@operation
def moveaxis(a: Any, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    return arrays.moveaxis(array(a), source, destination)


@operation
def concatenate(tensors: Sequence[Any], axis: int | None = 0) -> Array:
    parts = promote(*arrays.arrays(*tensors))
    if axis is None:
        parts, axis = [arrays.reshape(part, [-1]) for part in parts], 0
    if not parts or not is_tf(parts[0]):
        return np.concatenate(parts, axis)
    shapes = [arrays.shape_of(part) for part in parts]
    axis = arrays.normalize_axis(axis, len(shapes[0]))
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ValueError(f"shapes are {shapes}; they may differ only on axis {axis}")
    return tf.concat(parts, axis)


@unwrapped
def stack(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    return concatenate([expand_dims(part, axis) for part in arrays.arrays(*tensors)], axis)


@unwrapped
def unstack(a: Any, axis: int = 0) -> list[Tensor]:
    return list(moveaxis(a, axis, 0))


@operation
def diag(a: Any, k: int = 0) -> Array:
    a = array(a)
    if not is_tf(a):
        return np.diag(a, k)
    if len(a.shape) == 1:  # TensorFlow's own fails on empty inputs, and on a `k` outside the matrix.
        size = a.shape[0] + abs(k)
        result, steps = Tensor(tf.zeros([size, size], a.dtype)), np.arange(a.shape[0])
        result[steps + max(-k, 0), steps + max(k, 0)] = a
        return result.data
    steps = np.arange(len(np.diag(stand_in(a), k)))
    return Tensor(a)[steps + max(-k, 0), steps + max(k, 0)].data
