"""Programs on which offloading has little to gain. Each function returns a new call of its program."""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfbridge
from tfbridge.diagnostics import rounds

from .models import noise

Call = Callable[[], object]


def _call(body: Callable[..., Any], *inputs: np.ndarray) -> Call:
    function, tensors = tf.function(body), [tf.constant(each) for each in inputs]
    return lambda: function(*tensors).numpy()


def tiny_add() -> Call:
    return _call(lambda x, y: x + y, noise(4), noise(4))


def large_matmuls() -> Call:
    return _call(lambda x, y: (x @ y) @ (y @ x), noise(768, 768), noise(768, 768) / 30)


def elementwise_chain() -> Call:
    def chain(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        for _ in range(4):
            x = tf.tanh(x * y + 0.5) - tf.abs(x) * 0.25
        return x

    return _call(chain, noise(2048, 1024), noise(2048, 1024))


def chopped_by_random_ops() -> Call:
    def chopped(x: tf.Tensor) -> tf.Tensor:
        for _ in range(30):
            x = tf.random.shuffle(tf.tanh(x * 1.1 + 0.1) + tf.random.normal(x.shape))
        return x

    return _call(chopped, noise(64, 64))


def sparse_embedding() -> Call:
    table, dense = tf.Variable(noise(200_000, 64)), tf.Variable(noise(64, 16))
    ids = np.random.default_rng(0).integers(200_000, size=(256, 20))
    return _call(lambda ids: tf.nn.relu(tf.reduce_mean(tf.nn.embedding_lookup(table, ids), 1) @ dense), ids)


def cnn_training_step() -> Call:
    keras.utils.set_random_seed(0)
    layers = keras.layers
    blocks = [each for n in (16, 32) for each in (layers.Conv2D(n, 3, activation="relu"), layers.MaxPooling2D())]
    model = keras.Sequential([keras.Input((28, 28, 1)), *blocks, layers.Flatten(), layers.Dense(10)])
    optimizer = keras.optimizers.Adam()

    def step(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(images, training=True)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return _call(step, noise(32, 28, 28, 1), np.arange(32) % 10)


def new_shape_every_call() -> Call:
    weights = tf.Variable(noise(64, 64))
    function = tf.function(lambda x: tf.nn.softmax(tf.tanh(x @ weights) * 2), [tf.TensorSpec([None, 64])])
    rows, counts = tf.constant(noise(1100, 64)), itertools.count()
    return lambda: function(rows[: 100 + next(counts) * 389 % 997]).numpy()


PROGRAMS = {
    program.__name__.replace("_", "-"): program
    for program in (
        tiny_add,
        large_matmuls,
        elementwise_chain,
        chopped_by_random_ops,
        sparse_embedding,
        cnn_training_step,
        new_shape_every_call,
    )
}


def measure(name: str) -> dict[str, Any]:
    """Default settings and no `warm_up`: the bridge settles by itself, over three seconds of calls."""
    plain = PROGRAMS[name]()
    plain()
    tfbridge.enable()
    bridged = PROGRAMS[name]()
    bridged()
    start = time.perf_counter()
    while time.perf_counter() - start < 3:
        bridged()
    tfbridge.reset_stats()
    seconds = rounds.interleave({"tensorflow": plain, "tfbridge": bridged}, rounds=2 * rounds.ROUNDS - 1)
    stats = tfbridge.stats()
    return {
        "speedup": rounds.speedups(seconds)["tfbridge"],
        "tensorflow_ms": statistics.median(seconds["tensorflow"]) * 1e3,
        "share_in_backend": stats.backend_runs / max(stats.backend_runs + stats.tensorflow_runs, 1),
    }


def kernel_overhead(length: int = 200) -> dict[str, float]:
    """Microseconds that a warm kernel adds to ORT's own time, in a chain of small clusters between TensorFlow ops."""

    def chain(steps: Callable[[tf.Tensor], tf.Tensor]) -> Call:
        def body(x: tf.Tensor) -> tf.Tensor:
            for _ in range(length):
                x = tf.debugging.check_numerics(steps(x), "")
            return x

        return _call(body, noise(4))

    empty = chain(lambda x: x)
    empty()
    tfbridge.enable(policy="always")
    clusters = chain(lambda x: tf.sin(x) + 1)
    clusters()
    assert tfbridge.stats().backend_runs == length
    seconds = rounds.interleave({"empty": empty, "clusters": clusters})
    whole = statistics.median(c - e for c, e in zip(seconds["clusters"], seconds["empty"])) / length
    return {"cluster_us": whole * 1e6}
