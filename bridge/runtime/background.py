"""The thread that compiles while TensorFlow answers."""

import gc
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from .. import logs

_worker = ThreadPoolExecutor(1, thread_name_prefix="tfbridge")
_lock = threading.RLock()
_tickets = itertools.count(1)
_warm_ups: list[int] = []
_uncollected, _was_collecting = 0, False

#: Called when each warm-up starts, and after it.
around_warm_up: list[Callable[[], None]] = []


def submit(job: Callable[[], None]) -> None:
    def run() -> None:
        # Python drains the queue before it exits, and a compilation is of no use by then.
        if threading.main_thread().is_alive():
            with no_collection(), contained():
                job()

    with suppress(RuntimeError):  # Python is exiting.
        _worker.submit(run)


def wait() -> None:
    """Return when all that was submitted has finished."""
    with suppress(RuntimeError):
        _worker.submit(int).result()


def close() -> None:
    _worker.shutdown(cancel_futures=True)


def _forget_threads() -> None:
    """A forked child has none of them, and nothing that they had begun will end."""
    global _worker, _lock, _uncollected
    if _uncollected and _was_collecting:
        gc.enable()
    _worker, _lock, _uncollected = ThreadPoolExecutor(1, thread_name_prefix="tfbridge"), threading.RLock(), 0


os.register_at_fork(after_in_child=_forget_threads)


@contextmanager
def settling() -> Iterator[None]:
    """Within this block, a kernel compiles and finishes its trials in the call that it is in."""
    ticket = next(_tickets)
    _warm_ups.append(ticket)
    try:
        wait()
        _announce()
        yield
    finally:
        _warm_ups.remove(ticket)
        _announce()


def _announce() -> None:
    for listener in around_warm_up:
        listener()


def warm_up_in_progress() -> int:
    """A number that identifies it, or 0."""
    return max(_warm_ups, default=0)


@contextmanager
def contained() -> Iterator[None]:
    """Turn a failure into a warning: on our threads there is nobody to raise it to."""
    try:
        yield
    except Exception as error:
        logs.debug.debug("unexpected failure", exc_info=True)
        logs.warn_once(f"{error!r}; TensorFlow runs that part instead", key=type(error).__name__)


@contextmanager
def no_collection() -> Iterator[None]:
    """Keep the garbage collector off our threads.

    It could finalize a dataset iterator there, which waits for TensorFlow threads that are waiting for us.
    """
    global _uncollected, _was_collecting
    with _lock:
        if not _uncollected:
            _was_collecting = gc.isenabled()
            gc.disable()
        _uncollected += 1
    try:
        yield
    finally:
        with _lock:
            _uncollected -= 1
            if not _uncollected and _was_collecting:
                gc.enable()
