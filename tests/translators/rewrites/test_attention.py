"""Attention in the forms that transformers and Keras give it, with rows that are masked whole."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, bridged, function
from support.cases import floats
from support.structure import dense, ops

HEADS, DEPTH, TOKENS = 2, 4, 16
X, MEMORY = floats(3, TOKENS, 8), floats(3, 20, 8, seed=1)
#: A whole sequence, a padded one, and one of padding alone.
KEPT = np.float32(np.arange(TOKENS) < [[TOKENS], [9], [0]])
CHANGING = pytest.mark.parametrize("changing", [(), (0, 1)], ids=["fixed", "changing"])


def split(x):
    return tf.transpose(tf.reshape(x, [tf.shape(x)[0], -1, HEADS, DEPTH]), [0, 2, 1, 3])


def join(y):
    return dense(tf.reshape(tf.transpose(y, [0, 2, 1, 3]), [tf.shape(y)[0], -1, HEADS * DEPTH]), 8, seed=9)


def project(x, memory=None):
    memory = x if memory is None else memory
    return [split(dense(each, 8, seed)) for seed, each in enumerate([x, memory, memory])]


def attend(scores, values):
    return join(tf.nn.softmax(scores + 1e-9) @ values)


def product(q, k):
    return tf.matmul(q, k, transpose_b=True)


def causal(x):
    steps = tf.range(tf.shape(x)[1])
    return steps[:, None] >= steps


def bert(x, kept, fill=-1e9):
    q, k, v = project(x)
    return attend(product(q, k) / 2.0 + (1 - kept[:, None, None]) * fill, v)


def distilbert(x, kept):
    q, k, v = project(x)
    return attend(product(q * 0.5, k) - 1e30 * (1 - kept[:, None, None]), v)


def t5(x, kept):
    q, k, v = project(x)
    steps = tf.range(tf.shape(x)[1])
    relative = tf.gather(floats(7, HEADS), tf.clip_by_value(steps - steps[:, None], -3, 3) + 3)
    bias = tf.transpose(relative, [2, 0, 1])[None] + (1 - kept[:, None, None]) * -1e9
    return attend(tf.einsum("bnqd,bnkd->bnqk", q, k) + bias, v)


def whisper(x, mask=None, memory=None):
    """Heads are folded into the batch, and the keys have no bias."""
    memory, batch, tokens = x if memory is None else memory, tf.shape(x)[0], tf.shape(x)[1]
    projected = dense(x, 8) * 0.5, memory @ floats(8, 8, seed=1), dense(memory, 8, 2)
    q, k, v = (tf.reshape(split(each), [batch * HEADS, -1, DEPTH]) for each in projected)
    scores = product(q, k)
    if mask is not None:
        scores = tf.reshape(tf.reshape(scores, [batch, HEADS, tokens, -1]) + mask, [batch * HEADS, tokens, -1])
    return join(tf.reshape(tf.nn.softmax(scores + 1e-9) @ v, [batch, HEADS, tokens, DEPTH]))


def selected(x, kept, fill=-1e9):
    q, k, v = project(x)
    return attend(tf.where(kept[:, None, None] > 0, product(q, k) * 0.5, fill), v)


def hidden(x, kept):
    q, k, v = project(x)
    return attend(tf.where(kept[:, None, None] < 1, -1e30, product(q, k) + floats(HEADS, 1, 1)), v)


def keras_layer(dropout, **options):
    layer = keras.layers.MultiHeadAttention(HEADS, DEPTH, dropout=dropout, bias_initializer="random_normal")
    layer.build(X.shape, X.shape)
    return lambda x, kept: layer(x, x, query_mask=kept > 0, value_mask=kept > 0, **options)


SELF_ATTENTION = {
    "bert": lambda: bert,
    "distilbert": lambda: distilbert,
    "t5": lambda: t5,
    "whisper's encoder": lambda: lambda x, kept: whisper(x),
    "whisper's decoder": lambda: lambda x, kept: whisper(x, tf.where(causal(x), 0.0, -1e8)[None, None]),
    "selected": lambda: selected,
    "selected after a bias": lambda: hidden,
    "keras": lambda: keras_layer(0.0),
    "keras, causal": lambda: keras_layer(0.0, use_causal_mask=True),
    "keras with dropout": lambda: keras_layer(0.1, use_causal_mask=True),
}


@CHANGING
@pytest.mark.parametrize("name", SELF_ATTENTION)
def test_self_attention_is_one_op_with_its_products(name, changing):
    found = ops(SELF_ATTENTION[name](), X, KEPT, changing=changing)
    assert (found["Attention"], found["Softmax"], found["Gemm"] + found["MatMul"]) == (1, 0, 1)


@pytest.mark.parametrize("fn", [lambda x, kept: selected(x, kept, -np.inf), lambda x, kept: bert(x, kept, -np.inf)])
def test_a_row_of_minus_infinity_gives_nan(fn):
    def check(actual, expected):
        assert np.isnan(actual[2]).all()
        assert_close(actual, expected)

    assert ops(fn, X, KEPT, check=check)["Attention"] == 1


@CHANGING
def test_cross_attention(changing):
    found = ops(lambda x, memory: whisper(x, memory=memory), X, MEMORY, changing=changing)
    assert (found["MultiHeadAttention"], found["Softmax"], found["Transpose"]) == (1, 0, 0)


@pytest.mark.parametrize("changing", [(), (0, 2)], ids=["fixed", "changing"])
@pytest.mark.parametrize("tokens", [1, 3])
def test_a_cache(tokens, changing):
    def step(x, keys, values):
        q, k, v = project(x[:, 0, :tokens])
        keys, values = tf.concat([keys, k], 2), tf.concat([values, v], 2)
        mask = tf.where(tf.range(tf.shape(keys)[2]) < 2, -1e9, 0.0)
        return attend(product(q, keys) * 0.5 + mask, values), keys, values

    found = ops(step, X[:, None], floats(3, HEADS, 5, DEPTH), floats(3, HEADS, 5, DEPTH, seed=1), changing=changing)
    assert (found["MultiHeadAttention"], found["Softmax"]) == (1, 0)


def gpt2(x, kept):
    """In a row of padding, a later token gets a share that depends on how it was masked."""
    (q, k, v), past = project(x), tf.cast(causal(x), tf.float32)
    return attend(product(q, k) * 0.5 * past - 1e4 * (1 - past) + (1 - kept[:, None, None, ::-1]) * -1e4, v)


def cancelling(x, kept):
    q, k, v = project(x)
    return attend(tf.where(kept[:, None, None] > 0, product(q, k) - 1e9 * kept[:, None, :, None], -1e9), v)


@pytest.mark.parametrize("fn", [gpt2, cancelling, lambda x, kept: selected(x, kept, -5.0)])
def test_other_masks_keep_their_softmax(fn):
    assert ops(fn, X, KEPT, check=lambda actual, expected: assert_close(actual, expected, 1e-3))["Softmax"] == 1


@pytest.mark.parametrize("garbage", [np.nan, np.inf, 1e36])
def test_a_boolean_mask_still_hides_any_key(garbage):
    def fn(x, keys):
        q, k, v = split(dense(x, 8)), split(dense(keys, 8, 1)), split(dense(x, 8, 2))
        return attend(tf.where(KEPT[:, None, None] > 0, product(q, k), -1e9), v)

    keys = np.where(KEPT[..., None] > 0, X, np.float32(garbage))
    expected = function(fn)(X, keys)
    assert np.isfinite(expected).all() and ops(fn, X, X)["MultiHeadAttention"] == 1
    with bridged(policy="always"):
        offloaded = function(fn)
        offloaded(X, X)
        assert_close(offloaded(X, keys), expected)
        assert tfbridge.stats().tensorflow_runs == 1
