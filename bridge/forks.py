"""The one hook on `fork`. A child has only the thread that forked, and whatever the others were in the middle of."""

import os
from collections.abc import Callable

from . import threads

_locks: list["threads.RLock"] = []
_held: list["threads.RLock"] = []  # During a fork.
_repairs: list[Callable[[], object]] = []
_forking = threads.RLock()


def lock() -> "threads.RLock":
    """A module's lock. A fork waits for it, so that the child finds it free and its data whole: hold it briefly."""
    _locks.append(new := threads.RLock())
    return new


def in_child(repair: Callable[[], object]) -> Callable[[], object]:
    """A decorator for what a child does first. Repairs run in the order of their registration."""
    _repairs.append(repair)
    return repair


def _before() -> None:
    _forking.acquire()
    # It never waits for one lock while it holds another, so no order among them can make a deadlock.
    while busy := next((each for each in list(_locks) if not _take(each)), None):
        _release_held()
        with busy:
            pass


def _take(wanted: "threads.RLock") -> bool:
    if taken := wanted.acquire(blocking=False):
        _held.append(wanted)
    return taken


def _release_held() -> None:
    while _held:
        _held.pop().release()


def _after() -> None:
    _release_held()
    _forking.release()


def _after_in_child() -> None:
    _after()
    for repair in _repairs:
        repair()


os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
