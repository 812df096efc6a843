"""Loads the native core and declares what it exports. The structures mirror those in the C++ beside this file."""

import ctypes
import enum
from ctypes import POINTER, c_char, c_char_p, c_int, c_int64, c_size_t, c_ulong, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from .. import private

PATH = Path(__file__).with_name("libtfbridge.so")

COUNTERS = (
    "backend_runs",
    "tensorflow_runs",
    "backend_ns",
    "tensorflow_ns",
    "copies_to_backend",
    "copies_to_tensorflow",
    "bytes_to_backend",
    "bytes_to_tensorflow",
)
TENSORFLOW = -1  # In place of an engine's index.
NEVER = 2**62  # In place of a number of calls.


class Event(enum.IntEnum):
    OPTIMIZE, MISS, REVIEW, TRIAL, FAILURE, COPIES = range(6)


class Outcome(enum.IntEnum):
    ANSWERED, DECLINED, FAILED = range(3)


class Why(enum.IntEnum):
    """Of a copy. The first two go to the backend."""

    INPUT, VARIABLE, RESULT, GUARD, ALIGNMENT = range(5)


class Keeping(enum.IntEnum):
    """Whether an input stays on a device after its upload, and how a later call knows it."""

    NOT_KEPT, BY_ADDRESS, BY_BYTES = range(3)


def _structure(name: str, **fields: Any) -> Any:
    return type(name, (ctypes.Structure,), {"_fields_": list(fields.items())})


Buffer = _structure("Buffer", data=c_void_p, length=c_size_t, deallocator=c_void_p)
Optimization = _structure("Optimization", graph=POINTER(Buffer), item=c_void_p, result=c_void_p, caller=c_ulong)
Copy = _structure("Copy", why=c_int64, index=c_int64, bytes=c_int64)
Attempt = _structure(
    "Attempt",
    outputs=POINTER(c_void_p),
    error=c_char_p,
    outcome=c_int64,
    nanoseconds=c_int64,
    copies=POINTER(Copy),
    copy_count=c_int64,
)
Call = _structure(
    "Call",
    cluster=c_int64,
    route=c_int64,
    generation=c_int64,
    graph=Buffer,
    spec=Buffer,
    inputs=POINTER(c_void_p),
    input_count=c_int64,
    output_count=c_int64,
    changed=POINTER(ctypes.c_bool),
    attempts=POINTER(Attempt),
    attempt_count=c_int64,
    error=c_char * 2048,
)
EngineSpec = _structure(
    "EngineSpec",
    session=c_void_p,
    feeds=POINTER(c_int64),
    feed_count=c_int64,
    guarded=c_int64,
    finite_only=c_int64,
    memory=c_void_p,
    environment=c_void_p,
    keeping=POINTER(c_int64),
    mirror_bytes=c_int64,
)
WeightSpec = _structure("WeightSpec", input=c_int64, tensor=c_void_p, by_bytes=c_int64)
RouteSpec = _structure(
    "RouteSpec",
    id=c_int64,
    program=POINTER(c_int64),
    steps=c_int64,
    weights=POINTER(WeightSpec),
    weight_count=c_int64,
    engines=POINTER(EngineSpec),
    engine_count=c_int64,
)
Steering = _structure("Steering", chosen=c_int64, on_trial=c_int64, calls_to_review=c_int64, dropped_engines=c_int64)
Handler = ctypes.CFUNCTYPE(c_int, c_int, c_void_p)

