"""Graphs whose size or form once kept them from ORT, or made it answer differently."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, cluster_reasons, compare, declined, function
from support.cases import floats
from tfbridge.translators import TRANSLATORS
from tfbridge.translators.graphdef import nodes
from tfbridge.translators.sizes.symbolic import Scope


def test_a_constant_that_lists_more_values_than_it_holds():
    def gradient(x):
        return tf.gradients(tf.sin(tf.reduce_mean(x, [])), x)

    with bridged():
        assert_close(function(gradient, tf.TensorSpec([None, None]))(floats(2, 3)), np.cos(floats(2, 3)))
        assert_offloaded()


def test_a_constant_that_cannot_be_read_costs_only_its_reader(monkeypatch):
    read = nodes.constant_value
    monkeypatch.setattr(nodes, "constant_value", lambda node: read(node) if read(node).any() else 1 / 0)
    with bridged(policy="always"), pytest.warns(tfbridge.BridgeWarning, match="ZeroDivisionError"):
        result = function(lambda x: tf.cos(tf.cumsum(tf.sin(x), 0)))(floats(4))
        assert [op for _, op, _ in declined()] == ["Cumsum"] and tfbridge.stats().backend_runs == 2
    assert_close(result, np.cos(np.cumsum(np.sin(floats(4)))))


def test_a_translator_that_fails_on_sizes_costs_only_its_node(monkeypatch):
    def maximum(b, x, y):
        return {}["injected"] if b.folding else b.Max(x, y)

    monkeypatch.setitem(TRANSLATORS, "Maximum", dataclasses.replace(TRANSLATORS["Maximum"], function=maximum))
    f = function(lambda x: tf.sin(x)[: tf.maximum(tf.size(x) - 1, 2)], tf.TensorSpec([None]))
    with bridged(policy="always"), pytest.warns(tfbridge.BridgeWarning, match="Maximum"):
        assert_close(f(floats(5)), np.sin(floats(5))[:4])
        assert_offloaded()


@pytest.mark.parametrize(("first", "second"), [(-1, -2), (4, 2**63), (0, 2**61 - 1)])
def test_sizes_as_keys_record_no_condition(first, second):
    size = (scope := Scope()).atom("size", 0, 0, 9, 1)
    assert len({size + first, size + second, size * first + 1, size * second + 1, size + first}) == 4
    assert not scope.conditions


def test_a_dilated_convolution_with_a_changing_length():
    def convolve(x):
        return tf.nn.convolution(x, floats(3, 8, 4), dilations=2)

    inputs = [floats(1, length, 8) for length in (100, 120, 131)]
    expected, f = list(map(convolve, inputs)), function(convolve, tf.TensorSpec([None, None, 8]))
    with bridged():
        assert_close(list(map(f, inputs)), expected)
        assert_offloaded()


@pytest.mark.parametrize("split", [lambda x: tf.split(x, 130), lambda x: tf.split(x, [1, 3] * 65), tf.unstack])
def test_many_parts(split):
    compare(lambda x: split(x * 2 + 1), floats(260, 2))


def test_sums_beside_large_weights_stay_in_their_cluster():
    def f(x, large):
        for _ in range(2):
            x = tf.add_n([tf.tanh(x), tf.sin(x), x * x])
        return x @ large

    report = tfbridge.explain(f, tf.TensorSpec([1, 768]), tf.TensorSpec([768, 80_000]))
    assert len(report.clusters) == 1 and not report.declined


@pytest.mark.parametrize("update", ["AssignAdd", "AssignSub"])
def test_a_temporary_variable_becomes_a_sum_only_if_it_is_one(update):
    def total(x):
        first = tf.raw_ops.Assign(ref=tf.raw_ops.TemporaryVariable(shape=[4], dtype=x.dtype, var_name="v"), value=x)
        steps = [getattr(tf.raw_ops, update)(ref=first, value=y, use_locking=True) for y in (tf.sin(x), tf.cos(x))]
        with tf.control_dependencies(steps):
            return tf.raw_ops.DestroyTemporaryVariable(ref=first, var_name="v")

    x, sign = floats(4), 1 if update == "AssignAdd" else -1
    with bridged(), tf.Graph().as_default(), tf.compat.v1.Session() as session:
        fed = tf.compat.v1.placeholder(tf.float32, [4])
        assert_close(session.run(total(fed + 0.5) * 2, {fed: x - 0.5}), 2 * (x + sign * (np.sin(x) + np.cos(x))))
        assert bool(declined()) == (update == "AssignSub") and tfbridge.stats().backend_runs


def test_a_selected_complex_zero_keeps_its_sign():
    def select(keep, x, y):
        return tf.where(keep, x, y), tf.where(~keep, x, y)

    x, y = (np.float32(parts).view(np.complex64) for parts in ([-2, -0.0, -0.0, 0.0], [-0.0, -0.0, 0.0, -0.0]))
    expected = select(keep := np.array([True, False]), x, y)
    with bridged():
        assert np.array(function(select)(keep, x, y)).tobytes() == np.array(expected).tobytes()
        assert_offloaded()


def test_an_impossible_size_never_reaches_ort():
    f = function(lambda x, size: tf.image.resize(x + 1, size))
    with bridged():
        for side in (5, 7, 9):  # The size is symbolic by now.
            f(floats(64, 1, 1, 2), np.int32([side, side]))
        assert_offloaded()
        with pytest.raises(tf.errors.ResourceExhaustedError):
            f(floats(64, 1, 1, 2), np.int32([3_000_001, 3_000_001]))
        assert "does not fit in memory" in cluster_reasons()[0]


@pytest.mark.parametrize("pick", [keras.ops.argmax, keras.ops.argmin])
def test_keras_argmax_needs_no_bitcast(pick):
    x = np.float32([[-0.0, 0.0, -1], [0.0, -0.0, 1], [-1e-40, 0.0, -np.inf], [1, 3, 2]])
    assert compare(lambda x: pick(x, axis=-1), x).clusters == 1


def test_a_sign_bit_by_itself_stays_in_tensorflow():
    compare(
        lambda x: keras.ops.signbit(x) & tf.equal(x, 1.0) | keras.ops.signbit(-x), np.float32([-np.nan, 1]), share=0.5
    )
