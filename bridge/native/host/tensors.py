"""TensorFlow's tensors as the kernel hands them to Python."""

import ctypes
import math
import weakref
from typing import Any

import numpy as np

from ...translators.basics.dtypes import from_tensorflow
from ..core import library


class HeldTensor:
    """A reference to a tensor's buffer. While it or an array made from it lives, TensorFlow will not write there."""

    def __init__(self, pointer: int, copy: bool = False) -> None:
        api = library.tensorflow()
        self.pointer: int = library.core().tfbridge_hold(pointer, copy)
        if not self.pointer:
            raise MemoryError("no memory for a copy of a weight")
        weakref.finalize(self, api.TF_DeleteTensor, self.pointer).atexit = False
        self.dtype = from_tensorflow(api.TF_TensorType(pointer))
        self.shape = tuple(api.TF_Dim(pointer, axis) for axis in range(api.TF_NumDims(pointer)))
        self.address: int | None = api.TF_TensorData(self.pointer)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def may_change_in_place(self) -> bool:
        """Its memory is not TensorFlow's, but an array's for instance, so holding it protects nothing."""
        return bool(library.core().tfbridge_may_change_in_place(self.pointer))

    def numpy(self) -> np.ndarray:
        """A read-only view."""
        size = self.nbytes
        if not size or self.address is None:
            return np.zeros(self.shape, self.dtype)
        memory = (ctypes.c_char * size).from_address(self.address)
        vars(memory)["owner"] = self
        view = np.frombuffer(memoryview(memory), self.dtype).reshape(self.shape)
        view.flags.writeable = False
        return view


class Freezing:
    """Notices writes through views of a variable's value, from now on and for as long as it is frozen."""

    def __init__(self, tensor: HeldTensor) -> None:
        core = library.core()
        self.pointer: int = core.tfbridge_begin_freezing(tensor.pointer)
        weakref.finalize(self, core.tfbridge_end_freezing, self.pointer).atexit = False
        #: What the compiler reads: the tensor, or a copy if a view might change it meanwhile.
        self.readable = tensor
        if copy := core.tfbridge_copy_to_compile(self.pointer, tensor.pointer):
            self.readable = HeldTensor(copy)
            library.tensorflow().TF_DeleteTensor(copy)


def is_tensors_memory(array: np.ndarray) -> bool:
    """Whether it is a view that `HeldTensor.numpy` gave, or one of that."""
    base: Any = array
    while isinstance(base, np.ndarray | memoryview):
        base = base.base if isinstance(base, np.ndarray) else base.obj
    return isinstance(getattr(base, "owner", None), HeldTensor)


def inputs_of(call: Any) -> list[HeldTensor]:
    return [HeldTensor(pointer) for pointer in call.inputs[: call.input_count]]
