"""Loops and branches that become one kernel, against TensorFlow."""

import random
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, function
from support.own_ops import INSTRUCTIONS, instructions, ops_written
from tfbridge.translators.kernels import language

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
    lambda x, y: tf.sin(x) + y,
    lambda x, y: tf.cast(tf.cast(x, tf.float64) * 0.3 + 0.1, x.dtype) - y,
    lambda x, y: tf.maximum(x, y) * tf.exp(-tf.abs(y)),
]


def numbers(*shape, dtype=np.float64):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)


def check(fn, *calls, under="avx2"):
    """Returns how often each op was written."""
    expected = [function(fn)(*args) for args in calls]
    with instructions(under, required=False), bridged(), ops_written() as ops:
        f = function(fn)
        for args, want in zip(calls, expected):
            assert_close(f(*args), want, 1e-4 if args[0].itemsize == 4 else 1e-11)
        assert_offloaded()
    return ops


def is_whole(ops):
    return ops["Kernel"] and not {"Loop", "If"} & set(ops)


@given(st.integers(0, 2**32))
def test_random_bodies(seed):
    rng = random.Random(seed)
    size, dtype = rng.choice([2, 3, 4, 5, 9]), rng.choice([np.float32, np.float64])
    plan = [(rng.choice(STEPS), rng.randrange(at + 3)) for at in range(8)]

    def body(state, item):
        values = [item, tf.constant(numbers(size, size, dtype=dtype)), state]
        values.append(tf.transpose(state @ item) * 0.3 @ values[1])
        for step, other in plan:
            values.append(step(values[-1], values[other]))
        return tf.tanh(values[-1] * 0.2 + values[3] * 0.2)

    items = numbers(3, size, size, dtype=dtype)
    assert is_whole(check(lambda items: tf.scan(body, items, items[0]), [items], under=rng.choice(INSTRUCTIONS)))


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
    assert ops["Kernel"] == 1 and not {"MatMul", "Loop"} & set(ops)


def test_a_condition_leaves_as_a_boolean():
    def halved(x):
        return tf.while_loop(lambda x: tf.reduce_sum(x @ x) > 0.01, lambda x: [tf.transpose(x @ x) / 4], [x])

    assert is_whole(check(halved, [np.abs(numbers(3, 3))], [np.zeros((3, 3))]))


def test_larger_tensors_keep_orts_products():
    ops = check(lambda xs: tf.scan(lambda s, x: tf.tanh(s @ x @ x) * 0.5, xs), [numbers(3, 200, 200) / 8])
    assert ops["MatMul"] and ops["Loop"] and ops["Kernel"]


@pytest.mark.parametrize(("size", "turns"), [(2, 499), (7, 500), (16, 13)])
def test_no_size_keeps_a_small_loop_from_being_one_kernel(size, turns):
    weights = np.linalg.qr(numbers(size, size))[0]
    assert is_whole(
        check(
            lambda xs: tf.scan(lambda s, x: tf.nn.softmax(weights @ s @ weights.T + x), xs),
            [numbers(turns, size, size)],
        )
    )


def test_a_loop_that_ends_on_its_data_collects_a_list():
    def steps(x):
        def body(at, x, seen):
            return at + 1, tf.cond(x % 2 == 0, lambda: x // 2, lambda: 3 * x + 1), seen.write(at, x)

        seen = tf.TensorArray(x.dtype, 0, dynamic_size=True, element_shape=[])
        return tf.while_loop(lambda at, x, seen: x > 1, body, (0, x, seen))[2].stack()

    assert is_whole(check(steps, [np.array(27)], [np.array(6)], [np.array(1)]))


def test_a_guard_in_a_kernel_sends_its_call_to_tensorflow():
    def total(xs):
        return tf.scan(lambda s, x: s + tf.math.lgamma(x), xs)

    usual, negative = numbers(9, 3) + 2, numbers(9, 3) + 2 - 5 * (np.arange(9) == 4)[:, None]
    expected = [function(total)(xs) for xs in (usual, negative, usual)]
    with bridged(), ops_written() as ops:
        f = function(total)
        for xs, want in zip((usual, negative, usual), expected):
            assert_close(f(xs), want, 1e-11)
        assert (tfbridge.stats().backend_runs, tfbridge.stats().tensorflow_runs) == (2, 1)
    assert is_whole(ops)


def scattered(x):
    row = tf.argmax(x[0])
    return tf.tensor_scatter_nd_add(tf.tensor_scatter_nd_update(x, [[row]], x[1:2]), [[tf.argmin(x[2])]], x[:1])


SMALL_OPS = {
    "positions": lambda x: x + tf.cast(tf.argmax(tf.round(x), 0) * 10 + tf.argmin(tf.round(x), 1), x.dtype),
    "scatters": scattered,
    "cross entropy": lambda x: x + tf.nn.sparse_softmax_cross_entropy_with_logits(tf.argmin(x), x),
    "running sums": lambda x: tf.cumsum(x, 0, exclusive=True) + tf.cumsum(x, 1, reverse=True),
    "triangles": lambda x: tf.linalg.band_part(x, 1, -1) + tf.linalg.band_part(x, -1, 0) * 2,
    "layer norm": lambda x: tf.nn.batch_normalization(x, *tf.nn.moments(x, [1], keepdims=True), None, None, 1e-3),
    "layer": lambda x: tf.nn.bias_add(x @ numbers(5, 5, dtype=np.float32), numbers(5, dtype=np.float32)) * 2,
    "moving slice": lambda x: x + tf.slice(tf.tile(x, [1, 2]), [0, tf.argmax(x[0], output_type=tf.int32)], [5, 5]),
}


@pytest.mark.parametrize("name", SMALL_OPS)
def test_small_ops_keep_no_loop_from_being_one_kernel(name):
    usual, odd = numbers(3, 5, 5, dtype=np.float32) * 2, numbers(3, 5, 5, dtype=np.float32)
    odd[0, 0, 0], odd[1, 0, 3], odd[2, 4, 1] = np.nan, np.inf, -np.inf
    assert is_whole(check(lambda xs: tf.map_fn(SMALL_OPS[name], xs), [usual], [odd]))


def test_a_long_body_uses_its_buffers_again():
    def step(state, x):
        for _ in range(12):
            state = tf.tanh(state @ x) + state / 2
        return state

    written = []
    with mock.patch.object(
        language, "encode", lambda kernel, encode=language.encode: written.append(kernel) or encode(kernel)
    ):
        assert is_whole(check(lambda xs: tf.scan(step, xs), [numbers(3, 8, 8) / 4]))
    assert 0 < sum(each == ("scratch", "float64", (8, 8)) for kernel in written for each in kernel.buffers) < 7
