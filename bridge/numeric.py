"""NumPy's functions for `Tensor`, with the same answers on NumPy and TensorFlow.

Each takes Tensors, or anything that a Tensor can wrap, and answers on the backend and device of its input.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np
import tensorflow as tf

from tfbridge.tensor import arithmetic, arrays, reductions
from tfbridge.tensor.arrays import Array, Axis, api, array, cast, dtype_of, is_tf, promote, stand_in, widen
from tfbridge.tensor.wrapper import Backend, Tensor, operation, unwrapped

__all__ = [
    "abs", "all", "allclose", "any", "arange", "argsort", "as_tensor_like", "astype", "ceil", "clip", "clone",
    "concatenate", "count_nonzero", "diag", "expand_dims", "eye", "finfo", "flatten", "from_numpy", "isclose",
    "isempty", "log2", "logical_or", "masked_mean", "masked_median", "matmul", "max", "maximum", "mean", "median",
    "min", "minimum", "moveaxis", "multiply", "ones_like", "percentile", "power", "quantile", "reshape", "round",
    "searchsorted", "squeeze", "stack", "sum", "tensor", "transpose", "unstack", "var", "where", "zeros", "zeros_like",
]  # fmt: skip

# Creation


@unwrapped
def tensor(data: Any, *, backend: Backend | None = None, dtype: Any = None, device: str | None = None) -> Tensor:
    """A copy of `data`. The backend and the device default to those of `data`."""
    if backend not in (None, "numpy", "tensorflow"):
        raise ValueError(f"backend is {backend!r}; choose numpy or tensorflow")
    to_tf = backend == "tensorflow" if backend else arrays.find_tf(data) is not None
    dtype = None if dtype is None else arrays.as_dtype(dtype)
    if not to_tf:
        if device is not None and device.upper() not in ("CPU", "CPU:0"):
            raise ValueError(f"device is {device!r}; the numpy backend has only CPU")
        return Tensor(np.array(arrays.convert(data, False, dtype)))
    if device is None:
        return Tensor(tf.identity(arrays.convert(data, True, dtype)))
    with tf.device(_existing(device)):
        return Tensor(tf.identity(arrays.convert(data, True, dtype)))


def _existing(device: str) -> str:
    """TensorFlow would quietly use another device in place of one that is missing."""
    name = device.rpartition("device:")[2].lstrip("/").upper()
    name = name if ":" in name else f"{name}:0"
    known = [found.name.rpartition("device:")[2] for found in tf.config.list_logical_devices()]
    if name not in known:
        raise ValueError(f"device is {device!r}; choose one of {', '.join(known)}")
    return name


@unwrapped
def from_numpy(ndarray: np.ndarray[Any, Any], *, backend: Backend = "numpy") -> Tensor:
    """Wrap an array, or copy it to TensorFlow."""
    return Tensor(ndarray) if backend == "numpy" and not is_tf(ndarray) else tensor(ndarray, backend=backend)


@operation
def as_tensor_like(a: Any, data: Any) -> Array:
    """A copy of `data` on the backend and device of `a`. It keeps its own dtype."""
    return tensor(data, backend=Tensor(a).backend).data


@unwrapped
def zeros(
    shape: int | Sequence[int], dtype: Any = None, *, backend: Backend = "numpy", device: str | None = None
) -> Tensor:
    return tensor(np.zeros(shape, arrays.as_dtype(dtype)), backend=backend, device=device)


@unwrapped
def eye(
    n: int,
    m: int | None = None,
    k: int = 0,
    dtype: Any = None,
    *,
    backend: Backend = "numpy",
    device: str | None = None,
) -> Tensor:
    return tensor(np.eye(n, m, k, arrays.as_dtype(dtype)), backend=backend, device=device)


@unwrapped
def arange(
    start: float,
    stop: float | None = None,
    step: float | None = None,
    dtype: Any = None,
    *,
    backend: Backend = "numpy",
    device: str | None = None,
) -> Tensor:
    dtype = None if dtype is None else arrays.as_dtype(dtype)
    start, stop = (0, start) if stop is None else (start, stop)
    values = np.arange(start, stop, step, dtype=np.float64 if dtype == arrays.BFLOAT16 else dtype)
    return tensor(values, backend=backend, dtype=dtype, device=device)


@operation
def zeros_like(a: Any, dtype: Any = None) -> Array:
    a = array(a)
    return (tf if is_tf(a) else np).zeros_like(a, arrays.as_dtype(a.dtype if dtype is None else dtype))


@operation
def ones_like(a: Any, dtype: Any = None) -> Array:
    a = array(a)
    return (tf if is_tf(a) else np).ones_like(a, arrays.as_dtype(a.dtype if dtype is None else dtype))


@unwrapped
def clone(a: Any) -> Tensor:
    """A copy that later writes to `a` do not reach. A variable gives a `tf.Tensor`."""
    return tensor(a)


# Types


class FloatInfo(NamedTuple):
    """The limits of a floating-point type, as Python numbers."""

    bits: int
    eps: float
    max: float
    min: float
    tiny: float


@unwrapped
def finfo(a: Any) -> FloatInfo:
    """The limits of a dtype, or of a tensor's dtype."""
    dtype = dtype_of(a) if is_tf(a) or isinstance(a, (np.ndarray, np.generic)) else arrays.as_dtype(a)
    limits: Any = ml_dtypes.finfo  # NumPy's own does not know bfloat16.
    info = limits(dtype)
    return FloatInfo(info.bits, float(info.eps), float(info.max), float(info.min), float(info.tiny))


