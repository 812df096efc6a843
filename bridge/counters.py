"""The process-wide counters behind `stats()`."""

import collections
import ctypes
import dataclasses
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from . import forks, logs
from .native.core import library
from .native.core.layouts import COUNTERS


@dataclass(frozen=True)
class Stats:
    """Counts since `reset_stats()`. docs/api.md says what each one means."""

    graphs: int = 0
    clusters: int = 0
    nodes_seen: int = 0
    nodes_offloaded: int = 0
    assignments: int = 0
    backend_runs: int = 0
    tensorflow_runs: int = 0
    guard_fallbacks: int = 0
    differences: int = 0
    faults: int = 0
    compilations: int = 0
    rewrite_ms: int = 0
    compile_ms: int = 0
    copies_to_backend: int = 0
    copies_to_tensorflow: int = 0
    bytes_to_backend: int = 0
    bytes_to_tensorflow: int = 0


_lock = forks.lock()
_counts: dict[str, float] = collections.defaultdict(float)


def add(**amounts: float) -> None:
    with _lock:
        for name, amount in amounts.items():
            _counts[name] += amount


@contextmanager
def timed(counter: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        add(**{counter: (time.perf_counter() - start) * 1e3})


def native(cluster: int = 0) -> dict[str, int] | None:
    """What a cluster has counted, or None if it is gone. Cluster 0 is all of them."""
    values = (ctypes.c_int64 * len(COUNTERS))()
    alive = library.core().tfbridge_counters(cluster, values)
    return dict(zip(COUNTERS, values)) if alive or not cluster else None


def _kept_elsewhere() -> dict[str, int]:
    return {**(native() or {}), "faults": logs.fault_count}


def stats() -> Stats:
    """The counters since the last `reset_stats()`."""
    with _lock:
        totals = _kept_elsewhere()
        return Stats(**{f.name: round(_counts[f.name] + totals.get(f.name, 0)) for f in dataclasses.fields(Stats)})


def reset_stats() -> None:
    """Set every counter to 0."""
    with _lock:
        _counts.clear()
        add(**{name: -value for name, value in _kept_elsewhere().items()})
