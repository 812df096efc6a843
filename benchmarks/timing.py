"""Times rival implementations in interleaved rounds, so that the machine's noise falls on all alike."""

import os
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

ROUNDS = 11
_SLOT = 0.15  # Seconds for one contestant in one round.
_PAUSE = 0.05  # Lets the previous contestant's threads stop spinning.


def processor() -> str:
    facts = dict(line.split(":", 1) for line in Path("/proc/cpuinfo").read_text().splitlines() if ":" in line)
    facts = {key.strip(): value.strip() for key, value in facts.items()}
    features = [
        name
        for name in ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_tile")
        if name in facts.get("flags", "").split()
    ]
    model = f"family {facts.get('cpu family')}, model {facts.get('model')}"
    return f"{facts.get('model name')} ({model}; {', '.join(features)}), {len(os.sched_getaffinity(0))} cores"


def interleave(calls: Mapping[str, Callable[[], object]], rounds: int = ROUNDS) -> dict[str, list[float]]:
    """Seconds a call, for each contestant in each round."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for number in range(rounds):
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
