"""Normalisations, activations and attention use ORT's kernels where those give the same answers."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from support.bridge import arrays, compare
from support.cases import assert_same, floats
from support.own_ops import ops_written
from support.structure import dense, ops
from tfbridge.translators import Target

TOKENS, GAMMA, BETA = floats(2, 5, 8), floats(8, seed=1), floats(8, seed=2)


def moments_norm(x, axes=(-1,)):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, axes, keepdims=True), BETA, GAMMA, 1e-5)


def textbook_norm(x, exponent=2):
    centered = x - tf.reduce_mean(x, -1, keepdims=True)
    return centered / tf.sqrt(tf.reduce_mean(centered**exponent, -1, keepdims=True) + 1e-5) * GAMMA + BETA


def norm_by_batch_norm(x):
    rows = tf.shape(x)[0] * tf.shape(x)[1]
    image = tf.reshape(x, [1, rows, 8, 1])
    y = tf.compat.v1.nn.fused_batch_norm(image, tf.ones([rows]), tf.zeros([rows]), data_format="NCHW")[0]
    return tf.reshape(y, tf.shape(x)) * GAMMA + BETA


def rms_norm(x):
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-6) * GAMMA


def keras_norm(x):
    return keras.ops.layer_normalization(x, GAMMA, BETA)


@pytest.mark.parametrize("changing", [(), (0, 1)], ids=["fixed", "changing"])
@pytest.mark.parametrize("norm", [moments_norm, textbook_norm, norm_by_batch_norm, keras_norm, rms_norm])
def test_normalizations_are_fused(norm, changing):
    found = ops(lambda x: norm(norm(x)), TOKENS, changing=changing)
    assert found["SimplifiedLayerNormalization" if norm is rms_norm else "LayerNormalization"] == 2
    assert not found["Sqrt"]


def test_a_large_mean_costs_no_accuracy():
    x = np.round(TOKENS * 8) + 4096  # Its means are exact.
    assert ops(textbook_norm, x)["LayerNormalization"] == 1


def norm_and_variance(x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-3), variance


def uncentered(x):
    return x * tf.math.rsqrt(tf.nn.moments(x, [-1], keepdims=True)[1] + 1e-3)


def mean_of_other_axis(x):
    mean, variance = tf.nn.moments(x[0, :, :5], [-1])
    return (x[0, :, :5] - mean) * tf.math.rsqrt(variance + 1e-3)


@pytest.mark.parametrize(
    "fn",
    [lambda x: moments_norm(x, [1]), lambda x: textbook_norm(x, 4), norm_and_variance, uncentered, mean_of_other_axis],
)
def test_other_arithmetic_is_no_layer_norm(fn):
    assert not ops(fn, TOKENS)["LayerNormalization"]


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + tf.tanh(math.sqrt(2 / math.pi) * (x + cubic * x * x * x)))


ACTIVATIONS = [
    (tf.nn.gelu, "Gelu"),
    (lambda x: tf.nn.gelu(x, approximate=True), "Gelu"),
    (lambda x: x * (0.5 + 0.5 * tf.math.erf(x / math.sqrt(2))), "Gelu"),
    (lambda x: x * (1 + tf.math.erf(x * math.sqrt(0.5))) / 2, "Gelu"),
    (tanh_gelu, "Gelu"),
    (keras.activations.hard_silu, "HardSigmoid"),
    (keras.activations.hard_sigmoid, "HardSigmoid"),
]


@pytest.mark.parametrize(("activation", "op"), ACTIVATIONS)
def test_activations_between_layers_use_kernels(activation, op):
    found = ops(lambda x: dense(activation(x @ floats(8, 16)), 4), TOKENS)
    if activation is tf.nn.gelu:  # It has a tail, so the kernel is ours, which the standard model does not show.
        with ops_written() as found:
            compare(lambda x: dense(activation(x @ floats(8, 16)), 4), TOKENS)
    assert found[op] == 1 and not {"Clip", "Erf", "Exp", "Tanh"} & set(found)


@pytest.mark.parametrize("fn", [lambda x: tanh_gelu(x, 0.05), lambda x: x * (1 + tf.math.erf(x))])
def test_other_constants_make_no_gelu(fn):
    assert not ops(lambda x: dense(fn(x), 4), TOKENS)["Gelu"]


@pytest.mark.parametrize(
    "fn",
    [
        tf.sigmoid,
        lambda x: tf.transpose(tf.nn.silu(x)) * 3,
        lambda x: tf.math.log(tf.sigmoid(x)) @ np.abs(floats(4, 2)),
        lambda x: (1 / tf.sigmoid(x)) @ np.abs(floats(4, 2)),
        lambda x: tf.math.log(tf.sigmoid(x) @ np.abs(floats(4, 2))),
    ],
)
def test_tails_that_can_be_seen_stay_accurate(fn):
    def check(actual, expected):
        assert_same(arrays(actual), arrays(expected))

    assert not ops(fn, floats(3, 4, low=-40, high=-20), check=check)["Sigmoid"]


def attention(x, scale=0.5):
    q, k, v = (tf.transpose(tf.stack(tf.split(dense(x, 8, seed), 2, -1), 2), [0, 2, 1, 3]) for seed in range(3))
    scores = tf.matmul(q, k, transpose_b=True) * scale
    shares = tf.nn.softmax(scores)
    return tf.transpose(shares @ v, [0, 2, 1, 3]), shares


@pytest.mark.parametrize("changing", [(), (0, 1)], ids=["fixed", "changing"])
def test_attention_is_fused(changing):
    layer = keras.layers.MultiHeadAttention(2, 4, bias_initializer="random_normal")
    layer.build(TOKENS.shape, TOKENS.shape)
    for fn in (lambda x: layer(x, x[:, 1:]), lambda x: attention(x)[0]):
        found = ops(fn, TOKENS, changing=changing)
        assert found["MultiHeadAttention"] + found["Attention"] == 1 and not found["Transpose"]


def test_visible_shares_keep_their_softmax():
    found = ops(attention, TOKENS)
    assert (found["Softmax"], found["FusedMatMul"], found["Mul"]) == (1, 1, 0)


def test_a_target_without_the_extra_ops_gets_standard_ones(monkeypatch):
    runs = Target.runs
    monkeypatch.setattr(Target, "runs", lambda self, node: not node.domain and runs(self, node))
    found = ops(lambda x: attention(rms_norm(keras_norm(x)))[0], TOKENS)
    assert found["LayerNormalization"] == found["Softmax"] == 1
    assert not {"MultiHeadAttention", "FusedMatMul", "SimplifiedLayerNormalization"} & set(found)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: (x[0] / 0.0) @ tf.transpose(x[1]),
        lambda x: tf.clip_by_value(tf.nn.relu(tf.cast(x, tf.float64)), 0.1, 0.7),
    ],
)
def test_the_optimizers_of_onnx_runtime_change_no_answer(fn):
    assert ops(fn, TOKENS)
