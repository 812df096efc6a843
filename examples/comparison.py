"""What the examples share: timing a plain call against a bridged one."""

import statistics
import time
from collections.abc import Callable
from typing import Any


def speedup(plain: Callable[[], Any], bridged: Callable[[], Any], rounds: int = 15) -> float:
    """The median ratio of times, taking turns so that noise falls on both."""

    def seconds(call: Callable[[], Any]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return statistics.median(seconds(plain) / seconds(bridged) for _ in range(rounds))
