"""Sizes that pass through floats are TensorFlow's, and need few compilations."""

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support import bridge

SCALINGS = {  # With the clusters that each needs: a step that rounds ends one.
    "half": (lambda n: n * 0.5, 1),
    "rounded": (lambda n: tf.round(n * 0.25), 1),
    "ceiling": (lambda n: tf.math.ceil(n / 8) * 8, 1),
    "negative": (lambda n: tf.cast(tf.cast(0.25 - n * 0.75, tf.int32), n.dtype) + 40, 1),
    "bounded": (lambda n: tf.minimum(tf.maximum(tf.floor(n * 1.5 + 0.5), 9), 30), 1),
    "squared": (lambda n: n * (n + 1) / 2, 1),
    "seven tenths": (lambda n: n * 0.7, 2),
    "root": (tf.sqrt, 2),
}


def assert_follows_sizes(fn, lengths):
    spec, inputs = tf.TensorSpec([None]), [np.ones(length, np.float32) for length in lengths]
    expected = list(map(bridge.function(fn, spec), inputs))
    with bridge.bridged():
        bridge.assert_close(list(map(bridge.function(fn, spec), inputs)), expected, rtol=0)
        bridge.assert_offloaded()
        return tfbridge.stats()


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64])
@pytest.mark.parametrize("name", SCALINGS)
def test_scaled_size(name, dtype):
    scaling, clusters = SCALINGS[name]

    def fn(x):
        size = scaling(tf.cast(tf.size(x), dtype))
        return size, tf.fill([tf.cast(size, tf.int32)], x[0])

    stats = assert_follows_sizes(fn, range(4, 44))
    assert stats.clusters == clusters and stats.compilations <= 3 * clusters


def test_size_with_more_digits_than_a_float_rounds():
    def fn(x):
        large = tf.cast(tf.size(x) + 2**24 - 6, tf.float32)
        return tf.fill([tf.cast(large, tf.int32) % 16], x[0])

    assert_follows_sizes(fn, range(2, 12))


def test_float_range():
    stats = assert_follows_sizes(lambda x: x * tf.range(tf.size(x), dtype=tf.float32), range(2, 30))
    assert (stats.clusters, stats.compilations) == (1, 2)
