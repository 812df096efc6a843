"""Making tensors, and changing their types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import tensorflow as tf

from ..tensor import arrays
from ..tensor.arrays import Array, array, dtype_of, is_tf
from ..tensor.wrapper import Backend, Tensor, operation, unwrapped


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
