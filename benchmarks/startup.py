"""What the bridge's work on a model costs, and how many calls repay it. Each model needs a process of its own."""

import math
import statistics
import time
import timeit

import tensorflow as tf

import tfbridge

from .models import WORKLOADS

HEADER = ["Model", "Work, s", "Of that, compiling", "Saved in each call, ms", "Calls that repay it"]


def measure(name: str) -> list[object]:
    """By a stopwatch: the work is what `warm_up` takes beyond a call, from loading the compiler to the race's end."""
    function, x = WORKLOADS[name].traced()
    tensor = tf.constant(x)

    def call_seconds() -> float:
        return statistics.median(timeit.repeat(lambda: function(tensor).numpy(), number=1, repeat=15))

    tfbridge.enable(remember=False)
    with tfbridge.untouched():
        function(tensor)
    start = time.perf_counter()
    tfbridge.warm_up(function, tensor)
    work, gains = time.perf_counter() - start, []
    for _ in range(5):
        with tfbridge.untouched():
            plain = call_seconds()
        gains.append(plain - call_seconds())
    gain = statistics.median(gains)
    return [work, tfbridge.stats().compile_ms / 1e3, gain * 1e3, math.ceil(work / gain) if gain > 0 else "never"]
