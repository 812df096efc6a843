"""Programs on which offloading has little to gain. Each function returns a new call of its program."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .contestants import Call, caller
from .models import noise


def _call(body: Callable[..., Any], *inputs: np.ndarray) -> Call:
    return caller(body, False, *inputs)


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


def dataset_map() -> Call:
    weights = tf.Variable(noise(64, 64))
    data = tf.data.Dataset.from_tensors(noise(16, 64)).repeat(500).map(lambda x: tf.tanh(x @ weights) @ weights)
    return lambda: data.reduce(0.0, lambda total, x: total + x[0, 0]).numpy()


def v1_session() -> Call:
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [256, 256])
        y = (x @ x) @ x
    session, feeds = tf.compat.v1.Session(graph=graph), {x: noise(256, 256)}
    return lambda: session.run(y, feeds)


def new_shape_every_call() -> Call:
    weights = tf.Variable(noise(64, 64))
    function = tf.function(lambda x: tf.nn.softmax(tf.tanh(x @ weights) * 2), [tf.TensorSpec([None, 64])])
    rows, counts = tf.constant(noise(1100, 64)), itertools.count()
    return lambda: function(rows[: 100 + next(counts) * 389 % 997]).numpy()


WORKLOADS = {
    program.__name__.replace("_", "-"): lambda xla, program=program: program()
    for program in (
        tiny_add,
        large_matmuls,
        elementwise_chain,
        chopped_by_random_ops,
        sparse_embedding,
        dataset_map,
        v1_session,
        new_shape_every_call,
    )
}
