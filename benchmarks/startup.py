"""The first call, and peak memory. Each figure needs a process of its own."""

import resource
import time

import tensorflow as tf

import tfbridge

from . import training
from .models import WORKLOADS


def measure(name: str, bridged: bool) -> dict[str, float]:
    function, x = WORKLOADS[name].traced()
    tensor = tf.constant(x)
    start = time.perf_counter()
    if bridged:
        tfbridge.enable()
    function(tensor).numpy()
    first = time.perf_counter() - start
    tfbridge.warm_up(function, tensor)
    settled = time.perf_counter() - start
    for _ in range(10):
        function(tensor)
    return {
        "first_call_s": first,
        "settled_s": settled,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def compile_ms(name: str, cache_dir: str) -> int:
    function, x = WORKLOADS[name].traced()
    tfbridge.enable(cache_dir=cache_dir, policy="always")
    function(x)
    return tfbridge.stats().compile_ms


def first_epoch_seconds(name: str, bridged: bool) -> float:
    if bridged:
        tfbridge.enable()
    epoch = training.WORKLOADS[name](False)
    start = time.perf_counter()
    epoch()
    return time.perf_counter() - start
