"""Conversion, type promotion, shapes and sorting for the bare arrays of either backend."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import tensorflow as tf

Array: TypeAlias = Any  # An ndarray or a tf.Tensor.
DType: TypeAlias = "np.dtype[Any]"
Axis: TypeAlias = int | Sequence[int] | None

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
_SCALAR_KINDS: dict[type, str] = {bool: "b", int: "i", float: "f", complex: "c"}
_KIND_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def is_tf(x: object) -> bool:
    return isinstance(x, (tf.Tensor, tf.Variable))


def find_tf(x: object) -> Array | None:
    """The first TensorFlow value in nested lists and tuples."""
    if isinstance(x, (list, tuple)):
        return next((found for found in map(find_tf, x) if found is not None), None)
    return x if is_tf(x) else None


def api(x: Array) -> Any:
    """NumPy, or TensorFlow's NumPy API: for the functions on which the two agree."""
    return tf.experimental.numpy if is_tf(x) else np


def is_scalar(x: object) -> bool:
    """Whether this is a Python number. Those adopt the type of the array they meet; NumPy's scalars do not."""
    return type(x) in _SCALAR_KINDS


def as_dtype(dtype: Any) -> DType:
    found: DType = np.dtype(dtype.as_numpy_dtype if isinstance(dtype, tf.DType) else dtype)
    if kind(found) not in _KIND_ORDER:
        raise TypeError(f"dtype is {dtype!r}; a Tensor holds booleans or numbers")
    return found


def dtype_of(x: Array) -> DType:
    return as_dtype(x.dtype)


def kind(dtype: DType) -> str:
    return "f" if dtype == BFLOAT16 else dtype.kind


def inexact(dtype: DType) -> DType:
    """The type of a mean or a quotient."""
    return dtype if kind(dtype) in "fc" else np.dtype(np.float64)


def result_type(*operands: Any) -> DType:
    """NumPy 2's promotion, whichever NumPy is installed. bfloat16 ranks as float16, and the two give float32."""
    dtypes = {dtype_of(x if is_tf(x) else array(x)) for x in operands if not is_scalar(x)}
    result = np.result_type(np.bool_, *(np.float16 if dtype == BFLOAT16 else dtype for dtype in dtypes))
    if result == np.float16 and BFLOAT16 in dtypes:
        result = np.dtype(np.float32) if result in dtypes else BFLOAT16
    for scalar in (type(x) for x in operands if is_scalar(x)):
        if _KIND_ORDER[_SCALAR_KINDS[scalar]] > _KIND_ORDER[kind(result)]:
            narrow_float = kind(result) == "f" and result.itemsize <= 4
            result = np.dtype(np.complex64 if narrow_float else scalar)
    return result


def convert(x: Any, to_tf: bool, dtype: DType | None = None) -> Array:
    """Make an array on the given backend. Python data gets NumPy's default types on both."""
    if isinstance(x, (list, tuple)) and find_tf(x) is not None:
        x = tf.stack(promote(*arrays(*x)))
    if is_tf(x):
        x = tf.convert_to_tensor(x)
        x = x if dtype is None else cast(x, dtype)
        return x if to_tf else np.asarray(x.numpy())
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError("got a masked array; pass its data and its mask separately")
    if type(x) is int and dtype is not None and dtype.kind in "iu" and not fits(x, dtype):
        raise OverflowError(f"Python integer {x} is out of bounds for {dtype}")
    x = np.asarray(x, dtype)
    # The copy keeps TensorFlow from sharing memory that its owner may write to later.
    return tf.convert_to_tensor(np.array(x, dtype_of(x).newbyteorder("="))) if to_tf else x


def fits(value: int, dtype: DType) -> bool:
    return bool(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)


def array(x: Any) -> Array:
    return convert(x, find_tf(x) is not None)


def arrays(*operands: Any) -> list[Array]:
    """Put operands on one backend: TensorFlow if any is there."""
    to_tf = find_tf(operands) is not None
    return [convert(x, to_tf) for x in operands]


def promote(*operands: Any, dtype: DType | None = None) -> list[Array]:
    """Put operands on one backend, in one type."""
    to_tf = find_tf(operands) is not None
    dtype = result_type(*operands) if dtype is None else dtype
    return [convert(x, to_tf, dtype) for x in operands]


def cast(x: Array, dtype: Any) -> Array:
    dtype = as_dtype(dtype)
    if not is_tf(x):
        return np.asarray(x, dtype)
    if dtype == np.bool_ and x.dtype.is_complex:
        return tf.not_equal(x, 0)  # A cast would look at the real part only.
    return tf.cast(x, dtype)


