"""Neither exit nor Ctrl-C waits for the bridge's work. native/core/ending.h has the rest."""

import collections
import ctypes
import gc
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .. import forks, threads
from ..native.core import gate, library

#: A thread that is running Python code unwinds well within this. One that does not is inside a library.
_SECONDS_TO_UNWIND = 0.2
_LOOKS = 40

_working: collections.Counter[int] = collections.Counter()  # By thread, how many stoppable blocks it is in.
forks.in_child(_working.clear)


@contextmanager
def stoppable() -> Iterator[None]:
    """At exit, `gate.Abandoned` is raised in the block."""
    thread, mark = threads.get_ident(), library.core().tfbridge_begin_own_thread()
    try:
        _working[thread] += 1
        yield
    finally:
        _working[thread] -= 1
        if _working[thread] <= 0:
            del _working[thread]
        library.core().tfbridge_end_own_thread(mark)


def is_working() -> bool:
    """Whether this thread is in a stoppable block."""
    return threads.get_ident() in _working


@contextmanager
def interruptible() -> Iterator[None]:
    """After a Ctrl-C in the block, no call waits for the bridge until Python has raised it."""
    mark = library.core().tfbridge_begin_interruptible()
    try:
        yield
    finally:
        library.core().tfbridge_end_interruptible(mark)


def stop_work(wake: Callable[[], None]) -> None:
    """`wake` ends the waits that an exception cannot."""
    for thread in list(_working):
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(gate.Abandoned))
    wake()
    (never := threads.Lock()).acquire()
    for _ in range(_LOOKS):
        if not _working:
            return
        never.acquire(timeout=_SECONDS_TO_UNWIND / _LOOKS)
    _save_files()


def _save_files() -> None:
    """Python never closes a file that a thread which is left behind can reach, as through a function's globals."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(sys.modules.get("__main__")))  # Python then empties it.
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                each.flush()
