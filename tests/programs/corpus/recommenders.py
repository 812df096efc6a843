"""Embeddings, feature crosses and retrieval."""

import keras
import tensorflow as tf
from keras import layers

from .program import ids, normal, program, uniform, weights


@program(ids("n", 3, below=30, dtype="int64"), uniform("n", 2), clusters=2)
def deep_and_cross():
    embed, crosses, top = layers.Embedding(30, 4), [layers.Dense(21) for _ in range(2)], layers.Dense(1, "sigmoid")
    bucket, scale = layers.Discretization([0.3, 0.6], output_mode="one_hot"), layers.Normalization(mean=0.5, variance=2)
    scale.build((None, 2))
    encode = layers.CategoryEncoding(4, "multi_hot")

    def fn(categories, numbers):
        parts = [layers.Flatten()(embed(categories)), scale(numbers), bucket(numbers[:, 0]), encode(categories % 4)]
        x = first = tf.concat(parts, -1)
        for cross in crosses:
            x = first * cross(x) + x
        return top(x)

    return fn


@program(ids("n", 4, below=30), any_rank=True, share=0.95)
def dot_interactions():
    table = weights(30, 4)

    def fn(categories):
        x = tf.nn.embedding_lookup(table, categories, max_norm=0.5)
        pairs = tf.matmul(x, x, transpose_b=True)
        upper = tf.linalg.band_part(pairs, 0, -1) - tf.linalg.band_part(pairs, 0, 0)
        machine = tf.square(tf.reduce_sum(x, 1)) - tf.reduce_sum(tf.square(x), 1)
        return tf.concat([tf.reshape(upper, [-1, 16]), machine], 1)

    return fn


@program(ids("n", "t", below=30), normal("m", 4), share=0.95)
def two_towers():
    table, tower = weights(30, 4), keras.Sequential([layers.Dense(4, "selu"), layers.UnitNormalization()])

    def fn(history, items):
        mask = tf.cast(history > 0, tf.float32)[..., None]
        user = tf.math.divide_no_nan(tf.reduce_sum(tf.gather(table, history) * mask, 1), tf.reduce_sum(mask, 1))
        scores = tf.matmul(tower(user), tf.math.l2_normalize(items, -1), transpose_b=True)
        return tuple(tf.math.top_k(scores, tf.minimum(5, tf.shape(items)[0])))

    return fn


@program(ids("n", "t", below=30, dtype="int64"), share=0.9, clusters=6)
def sparse_bags():
    table = weights(30, 4)
    return lambda bags: tf.nn.safe_embedding_lookup_sparse(table, tf.sparse.from_dense(bags), combiner="sqrtn")


@program(ids("n", "t", below=30), ids("n", below="t", least=1), clusters=3)
def ragged_histories():
    table = weights(30, 4)

    def fn(history, lengths):
        rows = tf.gather(table, tf.RaggedTensor.from_tensor(history, lengths))
        return tf.reduce_mean(rows, 1), tf.reduce_max(rows, 1)

    return fn


@program(ids("m", below=20), share=0.85, clusters=3)
def sharded_embedding():
    shards = [weights(10, 4), weights(10, 4)]
    return lambda keys: tf.nn.softsign(tf.nn.embedding_lookup(shards, keys))
