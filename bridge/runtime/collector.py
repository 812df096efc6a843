"""Keeps the garbage collector off our threads.

It could finalize a dataset iterator there, which waits for TensorFlow threads that are waiting for us. Whether it is
enabled is the program's business, so we raise its threshold instead, to a number that nobody else would set.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from .. import forks, threads

_OUT_OF_REACH = 2**31 - 7


class _Pause:
    def __init__(self) -> None:
        self.lock = threads.RLock()
        self.holders = 0
        self.threshold = gc.get_threshold()[0]  # The program's.

    def begin(self) -> None:
        with self.lock:
            self.holders += 1
            if (threshold := gc.get_threshold()[0]) != _OUT_OF_REACH:
                self.threshold = threshold
                gc.set_threshold(_OUT_OF_REACH)

    def end(self) -> None:
        with self.lock:
            self.holders = max(self.holders - 1, 0)
            if not self.holders and gc.get_threshold()[0] == _OUT_OF_REACH:
                gc.set_threshold(self.threshold)

    def end_in_child(self) -> None:
        """A forked child has none of the threads that held it."""
        self.lock, self.holders = threads.RLock(), 0
        self.end()


_pause = _Pause()
forks.in_child(_pause.end_in_child)


@contextmanager
def paused() -> Iterator[None]:
    _pause.begin()
    try:
        yield
    finally:
        _pause.end()
