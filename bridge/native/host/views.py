"""Tells the native core of every array and DLPack capsule that shares a tensor's memory: see views.h."""

from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from ... import logs, private
from ..core import library
from . import eager


@cache
def follow() -> None:
    """If a part of TensorFlow has moved, no weight is trusted to stay as it is."""
    core = library.core()
    try:
        core.tfbridge_follow_arrays(np.ndarray, *private.array_makers())
        private.show_capsules(core.tfbridge_follow_capsule)
        private.show_python_op_arguments(core.tfbridge_follow_array)
        if private.has_run_ops():
            find_earlier_views()
    except Exception as error:
        core.tfbridge_distrust_memory()
        logs.warn_once(f"each call compares all weights, since views of them cannot be followed: {error!r}")


@cache
def follow_inplace_ops() -> int:
    """Returns for how many dtypes it does. They leave no view behind, so this can wait until a weight is frozen."""
    if not (count := int(library.core().tfbridge_follow_inplace_ops(library.tensorflow()._handle))):
        logs.debug.debug("in this TensorFlow, a write by an Inplace op into a frozen weight is not noticed")
    return count


def find_earlier_views() -> int:
    """Returns how many buffers may have one. It looks through all of the program's objects."""
    with private.plain_eager_mode(), tf.device("CPU:0"):
        sample = tf.raw_ops.Fill(dims=[16], value=1.0)
        if not eager.can_watch_variables():
            raise RuntimeError("TensorFlow's variables have a new layout")
    here = "/job:{}/replica:0/task:{}/device:CPU:".format(*private.local_task())
    tensors = [each for each in private.eager_tensors() if _device(each).startswith(here)]
    return int(library.core().tfbridge_find_earlier_views(tensors, sample))


def _device(tensor: Any) -> str:
    try:
        return str(tensor.backing_device)
    except Exception:  # An asynchronous op has failed to make it.
        return ""
