"""The steps that random programs are made of. To add one, write a function here and give it `@step`.

A step takes a `Draws` and a float tensor [batch, height, width, channels], and returns another such tensor. Only the
channels are known when it is traced. It makes all its choices through the `Draws`, so that it can be replayed. Each
fusion has a step, which now and then draws a near miss: another constant, axis or order, or an inner value that is
also a result (`d.tap`).

Rounding is judged by perturbing the values *between* steps, and those given to `d.tap`. So a large
constant that must cancel exactly belongs within one step, and a step should not depend on the sign of a zero.
"""

import math

import numpy as np
import tensorflow as tf

STEPS = {}


def step(keeps_shape):
    def register(function):
        STEPS[function.__name__] = function
        function.keeps_shape = keeps_shape
        return function

    return register


def _size(x, axis):
    return tf.shape(x)[axis]


def _tokens(x):
    return tf.reshape(x, [_size(x, 0), -1, x.shape[-1]])


def _like(y, x):
    return tf.ensure_shape(tf.reshape(y, tf.shape(x)), x.shape)


@step(keeps_shape=True)
def activation(d, x):
    nn = tf.nn
    return d.pick(
        *(nn.relu, nn.relu6, nn.leaky_relu, nn.sigmoid, nn.tanh, nn.softplus, nn.softsign, nn.silu, nn.gelu),
        lambda x: d.relative_to(x, nn.gelu(x, approximate=True)),  # Its 1 + tanh cancels.
        lambda x: tf.clip_by_value(x, d.pick(0.0, -1.0), d.pick(6.0, 1e-20, 1e9)),
    )(x + d.pick(0, 0, 0, -20, 9))


@step(keeps_shape=True)
def spelled_activation(d, x):
    other = x if d.chance(0.85) else d.earlier(x)
    return d.pick(
        lambda: x * d.tap(tf.sigmoid(other * d.pick(1, 1.702))),
        lambda: x * d.near(0.5) * (d.near(1.0) + d.tap(tf.math.erf(other / d.near(math.sqrt(2))))),
        lambda: 0.5 * x * (1 + d.tap(tf.tanh(d.near(0.7978845608) * (other + d.near(0.044715) * x**3)))),
        lambda: x * d.tap(tf.nn.relu6(other + d.near(3.0))) * d.near(1 / 6),
        lambda: x * tf.tanh(d.tap(tf.nn.softplus(other))),
        lambda: 1 / (d.near(1.0) + tf.exp(-x)),
    )()


@step(keeps_shape=True)
def function(d, x):
    m = tf.math
    return d.pick(
        *(tf.abs, tf.square, tf.negative, m.atan, m.asinh, m.erf, m.expm1, tf.exp, tf.floor, tf.sign, tf.round),
        lambda x: tf.sin(tf.clip_by_value(x, -50, 50)),
        lambda x: m.log(tf.abs(x) + d.pick(1e-30, 1e-7, 1)),
        lambda x: m.log1p(tf.abs(x)),
        lambda x: tf.sqrt(tf.abs(x)),
        lambda x: m.rsqrt(x * x + d.pick(1e-12, 1)),
        lambda x: tf.abs(x) ** d.pick(0.5, 2, 2.5, 3),
    )(x)


@step(keeps_shape=True)
def affine(d, x):
    for _ in range(d.pick(1, 2, 3)):
        operand = d.number() if d.chance(0.5) else d.weights(x.shape[-1], scale=d.pick(1, 1, 1e-12, 1e6))
        x = d.pick(tf.add, tf.multiply, tf.subtract, lambda x, y: y - x, lambda x, y: x / (abs(y) + 1e-9))(x, operand)
    return x


@step(keeps_shape=True)
def combine(d, x):
    y = d.earlier(x)
    return d.pick(
        *(tf.add, tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum, tf.math.squared_difference),
        lambda x, y: tf.add_n([x, y, x * y]),
        lambda x, y: x / (1 + y * y),
        lambda x, y: tf.where(y > 0.1, x, d.number()),
        lambda x, y: tf.math.multiply_no_nan(x, tf.cast(y > 0.1, x.dtype)),
    )(x, y)


