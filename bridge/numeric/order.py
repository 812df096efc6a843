"""Sorting and searching."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import tensorflow as tf

from ..tensor import arrays
from ..tensor.arrays import Array, array, is_tf, promote
from ..tensor.wrapper import Tensor, operation


@operation
def argsort(a: Any, axis: int | None = -1, descending: bool = False, stable: bool = True) -> Array:
    """Indices that sort `a`, with NaN as the largest value. Equal elements keep their order in both directions."""
    del stable  # Always is, so that the backends agree.
    if not isinstance(descending, (bool, np.bool_)):  # NumPy has `kind` in this position.
        raise TypeError(f"descending is {descending!r}; choose True or False")
    a = array(a)
    if axis is None or not len(a.shape):
        a, axis = arrays.reshape(a, [-1]), -1
    return arrays.moveaxis(arrays.argsort(arrays.moveaxis(a, axis, -1), descending), -1, axis)


@operation
def searchsorted(a: Any, v: Any, side: Literal["left", "right"] = "left", sorter: Any = None) -> Array:
    if side not in ("left", "right"):
        raise ValueError(f"side is {side!r}; choose left or right")
    a, v = promote(*arrays.arrays(a, v))
    if len(a.shape) != 1:
        raise ValueError(f"searchsorted needs a vector to search, got shape {a.shape}")
    if sorter is not None:
        if Tensor(sorter).shape != tuple(a.shape):
            raise ValueError(f"sorter has shape {Tensor(sorter).shape}; it needs {a.shape}")
        a = Tensor(a)[sorter].data
    a, v = arrays.sort_key(a), arrays.sort_key(v)
    if not is_tf(a):
        return np.searchsorted(a, v, side)
    return arrays.reshape(tf.searchsorted(a, tf.reshape(v, [-1]), side, tf.int64), arrays.shape_of(v))
