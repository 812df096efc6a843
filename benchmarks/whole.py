"""Times whole programs from the start of Python to its exit: plain, under the bridge, and under the bridge again."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

HEADER = ["Program", "TensorFlow, s", "First run", "Second run", "Peak memory"]


class _Run(NamedTuple):
    seconds: float
    kilobytes: int
    answer: float


def measure(name: str, rounds: int) -> list[object]:
    """Each round begins with an empty cache folder. The ratios are medians over the rounds."""
    runs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            runs.append([_run(name, bridged, cache) for bridged in (False, True, True)])
    assert all(math.isclose(each.answer, row[0].answer, rel_tol=1e-2) for row in runs for each in row), runs
    figures = ([p.seconds, p.seconds / a.seconds, p.seconds / b.seconds, a.kilobytes / p.kilobytes] for p, a, b in runs)
    return [name, *map(statistics.median, zip(*figures))]


def _run(name: str, bridged: bool, cache: str) -> _Run:
    command = [sys.executable, *["-m", "tfbridge", "run"] * bridged, "-m", f"{__package__}.programs", name]
    start = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | {"XDG_CACHE_HOME": cache}, stdout=subprocess.PIPE)
    assert process.stdout
    printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    assert status == 0, f"{name} failed"
    return _Run(time.perf_counter() - start, usage.ru_maxrss, float(printed))