@step(keeps_shape=True)
def masked_logits(d, x):
    mask, large = d.mask(x.shape[-1]), d.pick(1e4, 1e9)
    logits = x @ d.weights(x.shape[-1], x.shape[-1]) if d.chance(0.5) else x
    masked = d.pick(
        lambda: logits + (mask * large + -large),
        lambda: logits + (1 - mask) * -large,
        lambda: tf.where(mask > 0, logits, d.pick(-large, -np.inf)),
    )()
    return tf.nn.softmax(d.logits(masked))


@step(keeps_shape=True)
def shares(d, x):
    axis = d.pick(-1, -1, 1, 2)
    op = d.pick(tf.nn.softmax, tf.nn.log_softmax, tf.math.l2_normalize, tf.cumsum)
    if op in (tf.math.l2_normalize, tf.cumsum):
        return op(x, axis=axis)
    y = op(d.logits(x), axis=axis)
    return y if op is tf.nn.softmax else d.relative_to(tf.ones_like(y), y)  # It has a log(1 + rest).


@step(keeps_shape=True)
def normalization(d, x):
    axes = d.pick([-1], [-1], [-1], [1, 2], [1, 2, 3], [0, 1, 2])
    mean = tf.reduce_mean(x, axes, keepdims=True) if d.chance(0.8) else 0.0
    centred = d.tap(x - mean)
    squares = tf.square(centred) if d.chance(0.85) else tf.abs(centred) ** 3
    variance = tf.reduce_mean(squares, axes if d.chance(0.85) else [2, 3], keepdims=True) + d.pick(1e-5, 1e-3, 1e-12)
    y = centred * tf.math.rsqrt(variance) if d.chance(0.5) else centred / tf.sqrt(variance)
    return y * d.weights(x.shape[-1]) + d.weights(x.shape[-1]) if d.chance(0.7) else y


@step(keeps_shape=True)
def batch_norm(d, x):
    mean, spread, offset, scale = (d.weights(x.shape[-1]) for _ in range(4))
    return tf.nn.batch_normalization(x, mean, spread * spread, offset, scale, d.pick(1e-3, 1e-5))


@step(keeps_shape=False)
def dense(d, x):
    width = d.channels()
    y = tf.reshape(x, [-1, x.shape[-1]]) @ d.weights(x.shape[-1], width)
    y = tf.nn.bias_add(d.tap(y), d.weights(width)) if d.chance(0.7) else y
    return tf.reshape(y, [_size(x, 0), _size(x, 1), _size(x, 2), width])


@step(keeps_shape=False)
def convolution(d, x):
    side, stride, channels = d.pick(1, 3, 3), d.pick(1, 1, 2), x.shape[-1]
    padding = "SAME" if d.chance(0.7) else "VALID"
    x = x if padding == "SAME" else tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=d.pick(0, 0, 1))
    if d.chance(0.3):
        y = tf.nn.depthwise_conv2d(x, d.weights(side, side, channels, 1), [1, stride, stride, 1], padding)
    else:
        y = tf.nn.conv2d(x, d.weights(side, side, channels, d.channels()), stride, padding)
    for tail in (lambda d, y: tf.nn.bias_add(y, d.weights(y.shape[-1])), batch_norm, activation):
        y = tail(d, d.tap(y)) if d.chance(0.5) else y
    return y


@step(keeps_shape=True)
def dilated_convolution(d, x):
    return tf.nn.convolution(x, d.weights(3, 3, x.shape[-1], x.shape[-1]), padding="SAME", dilations=d.pick(2, 3))


@step(keeps_shape=False)
def pool(d, x):
    x = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]) if d.chance(0.3) else x
    side, stride = d.pick(2, 3), d.pick(1, 2)
    return (tf.nn.max_pool2d if d.chance(0.5) else tf.nn.avg_pool2d)(x, side, stride, "SAME")


