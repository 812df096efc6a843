"""The operating system's threads, locks and thread identities, even where gevent or eventlet has patched Python's.

Under those patches `threading` gives greenlets, which run only while their thread is idle, and identities that native
code does not know. Greenlets share one thread, so never wait for a `Lock` that is held around the program's code.
"""

import importlib.machinery
import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["Lock", "RLock", "get_ident", "local", "start"]


def _unpatched() -> Any:
    """A new instance of the built-in module, which no patch has seen."""
    spec = importlib.machinery.BuiltinImporter.find_spec("_thread")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_thread = _unpatched()

if TYPE_CHECKING:
    from threading import Lock, RLock, get_ident, local
else:
    Lock, RLock, get_ident, local = _thread.allocate_lock, _thread.RLock, _thread.get_ident, _thread._local


def start(work: Callable[[], object]) -> bool:
    """Do the work on a new thread, which exit does not wait for. False if the process may have no more threads."""
    try:
        _thread.start_new_thread(work, ())
    except RuntimeError:
        return False
    return True
