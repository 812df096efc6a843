"""ONNX Runtime's C API. `import onnxruntime` would load a second copy, whose sessions the kernel cannot run."""

import ctypes
import importlib.util
import os
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..translators.dtypes import ONNX_TYPES
from . import library, own_ops

API_VERSION = 23

#: Positions in the append-only `OrtApi` table.
_SLOTS = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "DisableTelemetryEvents": 6,
    "CreateSessionFromArray": 8,
    "Run": 9,
    "CreateSessionOptions": 10,
    "SetOptimizedModelFilePath": 11,
    "DisableCpuMemArena": 19,
    "SetSessionLogSeverityLevel": 22,
    "SetSessionGraphOptimizationLevel": 23,
    "SetIntraOpNumThreads": 24,
    "AddCustomOpDomain": 28,
    "CreateTensorWithDataAsOrtValue": 49,
    "GetTensorMutableData": 51,
    "GetTensorElementType": 60,
    "GetDimensionsCount": 61,
    "GetDimensions": 62,
    "GetTensorTypeAndShape": 65,
    "CreateCpuMemoryInfo": 69,
    "ReleaseStatus": 93,
    "ReleaseSession": 95,
    "ReleaseValue": 96,
    "ReleaseTensorTypeAndShapeInfo": 99,
    "ReleaseSessionOptions": 100,
    "GetAvailableProviders": 125,
    "ReleaseAvailableProviders": 126,
    "AddSessionConfigEntry": 130,
    "RegisterAllocator": 176,
    "AddExternalInitializers": 210,
    "SessionOptionsAppendExecutionProvider": 216,
    "MemoryInfoGetDeviceType": 225,
    "RegisterExecutionProviderLibrary": 301,
    "GetEpDevices": 303,
    "SessionOptionsAppendExecutionProvider_V2": 304,
    "HardwareDevice_Type": 307,
    "EpDevice_EpName": 312,
    "EpDevice_Device": 316,
    "EpDevice_MemoryInfo": 374,
}
_DTYPES = {number: dtype for dtype, number in ONNX_TYPES.items()}
_FATAL = 4  # The log level. ORT's errors reach us as statuses, and most are expected.


class OrtError(RuntimeError):
    pass


def library_path() -> Path:
    spec = importlib.util.find_spec("onnxruntime")
    paths = sorted(Path(spec.origin).parent.glob("capi/libonnxruntime.so*")) if spec and spec.origin else []
    if not paths:
        raise RuntimeError(f"tfbridge found no ONNX Runtime C library; pip install 'onnxruntime>=1.{API_VERSION}'")
    return paths[-1]