@step(keeps_shape=True)
def squeeze_and_excite(d, x):
    summary = d.pick(tf.reduce_mean, tf.reduce_max, tf.reduce_sum)(x, [1, 2], keepdims=True)
    return x * tf.sigmoid(summary @ d.weights(x.shape[-1], x.shape[-1]))


@step(keeps_shape=True)
def attention(d, x):
    channels, tokens = x.shape[-1], _tokens(x)
    heads = d.pick(*(n for n in (1, 2, 4) if channels % n == 0))
    batch, length = _size(tokens, 0), _size(tokens, 1)

    def project():
        parts = tf.reshape(tokens @ d.weights(channels, channels), [batch, length, heads, channels // heads])
        return tf.transpose(parts, [0, 2, 1, 3])

    q, k, v, scale, early = project(), project(), project(), d.pick((channels // heads) ** -0.5, 1, -0.5), d.chance(0.5)
    scores = tf.matmul(q * scale, k, transpose_b=True) if early else tf.matmul(q, k, transpose_b=True) * scale
    positions = tf.range(length)
    allowed = d.pick(lambda: positions[:, None] >= positions, lambda: (positions % 3 != 1)[None, None, None])()

    def selected():
        d.selected(q, k)
        return tf.where(allowed, scores, d.pick(-1e9, -np.inf))

    scores = d.pick(
        lambda: scores,
        lambda: scores + (1 - tf.cast(allowed, x.dtype)) * -1e9,
        selected,
    )()
    mixed = d.tap(tf.nn.softmax(d.logits(scores), axis=-1 if d.chance(0.85) else -2)) @ v
    return _like(tf.transpose(mixed, [0, 2, 1, 3]), x)


@step(keeps_shape=False)
def movement(d, x):
    return d.pick(
        lambda: tf.transpose(x, [0, 2, 1, 3]),
        lambda: x[:, :: d.pick(2, -1), :: d.pick(1, 2)],
        lambda: tf.roll(x, d.pick(1, -2), d.pick(1, 3)),
        lambda: tf.concat([x, d.earlier(x)], d.pick(0, 2, 3)),
        lambda: tf.concat(tf.split(x, [1, x.shape[-1] - 1], 3)[::-1], 3),
        lambda: tf.pad(x, [[0, 0], [1, 0], [0, 1], [0, 0]], d.pick("CONSTANT", "SYMMETRIC")),
        lambda: tf.repeat(tf.repeat(x, 2, 1), d.pick(2, 1), 2),
        lambda: tf.gather(x, d.random.integers(0, x.shape[-1], d.channels()), axis=3),
    )()


@step(keeps_shape=False)
def resize(d, x):
    size = d.pick(lambda: tf.shape(x)[1:3] * 2, lambda: [5, 4])()
    return tf.image.resize(x, size, d.pick("nearest", "bilinear") if x.dtype == tf.float32 else "nearest")


@step(keeps_shape=True)
def ranking(d, x):
    return d.pick(
        lambda: tf.sort(x),
        lambda: x * tf.one_hot(tf.argmax(x, -1), x.shape[-1], dtype=x.dtype),
        lambda: tf.gather(d.weights(x.shape[-1], x.shape[-1]), tf.argmin(x, -1)),
    )()


@step(keeps_shape=True)
def segments(d, x):
    rows = tf.reshape(x, [-1, x.shape[-1]])
    ids = tf.range(_size(rows, 0)) % 3
    combined = d.pick(tf.math.unsorted_segment_sum, tf.math.unsorted_segment_mean, tf.math.unsorted_segment_max)
    return _like(tf.gather(combined(rows, ids, 3), ids), x)


@step(keeps_shape=True)
def loop(d, x):
    body, number = d.pick(activation, spelled_activation, batch_norm, shares), d.random.integers(1 << 30)

    def turn(count, y):
        return count + 1, tf.ensure_shape(body(d.inner(number), y), x.shape)

    turns = d.pick(0, 1, 3)
    return tf.while_loop(lambda count, _: count < turns, turn, (0, x))[1]
