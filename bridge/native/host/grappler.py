"""What Grappler's C API tells a plugin about the graph that it is optimizing."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from ... import private
from ..core import gate, library
from ..core.layouts import Buffer
from ..core.library import checked

PartialShape = tuple[int | None, ...] | None
_BUFFER = ctypes.POINTER(Buffer)


def preserved_nodes(item: int) -> frozenset[str]:
    api, count, size = library.tensorflow(), ctypes.c_int(), ctypes.c_size_t()
    checked(_with_item(item, api.TF_GetNodesToPreserveListSize), None, ctypes.byref(count), ctypes.byref(size))
    names, lengths = (ctypes.c_void_p * count.value)(), (ctypes.c_size_t * count.value)()
    storage = ctypes.create_string_buffer(size.value)
    checked(_with_item(item, api.TF_GetNodesToPreserveList), None, names, lengths, count.value, storage, size.value)
    return frozenset(ctypes.string_at(name, length).decode() for name, length in zip(names, lengths))


@contextmanager
def inferred_shapes(item: int) -> Iterator[Callable[[str], list[PartialShape]]]:
    """A function from a node's name to its outputs' shapes. They only guide marking: kernels see the real ones."""
    api = library.tensorflow()
    properties = _with_item(item, api.TF_NewGraphProperties)()
    status, parse = api.TF_NewStatus(), cache(_shape)

    @cache
    def infer() -> None:
        with suppress(RuntimeError):  # An inconsistent graph has no shapes, and TensorFlow will say why when it runs.
            checked(_with_item(item, api.TF_InferStatically), properties, 1, 0, 0, 0)

    @cache
    def shapes(name: str) -> list[PartialShape]:
        infer()
        count = ctypes.c_int()
        api.TF_GetOutputPropertiesListSize(properties, name.encode(), ctypes.byref(count), status)
        buffers = [api.TF_NewBuffer() for _ in range(count.value)]
        try:
            pointers = (_BUFFER * len(buffers))(*buffers)
            api.TF_GetOutputPropertiesList(properties, name.encode(), pointers, count, status)
            return [] if api.TF_GetCode(status) else [parse(library.contents(buffer.contents)) for buffer in buffers]
        finally:
            for buffer in buffers:
                api.TF_DeleteBuffer(buffer)

    try:
        yield shapes
    finally:
        api.TF_DeleteGraphProperties(properties)
        api.TF_DeleteStatus(status)


def _with_item(item: int, function: Any) -> Callable[..., int | None]:
    """The function, made safe against Grappler's giving up on us. A first argument of None stands for its item."""

    def call(*arguments: Any) -> int | None:
        result, words = ctypes.c_void_p(), (ctypes.c_void_p * 7)(*(ctypes.cast(a, ctypes.c_void_p) for a in arguments))
        if not library.core().tfbridge_call_with_item(item, ctypes.byref(result), function, words):
            raise gate.Abandoned
        return result.value

    return call


def _shape(serialized: bytes) -> PartialShape:
    shape = private.TensorProperties.FromString(serialized).shape
    return None if shape.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)
