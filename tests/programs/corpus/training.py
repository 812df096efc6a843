"""Custom training steps, losses and metrics."""

import keras
import tensorflow as tf
from keras import layers, losses, metrics, optimizers

from .program import ids, normal, program, uniform, weights
from .sequences import encoder
from .vision import unet


def step(model, loss_of, optimizer, clip=None):
    optimizer.build(model.trainable_variables)

    def fn(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(loss_of(y, model(x, training=True))) + sum(model.losses)
            scaled = optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled, model.trainable_variables)
        optimizer.apply(tf.clip_by_global_norm(gradients, clip)[0] if clip else gradients, model.trainable_variables)
        return loss

    return fn


def perceptron(dtype=None):
    hidden = layers.Dense(6, "relu", kernel_regularizer=keras.regularizers.L1L2(0.01, 0.01), dtype=dtype)
    return keras.Sequential([keras.Input((4,)), hidden, layers.Dense(3)])


CROSS_ENTROPY = losses.SparseCategoricalCrossentropy(from_logits=True)


@program(normal("m", 4), ids("m", below=3))
def adamw_with_a_schedule():
    rate = optimizers.schedules.ExponentialDecay(0.01, 2, 0.9, staircase=True)
    return step(perceptron(), CROSS_ENTROPY, optimizers.AdamW(rate, global_clipnorm=0.5))


@program(normal("m", 4), normal("m", 3))
def rmsprop_regression():
    return step(perceptron(), losses.Huber(), optimizers.RMSprop(momentum=0.9, centered=True, clipnorm=0.5))


@program(normal("m", 4), uniform("m", 3))
def lion_with_averaging():
    loss = losses.BinaryFocalCrossentropy(from_logits=True)
    return step(perceptron(), loss, optimizers.Lion(clipvalue=0.1, use_ema=True))


@program(normal("m", 4), ids("m", below=3), rtol=2e-2, share=0.75, clusters=10)
def loss_scaling():
    return step(perceptron("mixed_float16"), CROSS_ENTROPY, optimizers.LossScaleOptimizer(optimizers.SGD(0.1), 128.0))


@program(normal("n", "h", "w", 3), ids("n", "h", "w", below=3), share=0.95, clusters=2)
def segmentation_training():
    def loss(labels, logits):
        return CROSS_ENTROPY(labels, logits) + losses.dice(tf.one_hot(labels, 3), tf.nn.softmax(logits))

    return step(unet(), loss, optimizers.SGD(0.1, 0.9, nesterov=True), clip=1.0)


@program(ids("n", "t", below=20), ids("n", below=3), share=0.9, clusters=9, rtol=1e-3)
def transformer_training():
    return step(encoder(), CROSS_ENTROPY, optimizers.Adagrad(0.1), clip=1.0)


# Where shapes are unknown its tables may be large, and the reads that keep those from being copied make one more cut.
@program(ids("m", 2, below=10), normal("m"), share=0.95, clusters=4)
def matrix_factorization():
    users, items = weights(10, 4), weights(10, 4)
    optimizer = optimizers.Adam(0.01)
    optimizer.build([users, items])

    def fn(pairs, ratings):
        with tf.GradientTape() as tape:
            guess = tf.reduce_sum(tf.gather(users, pairs[:, 0]) * tf.gather(items, pairs[:, 1]), 1)
            loss = tf.nn.l2_loss(guess - ratings)
        optimizer.apply(tape.gradient(loss, [users, items]), [users, items])
        return loss

    return fn


@program(normal("n", "t", 4), any_rank=True)
def contrastive_descent():
    kernel, bias = weights(3, 4, 4), weights(4)

    def fn(x):
        with tf.GradientTape() as tape:
            y = tf.nn.softplus(tf.nn.conv1d(x, kernel, 1, "SAME") + bias)
            first, second = (tf.math.l2_normalize(each, -1) for each in (tf.reduce_max(y, 1), y[:, -1]))
            logits = tf.matmul(first, second, transpose_b=True) * 5
            loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(tf.eye(tf.shape(x)[0]), logits))
        for variable, gradient in zip((kernel, bias), tape.gradient(loss, [kernel, bias])):
            variable.assign_sub(0.1 * tf.clip_by_norm(gradient, 1.0))
        return loss

    return fn


@program(uniform("m", 3), uniform("m", 3), clusters=8)
def many_losses():
    names = "kl_divergence poisson log_cosh cosine_similarity categorical_hinge msle mape binary_crossentropy"
    smoothed = losses.CategoricalCrossentropy(label_smoothing=0.1)
    return lambda y, p: [smoothed(y, p), *(losses.get(name)(y, p) for name in names.split())]


@program(ids("m", below=3), uniform("m", 3), share=0.95)
def many_metrics():
    by_class = [metrics.SparseCategoricalAccuracy(), metrics.SparseTopKCategoricalAccuracy(2)]
    by_class.append(metrics.MeanIoU(3, sparse_y_pred=False))
    binary = [metrics.AUC(num_thresholds=8), metrics.Precision(), metrics.RootMeanSquaredError()]

    def fn(labels, p):
        return [m(labels, p) for m in by_class], [m(tf.cast(labels == 0, p.dtype), p[:, 0]) for m in binary]

    return fn