def wide_type(dtype: DType) -> DType:
    """The type to compute in: 16-bit floats accumulate badly, and TensorFlow has no arithmetic on booleans."""
    if dtype == np.bool_:
        return np.dtype(np.int64)
    return np.dtype(np.float32) if dtype in (BFLOAT16, np.float16) else dtype


def widen(x: Array) -> Array:
    return cast(x, wide_type(dtype_of(x)))


def require(condition: Array, error: Exception) -> None:
    """Raise unless all of `condition` holds. A traced graph raises InvalidArgumentError when it runs."""
    holds = tf.reduce_all(condition) if is_tf(condition) else np.all(condition)
    if tf.is_symbolic_tensor(holds):
        tf.debugging.Assert(holds, [str(error)])
    elif not holds:
        raise error


def shape_of(x: Array) -> tuple[int, ...]:
    if is_tf(x) and not x.shape.is_fully_defined():
        raise ValueError(f"needs a static shape, got {x.shape}; set one with tf.ensure_shape")
    return tuple(x.shape)


def stand_in(x: Array) -> Array:
    """An ndarray of this shape that takes no memory, on which NumPy works out shapes and raises its errors."""
    return np.broadcast_to(False, shape_of(x))


def check_broadcast(*operands: Array) -> None:
    """Raise NumPy's ValueError if the shapes, as far as they are known, do not broadcast."""
    ranked = (x for x in operands if not is_tf(x) or x.shape.rank is not None)
    np.broadcast_shapes(*([1 if n is None else n for n in x.shape] for x in ranked))


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise np.exceptions.AxisError(axis, rank)
    return operator.index(axis) % rank


def normalize_axes(axis: Axis, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    axes = tuple(normalize_axis(i, rank) for i in (axis if isinstance(axis, Sequence) else [axis]))
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis}; each may appear once")
    return axes


def count(x: Array, axes: Sequence[int]) -> int:
    """How many elements a reduction over these axes combines."""
    return math.prod(shape_of(x)[i] for i in axes)


def reshape(x: Array, shape: Sequence[int]) -> Array:
    return tf.reshape(x, tf.constant(shape, tf.int64)) if is_tf(x) else np.reshape(x, shape)


def moveaxis(x: Array, source: Axis, destination: Axis) -> Array:
    rank = len(x.shape)
    sources, destinations = normalize_axes(source, rank), normalize_axes(destination, rank)
    if len(sources) != len(destinations):
        raise ValueError(f"source is {source} and destination is {destination}; give as many of each")
    order = [i for i in range(rank) if i not in sources]
    for to, origin in sorted(zip(destinations, sources, strict=True)):
        order.insert(to, origin)
    return x if order == sorted(order) else api(x).transpose(x, order)


def check_real(x: Array) -> None:
    if dtype_of(x).kind == "c":
        raise TypeError(f"dtype is {dtype_of(x)}, which has no order; use real numbers")


def sort_key(x: Array) -> Array:
    """Values that the backend orders as NumPy orders `x`: NaN last, and the two zeros equal."""
    check_real(x)
    x = widen(x)
    if not is_tf(x):
        return x
    if x.dtype == tf.uint64:
        return tf.bitcast(x, tf.int64) ^ tf.int64.min
    if x.dtype.is_integer:
        return tf.cast(x, tf.int64)
    integer = tf.int32 if x.dtype == tf.float32 else tf.int64
    bits, largest = tf.bitcast(x, integer), tf.constant(integer.max, integer)
    return tf.where(tf.math.is_nan(x), largest, tf.where(bits < 0, -(bits & largest), bits))


def argsort(x: Array, descending: bool = False) -> Array:
    """A stable sort of the last axis."""
    key, length = sort_key(x), shape_of(x)[-1]
    if is_tf(x):  # top_k puts the lower index first among equals.
        return tf.cast(tf.math.top_k(key if descending else tf.bitwise.invert(key), length).indices, tf.int64)
    if descending:
        return length - 1 - np.argsort(key[..., ::-1], kind="stable")[..., ::-1]
    return np.argsort(key, kind="stable")


def take_from_rows(x: Array, indices: Array) -> Array:
    return tf.gather(x, indices, batch_dims=1) if is_tf(x) else np.take_along_axis(x, indices, 1)


def sort_rows(x: Array) -> Array:
    return take_from_rows(x, argsort(x)) if is_tf(x) else np.sort(x)
