"""Times rival calls in interleaved rounds, so that the machine's noise falls on all alike."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from tqdm import trange

from .. import api
from ..frontend.graphs import plugin

ROUNDS = 11
_SLOT = 0.15  # Seconds for one contestant in one round.
_PAUSE = 0.05  # Lets the previous contestant's threads stop spinning.


def interleave(calls: Mapping[str, Callable[[], object]], rounds: int = ROUNDS) -> dict[str, list[float]]:
    """Seconds a call, for each contestant in each round."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for number in trange(rounds, unit="round", leave=False, disable=None):
        for name in list(calls)[:: 1 if number % 2 else -1]:
            time.sleep(_PAUSE)
            calls[name]()
            count, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < _SLOT:
                calls[name]()
                count += 1
            seconds[name].append(elapsed / count)
    return seconds


def speedups(seconds: Mapping[str, list[float]], baseline: str = "tensorflow") -> dict[str, float]:
    """The median over rounds of the baseline's time over each contestant's."""
    return {name: statistics.median(b / t for b, t in zip(seconds[baseline], times)) for name, times in seconds.items()}


@contextmanager
def switched_on(**settings: object) -> Iterator[None]:
    """The bridge on for a block, and then as it was."""
    before, wanted = plugin.in_force(), api.effective_settings(**settings)
    api.prepare(wanted)
    if wanted.disable:
        plugin.switch(None)
    else:
        api.switch_on(wanted)
    try:
        yield
    finally:
        plugin.switch(before)
