"""TensorFlow's tensors as the kernel hands them to Python."""

import ctypes
import math
import weakref

import numpy as np

from ..translators.dtypes import from_tensorflow
from . import library


class HeldTensor:
    """A reference to a tensor's buffer. While it or an array made from it lives, TensorFlow will not write there."""

    def __init__(self, pointer: int) -> None:
        api = library.tensorflow()
        self.pointer: int = library.core().tfbridge_hold(pointer)
        weakref.finalize(self, api.TF_DeleteTensor, self.pointer).atexit = False
        self.dtype = from_tensorflow(api.TF_TensorType(pointer))
        self.shape = tuple(api.TF_Dim(pointer, axis) for axis in range(api.TF_NumDims(pointer)))
        self.address: int | None = api.TF_TensorData(pointer)

    def numpy(self) -> np.ndarray:
        """A read-only view."""
        size = math.prod(self.shape) * self.dtype.itemsize
        if not size or self.address is None:
            return np.zeros(self.shape, self.dtype)
        memory = (ctypes.c_char * size).from_address(self.address)
        vars(memory)["owner"] = self
        view = np.frombuffer(memoryview(memory), self.dtype).reshape(self.shape)
        view.flags.writeable = False
        return view