@unwrapped
def astype(a: Any, dtype: Any) -> Tensor:
    return tensor(array(a), dtype=dtype)


# Shapes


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
        size = a.shape[0] + builtins.abs(k)
        result, steps = Tensor(tf.zeros([size, size], a.dtype)), np.arange(a.shape[0])
        result[steps + builtins.max(-k, 0), steps + builtins.max(k, 0)] = a
        return result.data
    steps = np.arange(len(np.diag(stand_in(a), k)))
    return Tensor(a)[steps + builtins.max(-k, 0), steps + builtins.max(k, 0)].data


# Elementwise


@operation
def abs(a: Any) -> Array:
    return arithmetic.absolute(array(a))


@operation
def multiply(x1: Any, x2: Any) -> Array:
    return arithmetic.multiply(x1, x2)


@operation
def power(a: Any, exponent: Any) -> Array:
    return arithmetic.power(a, exponent)


@operation
def matmul(x1: Any, x2: Any) -> Array:
    return arithmetic.matmul(x1, x2)


@operation
def maximum(x1: Any, x2: Any) -> Array:
    return _extreme("maximum", x1, x2)


@operation
def minimum(x1: Any, x2: Any) -> Array:
    return _extreme("minimum", x1, x2)


def _extreme(name: str, x1: Any, x2: Any) -> Array:
    x1, x2 = promote(x1, x2)
    arrays.check_real(x1)
    return arithmetic.apply(getattr(api(x1), name), x1, x2)


@operation
def clip(a: Any, a_min: Any = None, a_max: Any = None) -> Array:
    a = array(a)
    dtype = dtype_of(a)
    if dtype.kind in "iu":  # A Python integer beyond the type's range is no limit.
        a_min = None if type(a_min) is int and a_min < np.iinfo(dtype).min else a_min
        a_max = None if type(a_max) is int and a_max > np.iinfo(dtype).max else a_max
    limits = {name: limit for name, limit in (("maximum", a_min), ("minimum", a_max)) if limit is not None}
    a = cast(a, arrays.result_type(a, *limits.values()))
    for name, limit in limits.items():
        a = _extreme(name, a, limit)
    return a if limits else clone(a).data


@operation
def where(condition: Any, x: Any, y: Any) -> Array:
    condition, x, y = arrays.arrays(condition, *promote(x, y))
    arrays.check_broadcast(condition, x, y)
    return (tf if is_tf(x) else np).where(cast(condition, np.bool_), x, y)


@operation
def logical_or(x1: Any, x2: Any) -> Array:
    x1, x2 = promote(x1, x2, dtype=np.dtype(np.bool_))
    arrays.check_broadcast(x1, x2)
    return x1 | x2


@operation
def ceil(a: Any) -> Array:
    a = array(a)
    arrays.check_real(a)
    return cast(api(a).ceil(widen(a)), a.dtype) if arrays.kind(dtype_of(a)) == "f" else clone(a).data


@operation
def round(a: Any, decimals: int = 0) -> Array:
    """Round halves to even."""
    a = array(a)
    dtype = dtype_of(a)
    if dtype.kind in "biu" and decimals >= 0:
        return clone(a).data
    if dtype.kind == "c" and is_tf(a):
        return tf.complex(round(tf.math.real(a), decimals).data, round(tf.math.imag(a), decimals).data)
    x, scale = reductions.as_inexact(a), 10.0 ** builtins.abs(decimals)
    if not is_tf(a):
        return cast(np.round(x, decimals), dtype)
    return cast(tf.math.rint(x * scale) / scale if decimals >= 0 else tf.math.rint(x / scale) * scale, dtype)