_P = c_void_p
_CORE = {
    "tfbridge_bind": (c_char_p, _P, _P),
    "tfbridge_open_gate": (None, Handler, _P, _P, _P),
    "tfbridge_set_enabled": (None, c_int),
    "tfbridge_admit_thread": (None, c_int),
    "tfbridge_close_gate": (None,),
    "tfbridge_fill_buffer": (c_int, _P, c_char_p, c_size_t),
    "tfbridge_configure_fallback": (None, c_char_p, c_size_t, c_char_p, c_size_t),
    "tfbridge_register_kernel": (None, _P),
    "tfbridge_add_route": (None, c_int64, POINTER(RouteSpec), POINTER(Steering), c_int64),
    "tfbridge_remove_route": (None, c_int64, c_int64),
    "tfbridge_steer": (c_int, c_int64, c_int64, POINTER(Steering)),
    "tfbridge_skip_misses": (None, c_int64, c_int64),
    "tfbridge_counters": (c_int, c_int64, _P),
    "tfbridge_reap": (c_int64, _P),
    "tfbridge_allocator": (_P, _P),
    "tfbridge_hold": (_P, _P),
    "tfbridge_list_copies": (None, c_int),
    "tfbridge_mirrored_bytes": (c_int64,),
    "tfbridge_call_on_device": (_P, _P),  # Eight arguments for the function follow.
}
_TENSORFLOW = {
    "TF_NewStatus": (_P,),
    "TF_DeleteStatus": (None, _P),
    "TF_GetCode": (c_int, _P),
    "TF_Message": (c_char_p, _P),
    "TF_NewBuffer": (POINTER(Buffer),),
    "TF_DeleteBuffer": (None, _P),
    "TF_LoadPluggableDeviceLibrary": (_P, c_char_p, _P),
    "TF_GetNodesToPreserveListSize": (None, _P, _P, _P, _P),
    "TF_GetNodesToPreserveList": (None, _P, _P, _P, c_int, _P, c_size_t, _P),
    "TF_NewGraphProperties": (_P, _P),
    "TF_DeleteGraphProperties": (None, _P),
    "TF_InferStatically": (None, _P, c_int, c_int, c_int, c_int, _P),
    "TF_GetOutputPropertiesListSize": (None, _P, c_char_p, _P, _P),
    "TF_GetOutputPropertiesList": (None, _P, c_char_p, _P, c_int, _P),
    "TF_DeleteTensor": (None, _P),
    "TF_TensorType": (c_int, _P),
    "TF_NumDims": (c_int, _P),
    "TF_Dim": (c_int64, _P, c_int),
    "TF_TensorData": (_P, _P),
}
#: Calls that return at once keep the GIL: winning it back from a busy thread takes 5 ms each time.
_SLOW = frozenset(
    [
        "tfbridge_close_gate",
        "tfbridge_add_route",
        "tfbridge_call_on_device",
        "tfbridge_mirrored_bytes",
        "TF_InferStatically",
        "TF_LoadPluggableDeviceLibrary",
    ]
)


def _declare(path: Path, signatures: dict[str, Any]) -> Any:
    quick, slow = ctypes.PyDLL(str(path)), ctypes.CDLL(str(path))
    for name, (result, *parameters) in signatures.items():
        function = getattr(slow if name in _SLOW else quick, name)
        function.restype, function.argtypes = result, parameters
        setattr(quick, name, function)
    return quick


@cache
def core() -> Any:
    if not PATH.exists():
        raise RuntimeError(f"tfbridge's native library {PATH} is missing; build it with `pip install .`")
    return _declare(PATH, _CORE)


@cache
def tensorflow() -> Any:
    return _declare(private.c_library(), _TENSORFLOW)


def checked(function: Any, *args: Any) -> Any:
    """Call a function whose last parameter is a `TF_Status`, and raise if that reports an error."""
    api = tensorflow()
    status = api.TF_NewStatus()
    try:
        result = function(*args, status)
        if api.TF_GetCode(status):
            raise RuntimeError(api.TF_Message(status).decode(errors="replace"))
        return result
    finally:
        api.TF_DeleteStatus(status)


def contents(buffer: Any) -> bytes:
    return bytes((c_char * buffer.length).from_address(buffer.data)) if buffer.length else b""


def array(kind: Any, items: Any) -> Any:
    items = list(items)
    return (kind * len(items))(*items)
