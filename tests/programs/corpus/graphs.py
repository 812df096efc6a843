"""Message passing and point clouds."""

import tensorflow as tf
from keras import layers

from .program import ids, normal, program, weights


@program(normal("t", 4), ids("m", 2, below="t"), any_rank=True)
def graph_attention():
    project, score = weights(4, 4), weights(8, 1)

    def fn(nodes, edges):
        count, source, target = tf.shape(nodes)[0], edges[:, 0], edges[:, 1]
        x = nodes @ project
        logits = tf.nn.leaky_relu(tf.concat([tf.gather(x, source), tf.gather(x, target)], -1) @ score)
        scores = tf.exp(logits - tf.gather(tf.math.unsorted_segment_max(logits, target, count), target))
        scores /= tf.gather(tf.math.unsorted_segment_sum(scores, target, count), target)
        return tf.nn.elu(tf.math.unsorted_segment_mean(scores * tf.gather(x, source), target, count))

    return fn


@program(normal("t", 4), ids("m", 2, below="t", dtype="int64"))
def graph_convolution():
    dense = layers.Dense(4, "relu")

    def fn(nodes, edges):
        count = tf.shape(nodes, tf.int64)[0]
        ones = tf.ones(tf.shape(edges)[:1])
        scale = tf.math.rsqrt(tf.scatter_nd(edges[:, :1], ones, [count]) + 1)[:, None]
        spread = tf.sparse.sparse_dense_matmul(tf.SparseTensor(edges, ones, [count, count]), nodes * scale)
        return dense(spread * scale + nodes)

    return fn


@program(normal("n", "m", 3))
def point_cloud():
    dense = layers.Dense(4, "relu")

    def fn(points):
        distances = tf.reduce_sum(tf.math.squared_difference(points[:, None], points[:, :, None]), -1)
        near = tf.gather(points, tf.math.top_k(-distances, 3).indices, batch_dims=1)
        centre = tf.tile(points[:, :, None], [1, 1, 3, 1])
        return tf.reduce_max(dense(tf.concat([centre, near - centre], -1)), [1, 2])

    return fn
