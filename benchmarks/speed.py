"""One model, run by each contestant."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

import tfbridge
from tfbridge.diagnostics import rounds

from .contestants import CONTESTANTS, bridge, inference
from .models import RELATIVES, SUITE, noise


def measure(name: str, contestants: Sequence[str], backend: str | None) -> dict[str, Any]:
    model, x = {**SUITE, **RELATIVES}[name]()
    calls, failures, clusters = {}, {}, 0
    for contestant in dict.fromkeys(["tensorflow", *contestants]):
        tfbridge.reset_stats()
        try:
            calls[contestant] = CONTESTANTS[contestant](model, x)
            calls[contestant]()
        except Exception as error:
            if contestant in ("tensorflow", "tfbridge"):
                raise
            calls.pop(contestant, None)
            failures[contestant] = "not installed" if isinstance(error, ImportError) else "fails"
        clusters = tfbridge.stats().clusters if contestant == "tfbridge" else clusters
    if backend:
        calls[backend] = bridge(model, x, backend, policy="always")
    expected = calls["tensorflow"]()
    errors = {each: float(np.abs(call() - expected).max() / np.abs(expected).max()) for each, call in calls.items()}

    square = tf.constant(noise(1024, 1024))
    seconds = rounds.interleave({**calls, "matmul": lambda: (square @ square).numpy()})
    median = {each: statistics.median(times) for each, times in seconds.items()}
    del seconds["matmul"]
    return {
        "speedup": {**rounds.speedups(seconds), **failures},
        "error": errors,
        "clusters": clusters,
        "tensorflow_ms": median["tensorflow"] * 1e3,
        "gflops": _operations(model, x) / median.get("tfbridge", np.inf) / 1e9,
        "matmul_gflops": 2 * 1024**3 / median["matmul"] / 1e9,
    }


def _operations(model: Any, x: np.ndarray) -> int:
    """Floating-point operations in one call, by TensorFlow's profiler. It does not see inside loops."""
    options = {**tf.compat.v1.profiler.ProfileOptionBuilder.float_operation(), "output": "none"}
    graph = inference(model).get_concrete_function(x).graph
    return int(tf.compat.v1.profiler.profile(graph, options=options).total_float_ops)
