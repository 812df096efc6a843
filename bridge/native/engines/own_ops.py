"""Loads the library of the ops that tfbridge adds to ORT's CPU provider. Its source is in `fused/`."""

import ctypes
from functools import cache
from typing import Any

from ..core import library

PATH = library.PATH.with_name("libtfbridge_ops.so")


@cache
def _library() -> Any:
    if not PATH.exists():
        raise RuntimeError(f"tfbridge's native library {PATH} is missing; build it with `pip install .`")
    return ctypes.PyDLL(str(PATH))


@cache
def _domain(api: int) -> ctypes.c_void_p:
    _library().tfbridge_use_stop_flag(library.core().tfbridge_stop_flag)
    if not library.core().tfbridge_bind_eager(library.tensorflow()._handle, None):
        _library().tfbridge_borrow_from(ctypes.c_void_p(library.core().tfbridge_lender()))
    create = _library().tfbridge_op_domain
    create.restype = ctypes.c_void_p
    if not (found := create(ctypes.c_void_p(api))):
        raise RuntimeError("ONNX Runtime did not accept tfbridge's own ops")
    return ctypes.c_void_p(found)


def domain(table: Any) -> ctypes.c_void_p:
    """The `OrtCustomOpDomain` to add to a session's options, given the `OrtApi` table."""
    return _domain(ctypes.addressof(table.contents))


def use_instructions(name: str = "") -> str:
    """Switch to `avx512`, `avx2` or `portable`, if this processor has them. Returns the name of those in use."""
    use = _library().tfbridge_use_instructions
    use.restype = ctypes.c_char_p
    return use(name.encode()).decode()
