"""Long checks of memory and scale, each against its limit: `python -m benchmarks.soak`."""

import gc
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from tqdm import tqdm

import tfbridge

from .__main__ import isolated, table
from .models import noise


def resident_mb() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


def growth_mb(work: Callable[[int], object], warm: int, count: int, policy: str) -> float:
    tfbridge.enable(policy=policy)
    for number in range(warm):
        work(number)
    before = resident_mb()
    for number in range(count):
        work(number)
    assert tfbridge.stats().compilations > 0
    return resident_mb() - before


def many_calls(policy: str) -> float:
    weights, rows = tf.Variable(noise(64, 64)), [tf.constant(noise(size, 64)) for size in range(1, 20)]
    function = tf.function(lambda x: tf.nn.softmax(tf.tanh(x @ weights) + 1), [tf.TensorSpec([None, 64])])
    return growth_mb(lambda number: function(rows[number % 19]).numpy(), 5000, 200_000, policy)


def many_models(policy: str) -> float:
    def use_and_drop(number: int) -> None:
        weights = tf.Variable(noise(1024, 1024) + number)
        tfbridge.warm_up(tf.function(lambda x: tf.tanh(x @ weights) + 1), tf.ones([8, 1024]))
        gc.collect()

    return growth_mb(use_and_drop, 3, 150, policy)


def first_call(nodes: int, policy: str | None) -> tuple[float, int]:
    """Seconds, tracing included, and the milliseconds that the bridge spent."""

    def deep(x: tf.Tensor) -> tf.Tensor:
        for step in range(nodes // 4):
            x = tf.sin(x) * (1 + step * 1e-6) + x
        return x

    if policy:
        tfbridge.enable(policy=policy)
    tf.function(lambda x: tf.sin(x) * 2 + x)(tf.ones(8))
    tfbridge.reset_stats()
    start = time.perf_counter()
    tf.function(deep, autograph=False)(tf.ones(8)).numpy()
    stats = tfbridge.stats()
    assert policy != "always" or stats.backend_runs == 1
    return time.perf_counter() - start, stats.rewrite_ms + stats.compile_ms


def large_weights() -> float:
    """The relative error of a model with 2.5 GB of weights."""
    layers = [tf.Variable(tf.random.normal([8192, 8192], stddev=0.011)) for _ in range(10)]

    def model(x: tf.Tensor) -> tf.Tensor:
        for weights in layers:
            x = tf.tanh(x @ weights)
        return x

    x = tf.constant(noise(2, 8192))
    tfbridge.enable(policy="strict")
    actual, expected = tf.function(model)(x).numpy(), model(x).numpy()
    assert tfbridge.stats().backend_runs == 1
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def slower_first_call(policy: str) -> float:
    return isolated(first_call, 20_000, policy)[0] / isolated(first_call, 20_000, None)[0]


CHECKS: dict[str, tuple[Callable[[], float], float]] = {
    "200,000 calls: growth in MB": (lambda: isolated(many_calls, "auto"), 20),
    "200,000 calls, policy always": (lambda: isolated(many_calls, "always"), 20),
    "150 models of 4 MB: growth in MB": (lambda: isolated(many_models, "auto"), 150),
    "2,000 to 20,000 nodes: growth of rewrite_ms + compile_ms": (
        lambda: isolated(first_call, 20_000, "always")[1] / isolated(first_call, 2_000, "always")[1],
        15,
    ),
    "20,000 nodes: first call over TensorFlow's": (lambda: slower_first_call("auto"), 2),
    "20,000 nodes, policy always": (lambda: slower_first_call("always"), 2),
    "2.5 GB of weights: relative error": (lambda: isolated(large_weights), 1e-4),
}

if __name__ == "__main__":
    rows = []
    for name, (measure, limit) in tqdm(CHECKS.items()):
        rows.append((name, measure(), limit))
        tqdm.write(f"{name}: {rows[-1][1]:.3g}", sys.stderr)
    table(["Check", "Measured", "Limit"], rows)
    sys.exit(any(not measured <= limit for _, measured, limit in rows))
