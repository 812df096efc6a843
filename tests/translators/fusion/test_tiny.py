"""Loops over tensors of a few numbers, whose bodies become `Tiny` nodes, against TensorFlow."""

import random

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from support.own_ops import check_each_set

#: Each keeps the shape of a square matrix.
STEPS = [
    lambda x, y: x @ y,
    lambda x, y: tf.matmul(x, y, transpose_a=True) * 0.5,
    lambda x, y: tf.matmul(x, y, transpose_b=True) + y[0],
    lambda x, y: x[:, :1] @ y[-1:],
    lambda x, y: (tf.stack([x, y]) @ y)[1],
    lambda x, y: tf.transpose(x) - y[::-1],
    lambda x, y: x / (1 + tf.reduce_sum(tf.square(y))),
    lambda x, y: x - tf.reduce_max(y, 1, keepdims=True) + tf.reduce_min(x, 0),
    lambda x, y: x * tf.reduce_mean(y, 0),
    lambda x, y: tf.where(tf.logical_and(x > 0.1, y < 0.3), tf.sigmoid(x), -y),
    lambda x, y: tf.stack(tf.unstack(x)[::-1], 1) + tf.tile(y[:1], [y.shape[0], 1]),
    lambda x, y: tf.gather(x, np.roll(range(x.shape[1]), 1), axis=1) * y,
    lambda x, y: tf.roll(x, 1, 0) * tf.cast(y > 0.2, y.dtype),
    lambda x, y: tf.sin(x) + y,  # It has no step.
    lambda x, y: tf.cast(tf.cast(x, tf.float64) * 0.3 + 0.1, x.dtype) - y,
    lambda x, y: tf.maximum(x, y) * tf.exp(-tf.abs(y)),
]


def numbers(*shape, dtype=np.float64):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)


def check(fn, *calls):
    return check_each_set(fn, calls, 1e-4 if calls[0][0].itemsize == 4 else 1e-11)


@settings(max_examples=2 * settings().max_examples)
@given(st.integers(0, 2**32))
def test_random_bodies(seed):
    rng = random.Random(seed)
    size, dtype = rng.randint(2, 4), rng.choice([np.float32, np.float64])
    plan = [(rng.choice(STEPS), rng.randrange(at + 3)) for at in range(8)]

    def body(state, item):
        values = [item, tf.constant(numbers(size, size, dtype=dtype)), state]
        values.append(tf.transpose(state @ item) * 0.3 @ values[1])
        for step, other in plan:
            values.append(step(values[-1], values[other]))
        return tf.tanh(values[-1] * 0.2 + values[3] * 0.2)

    assert check(lambda items: tf.scan(body, items, items[0]), [numbers(3, size, size, dtype=dtype)])["Tiny"]


def kalman(series):
    motion, sensor = 0.9 * np.linalg.qr(numbers(4, 4))[0], numbers(1, 4)

    def update(belief, seen):
        mean, spread = motion @ belief[0], motion @ belief[1] @ motion.T + 0.1 * np.eye(4)
        gain = spread @ sensor.T / (sensor @ spread @ sensor.T + 0.5)
        return mean + gain * (seen - sensor @ mean), spread - gain @ sensor @ spread

    return tf.scan(update, series, (numbers(4, 1), np.eye(4)))


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_kalman_filter_is_one_node_and_passes_odd_values_on(odd):
    later = numbers(20)
    later[7] = odd
    ops = check(kalman, [numbers(20)], [later])
    assert ops["Tiny"] == 1 and not {"MatMul", "Chain"} & set(ops)


def test_a_condition_leaves_as_a_boolean():
    def halved(x):
        return tf.while_loop(lambda x: tf.reduce_sum(x @ x) > 0.01, lambda x: [tf.transpose(x @ x) / 4], [x])

    assert check(halved, [np.abs(numbers(3, 3))], [np.zeros((3, 3))])["Tiny"]


def test_larger_tensors_keep_orts_products():
    ops = check(lambda xs: tf.scan(lambda s, x: tf.tanh(s @ x @ x) * 0.5, xs), [numbers(4, 7, 7)])
    assert ops["MatMul"] and not ops["Tiny"]
