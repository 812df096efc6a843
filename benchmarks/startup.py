"""The first call, and peak memory. Each figure needs a process of its own."""

import resource
import time

import tensorflow as tf

import tfbridge

from .contestants import inference
from .models import SUITE


def measure(name: str, bridged: bool) -> dict[str, float]:
    model, x = SUITE[name]()
    function, tensor = inference(model), tf.constant(x)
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
