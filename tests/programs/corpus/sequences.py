"""Transformers, decoding and 1-D convolutions."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from .program import ids, normal, program, weights


def rotary(x, start):
    positions = tf.cast(start, tf.float32) + tf.range(tf.shape(x)[1], dtype=tf.float32)
    angles = tf.einsum("t,f->tf", positions, 1 / 100 ** (tf.range(0, 4, 2, tf.float32) / 4))
    angles = tf.concat([angles, angles], -1)[:, None]
    first, second = tf.split(x, 2, -1)
    return x * tf.cos(angles) + tf.concat([-second, first], -1) * tf.sin(angles)


@program(ids("n", "t", below=20), normal("n", "m", 1, 4), normal("n", "m", 1, 4), share=0.95)
def decoder_with_growing_cache():
    table, wq, wk, wv, wo = weights(20, 8), weights(8, 2, 4), weights(8, 1, 4), weights(8, 1, 4), weights(2, 4, 8)
    gate, up, down = weights(8, 16), weights(8, 16), weights(16, 8)

    def norm(x):
        return x * tf.math.rsqrt(tf.reduce_mean(x**2, -1, keepdims=True) + 1e-6)

    def fn(tokens, keys, values):
        x, past = tf.gather(table, tokens), tf.shape(keys)[1]
        q, k, v = (tf.einsum("btd,dhk->bthk", norm(x), w) for w in (wq, wk, wv))
        keys, values = tf.concat([keys, rotary(k, past)], 1), tf.concat([values, v], 1)
        scores = tf.einsum("bthk,bshk->bhts", rotary(q, past), tf.repeat(keys, 2, 2)) / 2
        seen = tf.range(past, tf.shape(keys)[1])[:, None] >= tf.range(tf.shape(keys)[1])
        mixed = tf.einsum("bhts,bshk->bthk", tf.nn.softmax(tf.where(seen, scores, -1e9)), tf.repeat(values, 2, 2))
        x += tf.tensordot(mixed, wo, 2)
        x += tf.nn.silu(norm(x) @ gate) * (norm(x) @ up) @ down
        return tf.matmul(x[:, -1], table, transpose_b=True), keys, values

    return fn


@program(normal("n", 1, 8), normal("n", 16, 8), ids(below=15, least=1))
def decoder_with_fixed_cache():
    attend = layers.MultiHeadAttention(2, 4)

    def fn(x, cache, position):
        cache = tf.concat([cache[:, :position], x, cache[:, position + 1 :]], 1)
        cache = tf.ensure_shape(cache, [None, 16, 8])
        mask = tf.sequence_mask(tf.fill([tf.shape(x)[0], 1], position + 1), 16)
        return attend(x, cache, attention_mask=mask), cache

    return fn


@program(normal("n", 1, 8), normal("n", 16, 8), ids(below=15))
def keras_cache_update():
    def fn(x, cache, position):
        cache = keras.ops.slice_update(cache, [0, position, 0], x)
        return keras.ops.dot_product_attention(x[:, :, None], cache[:, :, None], cache[:, :, None]), cache

    return fn


def encoder(dtype=None):
    tokens = keras.Input((None,), dtype="int32")
    x = layers.Embedding(20, 8, mask_zero=True, dtype=dtype)(tokens)
    attended = layers.MultiHeadAttention(2, 4, use_bias=False, dtype=dtype)(x, x, use_causal_mask=True)
    x = layers.LayerNormalization(dtype=dtype)(layers.Add(dtype=dtype)([x, attended]))
    x = layers.GlobalAveragePooling1D(dtype=dtype)(layers.Dense(8, activation="gelu", dtype=dtype)(x))
    return keras.Model(tokens, layers.Dense(3)(x))


@program(ids("n", "t", below=20))
def masked_encoder():
    return encoder()


@program(ids("n", "t", below=20), rtol=5e-2)
def mixed_bfloat16_encoder():
    return encoder("mixed_bfloat16")


@program(normal("n", "t", 8), any_rank=True, share=0.95, clusters=2)
def relative_attention():
    table, project = weights(8, 2), weights(8, 8)

    def fn(x):
        n, t = tf.shape(x)[0], tf.shape(x)[1]
        heads = tf.transpose(tf.reshape(x @ project, [n, t, 2, -1]), [0, 2, 1, 3])
        distance = tf.abs(tf.range(t)[:, None] - tf.range(t))
        far = 2 + tf.cast(tf.math.log(tf.cast(distance + 1, tf.float32)) / np.log(2.1), tf.int32)
        bias = tf.transpose(tf.gather(table, tf.where(distance < 2, distance, tf.minimum(far, 7))), [2, 0, 1])
        scores = tf.matmul(heads, heads, transpose_b=True) / tf.sqrt(tf.cast(tf.shape(heads)[-1], tf.float32))
        return tf.nn.softmax(scores + bias - 1e9 * (1 - tf.linalg.band_part(tf.ones([t, t]), -1, 0))) @ heads

    return fn


@program(normal("n", 3, 20), normal("n", 3), ids("n", 3, "t", below=20), any_rank=True)
def beam_search_step():
    def fn(logits, scores, history):
        logits -= 2 * tf.reduce_max(tf.one_hot(history, 20), 2)
        scores, at = tf.math.top_k(tf.reshape(scores[..., None] + tf.nn.log_softmax(logits), [-1, 60]), 3)
        return scores, tf.concat([tf.gather(history, at // 20, batch_dims=1), at[..., None] % 20], -1)

    return fn


@program(normal("n", "m"))
def nucleus_filter():
    def fn(logits):
        order = tf.argsort(logits, direction="DESCENDING")
        ranked = tf.sort(logits, direction="DESCENDING")
        dropped = tf.cumsum(tf.nn.softmax(ranked), -1, exclusive=True) > 0.8
        return tf.where(tf.gather(dropped, tf.argsort(order), batch_dims=1), -np.inf, logits)

    return fn


@program(normal("m", 4), clusters=3)
def mixture_of_experts():
    router, experts = weights(4, 2), [layers.Dense(4, activation="tanh") for _ in range(2)]

    def fn(x):
        choice = tf.argmax(x @ router, -1, tf.int32)
        rows, parts = (tf.dynamic_partition(each, choice, 2) for each in (tf.range(tf.shape(x)[0]), x))
        return x + tf.dynamic_stitch(rows, [expert(part) for expert, part in zip(experts, parts)])

    return fn


@program(normal("n", "t", 4))
def temporal_convolutions():
    x = signal = keras.Input((None, 4))
    for rate in (1, 2):
        both = [layers.Conv1D(4, 2, padding="causal", dilation_rate=rate, activation=a)(x) for a in ("tanh", "sigmoid")]
        x = x + both[0] * both[1]
    x = layers.SeparableConv1D(4, 3, padding="same", activation="mish")(layers.MaxPool1D(padding="same")(x))
    x = layers.Conv1DTranspose(2, 3, 2, padding="same")(layers.UpSampling1D()(x))
    return keras.Model(signal, layers.AveragePooling1D(2)(layers.Cropping1D()(x)))


@program(ids("n", "t", below=20))
def recurrent_tagger():
    return keras.Sequential([layers.Embedding(20, 4), layers.GRU(4, return_sequences=True), layers.Dense(3, "softmax")])
