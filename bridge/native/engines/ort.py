"""ONNX Runtime's C API. `import onnxruntime` would load a second copy, whose sessions the kernel cannot run."""

import ctypes
import itertools
import os
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ... import forks, machine, private, versions
from ...translators.basics.dtypes import ONNX_TYPES
from ..core import library
from . import own_ops

#: Positions in the append-only `OrtApi` table.
_SLOTS = {
    "GetErrorMessage": 2,
    "DisableTelemetryEvents": 6,
    "CreateSessionFromArray": 8,
    "Run": 9,
    "CreateSessionOptions": 10,
    "SetOptimizedModelFilePath": 11,
    "EnableProfiling": 14,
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
    "CreateMemoryInfo": 68,
    "CreateCpuMemoryInfo": 69,
    "ReleaseStatus": 93,
    "ReleaseSession": 95,
    "ReleaseValue": 96,
    "ReleaseTensorTypeAndShapeInfo": 99,
    "ReleaseSessionOptions": 100,
    "CreateEnvWithGlobalThreadPools": 119,
    "DisablePerSessionThreads": 120,
    "CreateThreadingOptions": 121,
    "ReleaseThreadingOptions": 122,
    "GetAvailableProviders": 125,
    "ReleaseAvailableProviders": 126,
    "AddSessionConfigEntry": 130,
    "SetGlobalIntraOpNumThreads": 147,
    "SetGlobalInterOpNumThreads": 148,
    "SetGlobalSpinControl": 149,
    "AddInitializer": 150,
    "SetGlobalDenormalAsZero": 155,
    "CreatePrepackedWeightsContainer": 166,
    "ReleasePrepackedWeightsContainer": 167,
    "CreateSessionFromArrayWithPrepackedWeightsContainer": 169,
    "RegisterAllocator": 176,
    "SessionOptionsSetCustomCreateThreadFn": 196,
    "SessionOptionsSetCustomJoinThreadFn": 198,
    "SetGlobalCustomCreateThreadFn": 199,
    "SetGlobalCustomJoinThreadFn": 201,
    "SessionOptionsAppendExecutionProvider_CUDA_V2": 204,
    "CreateCUDAProviderOptions": 205,
    "UpdateCUDAProviderOptions": 206,
    "ReleaseCUDAProviderOptions": 208,
    "AddExternalInitializers": 210,
    "SessionOptionsAppendExecutionProvider": 216,
    "MemoryInfoGetDeviceType": 225,
    "SetDeterministicCompute": 273,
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


#: How long a worker waits for more work before it sleeps. TensorFlow's idle threads spin too, and need the cores back.
_SPIN_MICROSECONDS = 30


class OrtError(RuntimeError):
    pass


library_path = versions.onnxruntime_library


@cache
def _base() -> tuple[Any, str]:
    """The `OrtApi` table, and the version."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # The providers' libraries read it too.
    get_base = ctypes.CDLL(str(library_path())).OrtGetApiBase
    get_base.restype = ctypes.POINTER(c_void_p)
    get_api, get_version = get_base()[:2]
    found = ctypes.CFUNCTYPE(c_char_p)(get_version)().decode()
    api = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), ctypes.c_uint32)(get_api)(versions.ORT_API_VERSION)
    library.core().tfbridge_bind_ort(api)
    return api, found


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
    slow = name in ("Run", "ReleaseSession") or name.startswith("CreateSessionFromArray")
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


@dataclass
class _Pool:
    """The threads that all sessions share. Its size is settled when ORT is first used."""

    wanted: int | None = None  # The `threads` setting.
    size: int = 0
    environment: c_void_p | None = None


pool = _Pool()
_starting = forks.lock()
forks.in_child(lambda: setattr(pool, "size", 0))  # Its workers are gone.


def environment() -> c_void_p:
    """Never released: results that TensorFlow still holds at exit need it."""
    if pool.environment is None:
        with _starting:
            pool.environment = pool.environment or _new_environment()
    return pool.environment


def _new_environment() -> c_void_p:
    core, options = library.core(), create("CreateThreadingOptions")
    # A session with one thread needs no pool, so that setting leaves the pool's size to the default.
    pool.size = pool.wanted if pool.wanted and pool.wanted > 1 else machine.default_threads()
    call("SetGlobalSpinControl", options, limit_spinning(options))
    call("SetGlobalIntraOpNumThreads", options, pool.size)
    call("SetGlobalInterOpNumThreads", options, 1)
    call("SetGlobalDenormalAsZero", options)  # As in TensorFlow's workers.
    call("SetGlobalCustomCreateThreadFn", options, core.tfbridge_start_worker)
    call("SetGlobalCustomJoinThreadFn", options, core.tfbridge_join_worker)
    env = create("CreateEnvWithGlobalThreadPools", _FATAL, b"tfbridge", options)
    function("ReleaseThreadingOptions")(options)
    call("DisableTelemetryEvents", env)
    call("RegisterAllocator", env, c_void_p(core.tfbridge_allocator(_host_memory())))
    return env


def limit_spinning(options: c_void_p) -> bool:
    """Set how long the shared workers spin, in new `OrtThreadingOptions`. Returns False if this ORT has no such field.

    The C API can set it for a session's own pool only. Here the field is known by its default, -1, and by the 1 after
    it. Without it they do not spin at all, which slows a model of many small layers by about 15%.
    """
    fields = (ctypes.c_int32 * 4).from_address(options.value or 0)
    if found := fields[2:] == [-1, 1]:
        fields[2] = _SPIN_MICROSECONDS
    return found


@contextmanager
def session_options(threads: int, config: Mapping[str, str]) -> Iterator[c_void_p]:
    environment()
    with ExitStack() as stack:
        options = create("CreateSessionOptions")
        stack.callback(function("ReleaseSessionOptions"), options)
        call("SetSessionLogSeverityLevel", options, _FATAL)
        call("AddCustomOpDomain", options, own_ops.domain(table()))
        call("DisableCpuMemArena", options)  # memory.cc says why, and takes its place.
        call("SetDeterministicCompute", options, ctypes.c_bool(private.determinism_enabled()))
        if threads == pool.size:
            call("DisablePerSessionThreads", options)
        else:  # One thread, or another number than the pool was made with.
            call("SetIntraOpNumThreads", options, threads)
            call("SessionOptionsSetCustomCreateThreadFn", options, library.core().tfbridge_start_worker)
            call("SessionOptionsSetCustomJoinThreadFn", options, library.core().tfbridge_join_worker)
            config = {
                "session.force_spinning_stop": "1",
                "session.intra_op.spin_duration_us": str(_SPIN_MICROSECONDS),
                # The process's first session would apply this to the thread that opens it too, but the first is
                # always a probe, with one thread.
                "session.set_denormal_as_zero": str(int(threads > 1)),
                **config,
            }
        for key, value in config.items():
            call("AddSessionConfigEntry", options, key.encode(), value.encode())
        yield options


class PackedWeights:
    """Sessions that are given the same one keep a single copy of each weight that their kernels pack."""

    def __init__(self) -> None:
        self.pointer = create("CreatePrepackedWeightsContainer")
        weakref.finalize(self, function("ReleasePrepackedWeightsContainer"), self.pointer).atexit = False


class _Loan:
    """An array that a session uses in place."""

    def __init__(self, array: np.ndarray) -> None:
        self.array: np.ndarray | None = array
        self.value = _wrap(array)
        weakref.finalize(self, function("ReleaseValue"), self.value).atexit = False

    def references(self) -> int:
        """Ours, and the session's. The C API does not tell, but an `OrtValue` starts with a `std::shared_ptr`."""
        control_block = (c_void_p * 2).from_address(self.value.value or 0)[1] or 0
        return c_int.from_address(control_block + 8).value


_engine_ids = itertools.count(1)
_borrowed: dict[int, list[object]] = {}  # What each session that was handed over still needs.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_borrowed))  # A daemon thread may be running one while Python finalizes.


def forget_released() -> None:
    """Let go of what the sessions that the native core has released were using."""
    while number := library.core().tfbridge_next_released_engine():
        _borrowed.pop(number, None)


class Session:
    """An `OrtSession`, released with this object unless it is handed over."""

    def __init__(
        self,
        model: bytes,
        weights: Mapping[str, np.ndarray],
        options: c_void_p,
        on_device: bool = False,
        packed: PackedWeights | None = None,
    ) -> None:
        """With `packed`, the session uses the arrays themselves, so it must not optimize. Otherwise it copies them."""
        self._on_device = on_device
        self._needs: list[object] = []
        arguments = environment(), model, c_size_t(len(model)), options
        if packed:
            for name, array in weights.items():
                self._needs.append(loan := _Loan(array))
                call("AddInitializer", options, name.encode(), loan.value)
            self.pointer = create("CreateSessionFromArrayWithPrepackedWeightsContainer", *arguments, packed.pointer)
            self._needs.append(packed)
        else:
            # As "files in memory" these would go into ORT's protobuf, where one tensor holds 2 GiB at most.
            with _wrapped(weights.values()) as values:
                call("AddExternalInitializers", options, texts(weights), values, c_size_t(len(weights)))
                self.pointer = create("CreateSessionFromArray", *arguments, on_device=on_device)
        self._release = weakref.finalize(self, _release_session, self.pointer, on_device, os.getpid(), self._needs)
        self._release.atexit = False

    def keep(self, needed: object) -> None:
        """Keep something alive for as long as the session is, here or in the native core."""
        self._needs.append(needed)

    def hand_over(self) -> tuple[int, c_void_p]:
        """A number for the native engine that takes the session, and the session."""
        self._release.detach()
        _borrowed[number := next(_engine_ids)] = self._needs
        return number, self.pointer

    def let_go_of_packed_arrays(self) -> int:
        """Stop keeping alive the arrays that ORT no longer refers to, since it has packed them. Returns how many."""
        unused = [each for each in self._needs if isinstance(each, _Loan) and each.references() == 1]
        for loan in unused:
            loan.array = None
        return len(unused)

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
            values[index] = _wrap(array)
        yield values


def _release_session(pointer: c_void_p, on_device: bool, process: int, needs: list[object]) -> None:
    if process == os.getpid():  # A forked child would wait for ever for the session's threads.
        function("ReleaseSession", on_device)(pointer)
    needs.clear()


@cache
def _host_memory() -> c_void_p:
    return create("CreateCpuMemoryInfo", 0, 0)


def _wrap(array: np.ndarray) -> c_void_p:
    data, shape = (c_void_p(array.ctypes.data), c_size_t(array.nbytes)), library.array(c_int64, array.shape)
    kind = ONNX_TYPES[array.dtype]
    return create("CreateTensorWithDataAsOrtValue", _host_memory(), *data, shape, c_size_t(array.ndim), kind)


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
