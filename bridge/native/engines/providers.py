"""Execution providers in ONNX Runtime's C API: those built in, those in a library, and their devices."""

import ctypes
import os
from collections.abc import Mapping
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..core import library
from . import ort

KINDS = ("cpu", "gpu", "npu")  # By `OrtHardwareDeviceType`.
_ARENA_ALLOCATOR, _DEFAULT_MEMORY = 1, 0  # `OrtAllocatorType` and `OrtMemType`.


class Unavailable(Exception):
    """Why a provider cannot start."""


@dataclass(frozen=True)
class Device:
    """Somewhere that a provider runs."""

    provider: str  # As ORT names it.
    kind: str
    pointer: int | None = None  # Its `OrtEpDevice`. A provider that is built in has none.
    memory: int | None = None  # Its `OrtMemoryInfo`, if the host cannot address that memory.

    def attach(self, session_options: c_void_p, options: Mapping[str, str]) -> None:
        keys, values = ort.texts(options), ort.texts(options.values())
        where: list[Any]
        if self.pointer is None:
            name, where = "SessionOptionsAppendExecutionProvider", [self.provider.encode()]
        else:
            devices = library.array(c_void_p, [self.pointer])
            name, where = "SessionOptionsAppendExecutionProvider_V2", [ort.environment(), devices, c_size_t(1)]
        ort.call(name, session_options, *where, keys, values, c_size_t(len(options)))


@dataclass(frozen=True)
class _UnlistedCudaDevice(Device):
    """A GPU for which ORT has no `OrtEpDevice`. CUDA's own entries in the API take its number instead."""

    number: int = 0

    def attach(self, session_options: c_void_p, options: Mapping[str, str]) -> None:
        options, settings = {**options, "device_id": str(self.number)}, ort.create("CreateCUDAProviderOptions")
        try:
            keys, values = ort.texts(options), ort.texts(options.values())
            ort.call("UpdateCUDAProviderOptions", settings, keys, values, c_size_t(len(options)))
            ort.call("SessionOptionsAppendExecutionProvider_CUDA_V2", session_options, settings)
        finally:
            ort.function("ReleaseCUDAProviderOptions")(settings)


@cache
def cuda_device(number: int) -> Device:
    """A GPU of `onnxruntime-gpu`, whose library has been registered, by CUDA's number for it."""
    memory = ort.create("CreateMemoryInfo", b"Cuda", _ARENA_ALLOCATOR, number, _DEFAULT_MEMORY)
    return _UnlistedCudaDevice("CUDAExecutionProvider", "gpu", memory=memory.value, number=number)


@cache
def built_in() -> tuple[str, ...]:
    """The providers that this build of ORT was compiled with."""
    ort.environment()
    names, count = POINTER(c_char_p)(), c_int()
    ort.call("GetAvailableProviders", byref(names), byref(count))
    found = tuple(name.decode() for name in names[: count.value])
    ort.call("ReleaseAvailableProviders", names, count)
    return found


@cache
def register(name: str, path: Path) -> tuple[Device, ...]:
    """Load a provider's library for good, and return the devices that it offers."""
    built_in()  # Once a library is registered, ORT may list its provider among them.
    before = _devices()
    ort.call("RegisterExecutionProviderLibrary", ort.environment(), name.encode(), os.fsencode(path))
    return tuple(_describe(pointer) for pointer in _devices() if pointer not in before)


def _devices() -> list[int]:
    devices, count = POINTER(c_void_p)(), c_size_t()
    ort.call("GetEpDevices", ort.environment(), byref(devices), byref(count))
    return devices[: count.value]


def _describe(pointer: int) -> Device:
    def ask(name: str, subject: int, *args: Any) -> Any:
        return ort.function(name)(c_void_p(subject), *args)

    kind = c_int(ask("HardwareDevice_Type", ask("EpDevice_Device", pointer)) or 0)
    memory, memory_kind = ask("EpDevice_MemoryInfo", pointer, 0), c_int()
    if memory:
        ask("MemoryInfoGetDeviceType", memory, byref(memory_kind))
    provider = ctypes.string_at(ask("EpDevice_EpName", pointer)).decode()
    return Device(provider, KINDS[kind.value], pointer, memory if memory_kind.value else None)
