"""Binds the native core to TensorFlow's eager tensors and variables. Its other functions must be bound already."""

import ctypes
from functools import cache

import tensorflow as tf

from ... import private
from ..core import library


@cache
def bind() -> None:
    """Raises if this TensorFlow lacks something that direct/eager.h lists."""
    functions = library.array(ctypes.c_void_p, private.eager_tensor_functions())
    if missing := library.core().tfbridge_bind_eager(library.tensorflow()._handle, functions):
        raise RuntimeError(f"TensorFlow {tf.__version__} lacks {missing.decode()}")


@cache
def can_watch_variables() -> bool:
    """Whether native code can tell a variable's buffer without reading it. If not, a plan reads them all each time."""
    bind()
    with tf.device("CPU:0"):
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[16], shared_name=private.ANONYMOUS_NAME)
        tf.raw_ops.AssignVariableOp(resource=handle, value=tf.fill([16], 1.0))
        value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)
    return bool(library.core().tfbridge_learn_variable_layout(handle, value))