@operation
def log2(a: Any) -> Array:
    a = array(a)
    dtype = dtype_of(a) if arrays.kind(dtype_of(a)) in "fc" else np.result_type(dtype_of(a), np.float16)
    if not is_tf(a):
        return cast(np.log2(widen(cast(a, dtype))), dtype)
    if dtype.kind == "c":
        return tf.math.log(a) / math.log(2)
    x = cast(a, np.float64)
    result = tf.math.log(x) / math.log(2)
    # The quotient can miss a whole number by one bit, which `ceil(log2(x))` would turn into a whole step.
    nearest = tf.math.rint(result)
    exact = tf.math.is_finite(result) & (tf.pow(tf.constant(2, tf.float64), nearest) == x)
    return cast(result + tf.stop_gradient(tf.where(exact, nearest - result, tf.zeros_like(x))), dtype)


@operation
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Array:
    a, b = map(widen, promote(a, b, dtype=arrays.inexact(arrays.result_type(a, b))))
    arrays.check_broadcast(a, b)
    size = builtins.abs(b)
    close = (builtins.abs(a - b) <= float(atol) + float(rtol) * size) & (size < np.inf) | (a == b)
    return close | (a != a) & (b != b) if equal_nan else close


@unwrapped
def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    """A Python bool; while tracing, a scalar `tf.Tensor`."""
    result = all(isclose(a, b, rtol, atol, equal_nan)).data
    return result if tf.is_symbolic_tensor(result) else bool(result)


# Reductions


@operation
def all(a: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    return reductions.reduce("all", cast(array(a), np.bool_), axis, keepdims)


@operation
def any(a: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    return reductions.reduce("any", cast(array(a), np.bool_), axis, keepdims)


@unwrapped
def count_nonzero(a: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return sum(cast(array(a), np.bool_), axis, keepdims=keepdims)


@operation
def max(a: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    a = array(a)
    return cast(reductions.reduce("max", widen(a), axis, keepdims), a.dtype)


@operation
def min(a: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    a = array(a)
    return cast(reductions.reduce("min", widen(a), axis, keepdims), a.dtype)


@operation
def sum(a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    a = array(a)
    if dtype is None:
        dtype = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(dtype_of(a).kind, a.dtype)
    return cast(reductions.reduce("sum", widen(cast(a, dtype)), axis, keepdims), dtype)


@operation
def mean(a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    a = _averaged(a, dtype)
    return cast(reductions.mean(reductions.as_inexact(a), axis, keepdims), a.dtype)


@operation
def var(a: Any, axis: Axis = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    a = _averaged(a, dtype)
    x = reductions.as_inexact(a)
    distance = builtins.abs(x - reductions.mean(x, axis, True))
    result = reductions.mean(distance * distance, axis, keepdims, ddof)
    return result if dtype is None and dtype_of(a).kind == "c" else cast(result, a.dtype)


@operation
def median(a: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    a = _averaged(a)
    return cast(reductions.median(widen(a), None, axis, keepdims), a.dtype)


@operation
def masked_mean(x: Any, mask: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    """The mean of the elements where `mask` is false, or 0 where there are none. A mask of None hides nothing."""
    if mask is None:
        return mean(x, axis, keepdims=keepdims).data
    x, mask = _masked(x, mask)
    return cast(reductions.masked_mean(widen(x), mask, axis, keepdims), x.dtype)


@operation
def masked_median(x: Any, mask: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    """The median of the elements where `mask` is false, or 0 where there are none. A mask of None hides nothing."""
    if mask is None:
        return median(x, axis, keepdims).data
    x, mask = _masked(x, mask)
    return cast(reductions.median(widen(x), mask, axis, keepdims), x.dtype)


@operation
def quantile(a: Any, q: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    """Quantiles by linear interpolation, NumPy's default method."""
    return _quantile(a, q, 1, axis, keepdims)


@operation
def percentile(a: Any, q: Any, axis: Axis = None, keepdims: bool = False) -> Array:
    """Percentiles by linear interpolation, NumPy's default method."""
    return _quantile(a, q, 100, axis, keepdims)


def _quantile(a: Any, q: Any, whole: int, axis: Axis, keepdims: bool) -> Array:
    dtype = arrays.inexact(arrays.result_type(array(a), q))
    a, q = arrays.arrays(a, q)
    return cast(reductions.quantile(widen(cast(a, dtype)), cast(q, np.float64) / whole, axis, keepdims), dtype)


def _averaged(a: Any, dtype: Any = None) -> Array:
    """`a` in the type of its mean."""
    a = array(a)
    return cast(a, arrays.inexact(dtype_of(a)) if dtype is None else dtype)


def _masked(x: Any, mask: Any) -> tuple[Array, Array]:
    x, mask = arrays.arrays(x, mask)
    shape = np.broadcast_to(stand_in(mask), arrays.shape_of(x)).shape
    return _averaged(x), api(x).broadcast_to(cast(mask, np.bool_), shape)


# Order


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