@cache
def _base() -> tuple[Any, str]:
    """The `OrtApi` table, and the version."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # The providers' libraries read it too.
    get_base = ctypes.CDLL(str(library_path())).OrtGetApiBase
    get_base.restype = ctypes.POINTER(c_void_p)
    get_api, get_version = get_base()[:2]
    found = ctypes.CFUNCTYPE(c_char_p)(get_version)().decode()
    if tuple(map(int, found.split(".")[:2])) < (1, API_VERSION):
        raise RuntimeError(f"tfbridge needs ONNX Runtime 1.{API_VERSION} or later, and found {found}")
    return ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), ctypes.c_uint32)(get_api)(API_VERSION), found


def table() -> Any:
    return _base()[0]


def version() -> str:
    return _base()[1]


@cache
def function(name: str, on_device: bool = False) -> Any:
    """An entry of the table, returning a pointer or nothing. Pass it ctypes values: it has no parameter types.

    With `on_device`, it waits until no other thread is using a device.
    """
    address = table()[_SLOTS[name]]
    if on_device:
        return lambda *args: library.core().tfbridge_call_on_device(address, *args, *[None] * (8 - len(args)))
    slow = name in ("CreateSessionFromArray", "Run", "ReleaseSession")
    return (ctypes.CFUNCTYPE if slow else ctypes.PYFUNCTYPE)(c_void_p)(address)


def call(name: str, *args: Any, on_device: bool = False) -> None:
    """Call an entry that returns a status."""
    if status := function(name, on_device)(*args):
        message = ctypes.string_at(function("GetErrorMessage")(c_void_p(status))).decode(errors="replace")
        function("ReleaseStatus")(c_void_p(status))
        raise OrtError(message)


def create(name: str, *args: Any, on_device: bool = False) -> c_void_p:
    """Call an entry whose last parameter receives a pointer."""
    result = c_void_p()
    call(name, *args, byref(result), on_device=on_device)
    return result


@cache
def environment() -> c_void_p:
    """Never released: results that TensorFlow still holds at exit need it."""
    env = create("CreateEnv", _FATAL, b"tfbridge")
    call("DisableTelemetryEvents", env)
    call("RegisterAllocator", env, c_void_p(library.core().tfbridge_allocator(_host_memory())))
    return env


@contextmanager
def session_options(threads: int, config: Mapping[str, str]) -> Iterator[c_void_p]:
    environment()
    with ExitStack() as stack:
        options = create("CreateSessionOptions")
        stack.callback(function("ReleaseSessionOptions"), options)
        call("SetSessionLogSeverityLevel", options, _FATAL)
        call("SetIntraOpNumThreads", options, threads)
        call("AddCustomOpDomain", options, own_ops.domain(table()))
        call("DisableCpuMemArena", options)  # memory.cc says why, and takes its place.
        # Workers flush denormals, as TensorFlow's do. The process's first session would apply that to the thread that
        # opens it too, but the first is always a probe, with one thread.
        shared = {"session.use_env_allocators": "1", "session.set_denormal_as_zero": str(int(threads > 1))}
        for key, value in {**shared, **config}.items():
            call("AddSessionConfigEntry", options, key.encode(), value.encode())
        yield options


class Session:
    """An `OrtSession`, released with this object unless it is handed over."""

    def __init__(
        self, model: bytes, weights: Mapping[str, np.ndarray], options: c_void_p, on_device: bool = False
    ) -> None:
        self._on_device = on_device
        # ORT copies these. As "files in memory" they would go into its protobuf, where one tensor holds 2 GiB at most.
        with _wrapped(weights.values()) as values:
            call("AddExternalInitializers", options, texts(weights), values, c_size_t(len(weights)))
            self.pointer = create(
                "CreateSessionFromArray", environment(), model, c_size_t(len(model)), options, on_device=on_device
            )
        self._release = weakref.finalize(self, _release_session, self.pointer, on_device, os.getpid())
        self._release.atexit = False

    def hand_over(self) -> c_void_p:
        self._release.detach()
        return self.pointer

    def run(self, feeds: Mapping[str, np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
        """The named outputs. Feed exactly the model's inputs; a complex tensor is real, with a last axis of 2."""
        arrays = [np.require(array, requirements=("C", "A")) for array in feeds.values()]
        with _wrapped(arrays) as inputs, _values(len(names)) as outputs:
            arguments = texts(feeds), inputs, c_size_t(len(feeds)), texts(names), c_size_t(len(names)), outputs
            call("Run", self.pointer, None, *arguments, on_device=self._on_device)
            return [_copy(c_void_p(value)) for value in outputs]


def texts(items: Iterable[str]) -> Any:
    return library.array(c_char_p, map(str.encode, items))


@contextmanager
def _values(count: int) -> Iterator[Any]:
    """Places for `OrtValue`s, which are released after the block."""
    values = (c_void_p * count)()
    try:
        yield values
    finally:
        for value in filter(None, values):
            function("ReleaseValue")(c_void_p(value))


@contextmanager
def _wrapped(arrays: Collection[np.ndarray]) -> Iterator[Any]:
    with _values(len(arrays)) as values:
        for index, array in enumerate(arrays):
            values[index] = wrap(array)
        yield values


def _release_session(pointer: c_void_p, on_device: bool, process: int) -> None:
    if process == os.getpid():  # A forked child would wait for ever for the session's threads.
        function("ReleaseSession", on_device)(pointer)


@cache
def _host_memory() -> c_void_p:
    return create("CreateCpuMemoryInfo", 0, 0)


def wrap(array: np.ndarray) -> c_void_p:
    data, shape = (c_void_p(array.ctypes.data), c_size_t(array.nbytes)), library.array(c_int64, array.shape)
    return create(
        "CreateTensorWithDataAsOrtValue", _host_memory(), *data, shape, c_size_t(array.ndim), ONNX_TYPES[array.dtype]
    )


def _copy(value: c_void_p) -> np.ndarray:
    info, kind, rank = create("GetTensorTypeAndShape", value), c_int(), c_size_t()
    call("GetTensorElementType", info, byref(kind))
    call("GetDimensionsCount", info, byref(rank))
    shape = (c_int64 * rank.value)()
    call("GetDimensions", info, shape, rank)
    function("ReleaseTensorTypeAndShapeInfo")(info)
    array = np.empty(tuple(shape), _DTYPES[kind.value])
    if array.size:
        ctypes.memmove(array.ctypes.data, create("GetTensorMutableData", value), array.nbytes)
    return array
