import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from tfbridge import logs
from tfbridge.diagnostics.differences import Tolerance
from tfbridge.translators import TRANSLATORS


@pytest.fixture
def wrong_cosine(monkeypatch):
    wrong = dataclasses.replace(TRANSLATORS["Cos"], function=lambda b, x: x + 0.25)
    monkeypatch.setitem(TRANSLATORS, "Cos", wrong)


def test_a_model_agrees(model, x):
    result = tfbridge.verify(model, x)
    assert result.ok and result.first_difference is None and result.nodes_offloaded == result.nodes_seen > 0
    assert [(each.name, each.size) for each in result.outputs] == [("output", 6)]
    assert result.outputs[0].max_abs_error < 1e-6 and str(result).startswith("OK")


def test_the_first_wrong_node_is_named(x, wrong_cosine):
    result = tfbridge.verify(lambda x: {"good": tf.exp(x) * 2, "bad": tf.tanh(tf.cos(x * 2, name="culprit") + 1)}, x)
    assert not result and {each.name: each.ok for each in result.outputs} == {"good": True, "bad": False}
    assert (result.first_difference.name, result.first_difference.op) == ("culprit", "Cos")
    assert result.first_difference.max_abs_error == pytest.approx(np.abs(x * 2 + 0.25 - np.cos(x * 2)).max(), 1e-5)
    assert "culprit" in str(result) and json.loads(result.to_json())["ok"] is False
    assert tfbridge.verify(lambda x: tf.cos(x * 2), x, atol=10).ok
    assert tfbridge.verify(lambda x: tf.cos(tf.exp(x) * 2), x, disabled_ops="Cos").nodes_offloaded == 2


def test_a_wrong_node_inside_a_loop(x, wrong_cosine):
    def fn(x):
        return tf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, tf.cos(x * 2) + 1), (0, x))[1]

    assert tfbridge.verify(fn, x).first_difference.op == "Cos"


def test_variables_are_compared_and_left_alone(x, wrong_cosine, saved_model):
    state = tf.Variable(x, name="state")

    def step(x):
        state.assign_add(tf.cos(x * 2))

    result = tfbridge.verify(step, x)
    assert [(each.name, each.ok) for each in result.variables] == [("state", False)]
    assert result.first_difference.op == "Cos"
    assert tfbridge.verify(lambda v, x: v.assign(tf.exp(x) * v), state, x).ok
    np.testing.assert_array_equal(state, x)
    loaded = tf.saved_model.load(str(saved_model))
    assert len(tfbridge.verify(loaded.signatures["count"], x).variables) == 1 and loaded.calls.numpy() == 0


def test_random_ops_tables_and_strings(model, x):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [2.0]), 0.0)

    def fn(x, key):
        return model(x + tf.random.normal(x.shape), training=True) * table[key], tf.strings.upper(key), None

    result = tfbridge.verify(fn, x, tf.constant("a"))
    assert result.ok and result.nodes_offloaded and len(result.outputs) == 2


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float64, tf.complex64, tf.int64])
def test_dtypes_and_scalars(x, dtype):
    result = tfbridge.verify(lambda x, y: (x * y + x, y * y + y), tf.cast(x * 3, dtype), tf.cast(3, dtype))
    assert result.ok and result.nodes_offloaded == result.nodes_seen


def test_it_says_when_the_backend_did_nothing(x, monkeypatch):
    monkeypatch.setattr(logs, "_warned", set())
    with pytest.warns(tfbridge.BridgeWarning, match="checked nothing"):
        result = tfbridge.verify(tf.exp, x, disabled_ops="Exp")
    assert result.nodes_offloaded == 0 and "Nothing was offloaded" in str(result)
    with pytest.warns(tfbridge.BridgeWarning, match="checked nothing"):
        result = tfbridge.verify(lambda x: tf.math.lgamma(x - 9), x)  # Negative values fail its guard.
    assert "need TensorFlow's kernels" in result.declined[0].reason


def test_bad_input(x):
    with pytest.raises(ValueError, match="rtol is -1"):
        tfbridge.verify(tf.exp, x, rtol=-1)
    with pytest.raises(TypeError, match="needs values"):
        tfbridge.verify(tf.exp, tf.TensorSpec([2]))
    with pytest.raises(tf.errors.InvalidArgumentError):
        tfbridge.verify(lambda x, at: tf.gather(x * 2, at), x, np.array([9]))


@pytest.mark.parametrize(
    ("actual", "expected", "mismatched", "error"),
    [
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], 0, 0),
        ([np.nan, 1.0], [1.0, 1.0], 1, np.inf),
        ([np.inf, 2.0], [np.inf, 1.0], 1, 1),
        ([1000.5, 0.5], [1000.0, 0.0], 0, 0.5),
        ([100001], [100000], 1, 1),
        ([1.0], [1.0, 1.0], 2, np.inf),
    ],
)
def test_error_figures(actual, expected, mismatched, error):
    found = Tolerance(1e-3, None).compare("x", None, np.array(actual), np.array(expected))
    assert (found.ok, found.mismatched, found.max_abs_error) == (not mismatched, mismatched, error)
