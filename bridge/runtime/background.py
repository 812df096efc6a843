"""The thread that compiles while TensorFlow answers, and tidies up in between."""

import collections
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .. import forks, logs, threads
from ..native.core import gate, library
from . import ending

_TIDY_SECONDS = 2.0

#: Called every few seconds while the thread is idle.
chores: list[Callable[[], None]] = []


class _Worker:
    """An executor would take no more work once the main thread has returned, and is only a greenlet under gevent."""

    def __init__(self) -> None:
        self.jobs: collections.deque[Callable[[], None]] = collections.deque()  # The first is under way.
        self.ident: int | None = None
        self.closed = False
        self._started = False
        self._starting = threads.RLock()
        self._idle = threads.Lock()  # Released to wake the thread.

    def start(self) -> bool:
        with self._starting:
            if not (self._started or self.closed):
                self._started = threads.start(self._work)
        return self._started and not self.closed

    def add(self, job: Callable[[], None]) -> None:
        self.jobs.append(job)
        with suppress(RuntimeError):  # It has been woken already.
            self._idle.release()

    def _work(self) -> None:
        self.ident = threads.get_ident()
        with contained():
            self._take_jobs()

    def _take_jobs(self) -> None:
        while not self.closed:
            if self.jobs:
                with contained():
                    self.jobs[0]()
                self.jobs.popleft()
            elif not self._idle.acquire(timeout=_TIDY_SECONDS) and not self.closed:
                with contained():
                    for chore in chores:
                        chore()


_worker = _Worker()


def start() -> bool:
    """Returns whether the thread runs."""
    return _worker.start()


def submit(job: Callable[[], None]) -> bool:
    """Returns False, and drops the job, if there is no thread for it."""
    if started := _worker.start():
        _worker.add(job)
    return started


def is_busy() -> bool:
    return bool(_worker.jobs)


def is_this_thread() -> bool:
    return threads.get_ident() == _worker.ident


def wait() -> None:
    """Return when all that was submitted has finished."""
    worker, unfinished = _worker, threads.Lock()
    if is_busy() and not is_this_thread():
        unfinished.acquire()
        worker.add(unfinished.release)
        while not (worker.closed or unfinished.acquire(timeout=0.1)):
            pass


def close() -> None:
    """At exit: shut the gate, and stop all work without waiting for it."""
    library.core().tfbridge_close_gate()
    _worker.closed = True
    ending.stop_work(wake=lambda: _worker.add(lambda: None))


@contextmanager
def contained() -> Iterator[None]:
    """Work on one of our threads, which exit cuts short. A failure is a warning: there is nobody to raise it to."""
    try:
        with logs.faults_as_warnings(), ending.stoppable():
            yield
    except gate.Abandoned:
        if ending.is_working():  # An outer block must end too.
            raise


@forks.in_child
def _forget_thread() -> None:
    global _worker
    _worker = _Worker()
