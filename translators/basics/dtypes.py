"""Element types. Translators speak NumPy's; this module relates them to TensorFlow's and ONNX's."""

from functools import cache

import ml_dtypes
import numpy as np
import tensorflow as tf
from onnx import TensorProto

from .errors import Unsupported

BOOL = np.dtype(np.bool_)
INT8, INT16, INT32, INT64 = (np.dtype(name) for name in ("int8", "int16", "int32", "int64"))
UINT8, UINT16, UINT32, UINT64 = (np.dtype(name) for name in ("uint8", "uint16", "uint32", "uint64"))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("float16", "float32", "float64"))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)

HALVES = (FLOAT16, BFLOAT16)

#: A complex tensor is stored as real numbers with a last axis of 2, which is also its layout in memory.
PARTS: dict[np.dtype, np.dtype] = {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}

ONNX_TYPES: dict[np.dtype, int] = {
    BOOL: TensorProto.BOOL,
    INT8: TensorProto.INT8,
    INT16: TensorProto.INT16,
    INT32: TensorProto.INT32,
    INT64: TensorProto.INT64,
    UINT8: TensorProto.UINT8,
    UINT16: TensorProto.UINT16,
    UINT32: TensorProto.UINT32,
    UINT64: TensorProto.UINT64,
    FLOAT16: TensorProto.FLOAT16,
    BFLOAT16: TensorProto.BFLOAT16,
    FLOAT32: TensorProto.FLOAT,
    FLOAT64: TensorProto.DOUBLE,
}

#: Types that hold every value of a type, to compute in where a backend has no kernel for the type itself.
WIDER: dict[np.dtype, tuple[np.dtype, ...]] = {
    BOOL: (UINT8, INT32, INT64),
    **dict.fromkeys((INT8, INT16, UINT8, UINT16), (INT32, INT64)),
    **dict.fromkeys((INT32, UINT32), (INT64,)),
    **dict.fromkeys(HALVES, (FLOAT32,)),
}


@cache
def from_tensorflow(enum: int) -> np.dtype:
    """The NumPy type for a `DataType` number. Raises `Unsupported` for strings, handles and the like."""
    dtype = tf.as_dtype(enum).base_dtype
    numeric = dtype.is_floating or dtype.is_integer or dtype.is_complex or dtype.is_bool
    if not numeric or (result := np.dtype(dtype.as_numpy_dtype)) not in {*ONNX_TYPES, *PARTS}:
        raise Unsupported(f"{dtype.name} tensors cannot go to ONNX Runtime")
    return result


def as_pairs(array: np.ndarray) -> np.ndarray:
    """An array as a model takes it: a complex one gets a last axis of 2. It is a view, if the array is contiguous."""
    return np.ascontiguousarray(array[..., None]).view(PARTS[array.dtype]) if array.dtype in PARTS else array
