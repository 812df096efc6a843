"""The thread that compiles while TensorFlow answers, and tidies up in between."""

import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .. import logs
from . import collector

_TIDY_SECONDS = 2.0

#: Called every few seconds while the thread is idle.
chores: list[Callable[[], None]] = []


class _Worker:
    """A daemon thread. An executor would take no more work once the main thread has returned, as a server's may."""

    def __init__(self) -> None:
        self.jobs: queue.Queue[Callable[[], None] | None] = queue.Queue()
        self.thread: threading.Thread | None = None
        self.closed = False
        self._lock = threading.Lock()

    def start(self) -> bool:
        with self._lock:
            if self.thread is None and not self.closed:
                thread = threading.Thread(target=self._work, name="tfbridge", daemon=True)
                try:
                    thread.start()
                except RuntimeError:  # The process may have no more threads.
                    return False
                self.thread = thread
        return not self.closed

    def _work(self) -> None:
        while True:
            try:
                job = self.jobs.get(timeout=_TIDY_SECONDS)
            except queue.Empty:
                with contained():
                    for chore in chores:
                        chore()
                continue
            if job is None:
                return
            with collector.paused(), contained():
                job()
            del job
            self.jobs.task_done()


_worker = _Worker()


def start() -> bool:
    """Returns whether the thread runs."""
    return _worker.start()


def submit(job: Callable[[], None]) -> bool:
    """Returns False, and drops the job, if there is no thread for it."""
    worker = _worker
    if started := worker.start():
        worker.jobs.put(lambda: None if worker.closed else job())
    return started


def is_busy() -> bool:
    return _worker.jobs.unfinished_tasks > 0


def wait() -> None:
    """Return when all that was submitted has finished."""
    if is_busy() and not _worker.closed and threading.current_thread() is not _worker.thread:
        done = threading.Event()
        _worker.jobs.put(done.set)
        done.wait()


def close() -> None:
    """Wait for the job under way. The others are of no use any more."""
    _worker.closed = True
    if _worker.thread:
        _worker.jobs.put(None)
        _worker.thread.join()


@contextmanager
def contained() -> Iterator[None]:
    """Turn a failure into a warning: on our threads there is nobody to raise it to."""
    try:
        yield
    except Exception as error:
        logs.debug.debug("unexpected failure", exc_info=True)
        logs.warn_once(f"{error!r}; TensorFlow runs that part instead", key=type(error).__name__)


def _forget_thread() -> None:
    global _worker
    _worker = _Worker()


os.register_at_fork(after_in_child=_forget_thread)
