"""Long checks of memory and scale, each against its limit: `python -m benchmarks.soak`."""

import gc
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

import tfbridge

from .__main__ import isolated, table
from .large_graphs import GRAPHS
from .models import noise
from .resources import resident_mb


def growth_mb(work: Callable[[int], object], warm: int, count: int, policy: str) -> float:
    tfbridge.enable(policy=policy, remember=False)
    for number in range(warm):
        tfbridge.warm_up(work, number) if number < 20 else work(number)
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


def kept_results() -> float:
    """Each call has 64 MB of temporaries, which its result must not pin."""
    x, kept = tf.constant(noise(4096)), []

    def call_and_keep(number: int) -> None:
        kept.append(tf.function(lambda x: tf.reduce_sum(tf.abs(x[:, None] - x), 0))(x))

    return growth_mb(call_and_keep, 1, 6, "always")


def first_call(shape: str, nodes: int, policy: str | None) -> tuple[float, int]:
    """Seconds, tracing included, and the milliseconds that the bridge spent."""
    body = GRAPHS[shape](nodes)
    if policy:
        tfbridge.enable(policy=policy)
    tf.function(lambda x: tf.sin(x) * 2 + x)(tf.ones(8))
    tfbridge.reset_stats()
    start = time.perf_counter()
    tf.function(body, autograph=False)(tf.ones(8)).numpy()
    stats = tfbridge.stats()
    assert policy != "always" or stats.backend_runs > 0 == stats.tensorflow_runs
    return time.perf_counter() - start, stats.rewrite_ms + stats.compile_ms


def large_weights(depth: int, width: int) -> float:
    """The relative error of a model of square layers."""
    layers = [tf.Variable(tf.random.normal([width, width], stddev=width**-0.5)) for _ in range(depth)]

    def model(x: tf.Tensor) -> tf.Tensor:
        for weights in layers:
            x = tf.tanh(x @ weights)
        return x

    x = tf.constant(noise(2, width))
    tfbridge.enable(policy="strict")
    actual, expected = tf.function(model)(x).numpy(), model(x).numpy()
    assert tfbridge.stats().backend_runs == 1
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def checks() -> Iterator[tuple[str, float, float]]:
    """The name, figure and limit of each."""
    for policy in ("auto", "always"):
        yield f"200,000 calls under {policy}: growth in MB", isolated(many_calls, policy), 20
        yield f"150 models of 4 MB under {policy}: growth in MB", isolated(many_models, policy), 150
    yield "Six kept results: growth in MB", isolated(kept_results), 64
    for shape in GRAPHS:
        small = statistics.median(isolated(first_call, shape, 2_000, "always")[1] for _ in range(3))
        plain, auto, always = (isolated(first_call, shape, 20_000, policy) for policy in (None, "auto", "always"))
        yield f"{shape}, 2,000 to 20,000 nodes: growth of rewrite_ms + compile_ms", always[1] / small, 15
        yield f"{shape}, 20,000 nodes: first call over TensorFlow's, under auto", auto[0] / plain[0], 2
        yield f"{shape}, 20,000 nodes: first call over TensorFlow's, under always", always[0] / plain[0], 2
    yield "Ten weights of 2.7 GB in all: relative error", isolated(large_weights, 10, 8192), 1e-4
    yield "One weight of 2.3 GB: relative error", isolated(large_weights, 1, 24_000), 1e-4


if __name__ == "__main__":
    rows = []
    for row in checks():
        rows.append(row)
        print("{}: {:.3g}".format(*row), file=sys.stderr)
    table(["Check", "Measured", "Limit"], rows)
    sys.exit(any(not measured <= limit for _, measured, limit in rows))
