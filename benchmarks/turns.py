"""Times contestants in turns. Those without the bridge live in a process that never imports it."""

import gc
import importlib
import multiprocessing
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from .contestants import BRIDGED, BRIDGED_SETTINGS, PLAIN, Call, use_jax

BASELINE = "tensorflow"

_TURN, _SETTLING = 0.2, 2.0  # Seconds.
_PAUSE = 0.03  # Lets the previous contestant's threads stop spinning.

_calls: dict[str, Call] = {}  # In a contestants' process.


@dataclass
class Result:
    milliseconds: float  # Of the baseline.
    speedups: dict[str, float | str]  # Or why a contestant is missing.
    errors: dict[str, float]  # Of each one's third call, relative to the largest value.


def compare(part: str, names: Sequence[str], contestants: Sequence[str], rounds: int) -> Iterator[tuple[str, Result]]:
    """`part` is a module of this package, whose `WORKLOADS` has the `names`."""
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn) as plain,
        ProcessPoolExecutor(1, spawn) as bridged,
        ProcessPoolExecutor(1, spawn, use_jax) as on_jax,
    ):
        homes = {each: plain if each in PLAIN else bridged for each in dict.fromkeys([BASELINE, *contestants])}
        homes |= {"jax": on_jax} if "jax" in homes else {}
        for name in names:
            for started in [home.submit(_load, part, name) for home in (plain, bridged)]:
                started.result()
            answers = {each: home.submit(_prepare, part, name, each).result() for each, home in homes.items()}
            missing = {each: answer for each, answer in answers.items() if isinstance(answer, str)}
            seconds: dict[str, list[float]] = {each: [] for each in homes if each not in missing}
            for each in seconds:
                homes[each].submit(_time, each, _TURN if each in PLAIN else _SETTLING).result()
            for number in range(rounds):
                for each in list(seconds)[:: 1 if number % 2 else -1]:
                    seconds[each].append(homes[each].submit(_time, each, _TURN).result())
            ratios = {each: statistics.median(np.divide(seconds[BASELINE], times)) for each, times in seconds.items()}
            errors = {each: _error(answers[each], answers[BASELINE]) for each in seconds}
            yield name, Result(statistics.median(seconds[BASELINE]) * 1e3, {**ratios, **missing}, errors)


def _load(part: str, name: str) -> None:
    _calls.clear()
    gc.collect()
    workload = _workload(part, name)
    getattr(workload, "load", int)()  # What all contestants share, such as a model.


def _workload(part: str, name: str) -> Any:
    return importlib.import_module(f"{__package__}.{part}").WORKLOADS[name]


def _prepare(part: str, name: str, contestant: str) -> Any:
    try:
        prepare = PLAIN.get(contestant) or BRIDGED.get(contestant) or BRIDGED["tfbridge"]
        settings = {} if contestant in PLAIN else BRIDGED_SETTINGS.get(contestant, {"backend": contestant})
        _calls[contestant], answer = prepare(_workload(part, name), **settings)
    except Exception as error:
        if contestant in (BASELINE, "tfbridge"):
            raise
        return "not installed" if isinstance(error, ImportError) else "fails"
    return np.asarray(answer)


def _time(contestant: str, seconds: float) -> float:
    time.sleep(_PAUSE)
    call, count, start = _calls[contestant], 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        call()
        count += 1
    return elapsed / count


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    if expected.dtype.kind != "f":
        return float(np.mean(actual != expected))
    return float(np.abs(actual - expected).max() / np.abs(expected).max())
