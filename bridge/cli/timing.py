"""`tfbridge bench`: the same model with and without the bridge, in interleaved rounds."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from .. import api, counters
from ..diagnostics.printing import Printable, Table
from ..diagnostics.rounds import interleave, switched_on
from ..frontend.graphs import plugin
from ..settings import Settings
from .console import Progress
from .models import Loaded


@dataclass(frozen=True, repr=False)
class Timing(Printable):
    speedup: float
    tensorflow_ms: float
    bridged_ms: float
    warm_up_ms: float
    rounds: int
    backend: str
    nodes_seen: int
    nodes_offloaded: int
    backend_runs: int  # Cluster calls in the timed rounds, by the engine that answered.
    tensorflow_runs: int

    def headline(self) -> str:
        text = f"Speed-up: {self.speedup:.2f}x, with {self.nodes_offloaded} of {self.nodes_seen} nodes offloaded."
        return text if self.backend_runs else f"{text} The backend answered no call: TensorFlow ran the whole model."

    def tables(self) -> list[Table]:
        rows = [
            ["TensorFlow", f"{self.tensorflow_ms:,.3f}"],
            [f"tfbridge ({self.backend})", f"{self.bridged_ms:,.3f}"],
            ["tfbridge, warming up once", f"{self.warm_up_ms:,.0f}"],
        ]
        return [Table(f"Median of {self.rounds} rounds", ["engine", "ms a call"], rows)]


def measure(model: Loaded, rounds: int, step: Progress) -> Timing:
    inputs = model.example()
    plain, bridged = (_reading(model.function(), inputs) for _ in range(2))
    step("running TensorFlow")
    with api.disabled():
        plain()
    step("compiling")
    with switched_on():
        cold, start = counters.stats(), time.perf_counter()
        api.warm_up(bridged)
        warm_up, warm = time.perf_counter() - start, counters.stats()
        step("timing")
        calls = {"tensorflow": _under(None, plain), "tfbridge": _under(plugin.in_force(), bridged)}
        seconds = interleave(calls, rounds)
        end = counters.stats()
    plain_ms, bridged_ms = (statistics.median(times) * 1e3 for times in seconds.values())
    return Timing(
        speedup=plain_ms / bridged_ms,
        tensorflow_ms=plain_ms,
        bridged_ms=bridged_ms,
        warm_up_ms=warm_up * 1e3,
        rounds=rounds,
        backend=api.get_backend(),
        nodes_seen=warm.nodes_seen - cold.nodes_seen,
        nodes_offloaded=warm.nodes_offloaded - cold.nodes_offloaded,
        backend_runs=end.backend_runs - warm.backend_runs,
        tensorflow_runs=end.tensorflow_runs - warm.tensorflow_runs,
    )


def _under(settings: Settings | None, call: Callable[[], object]) -> Callable[[], object]:
    """`call`, with the bridge off for None. The switch falls in a round's first call, which is not timed."""

    def switched() -> object:
        if plugin.in_force() is not settings:
            plugin.switch(settings)
        return call()

    return switched


def _reading(function: Any, inputs: Any) -> Callable[[], object]:
    return lambda: [each.numpy() for each in tf.nest.flatten(function(inputs), True) if each is not None]
