"""Scientific code, mostly in float64."""

import numpy as np
import tensorflow as tf

from .program import normal, program, uniform, weights

F64 = {"dtype": "float64"}


@program(uniform("m", **F64), uniform("m", **F64), rtol=1e-10, any_rank=True)
def option_prices():
    def fn(spot, volatility):
        with tf.GradientTape() as tape:
            tape.watch(spot)
            d = (tf.math.log(spot / 0.5) + 0.02 + volatility**2 / 2) / volatility
            above, below = (0.5 * (1 + tf.math.erf(x / np.sqrt(2))) for x in (d, d - volatility))
            price = spot * above - 0.5 * np.exp(-0.02) * below
        return price, tape.gradient(price, spot)

    return fn


@program(normal("m", 3, **F64), normal("m", 3, **F64), rtol=1e-10)
def n_bodies():
    def fn(x, v):
        for _ in range(2):
            apart = x[None] - x[:, None]
            pull = (tf.reduce_sum(apart**2, -1) + 0.1) ** -1.5 * (1 - tf.eye(tf.shape(x)[0], dtype=x.dtype))
            v += 0.01 * tf.einsum("ij,ijk->ik", pull, apart)
            x += 0.01 * v
        return x, v, tf.reduce_sum(tf.linalg.cross(x, v), 0)

    return fn


@program(normal("h", "w", **F64), rtol=1e-10)
def heat_equation():
    stencil = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0.0]])[..., None, None]

    def fn(u):
        u += 0.1 * tf.nn.conv2d(u[None, ..., None], stencil, 1, "SAME")[0, ..., 0]
        u += 0.1 * (tf.roll(u, 1, 0) + tf.roll(u, -1, 0) - 2 * u)
        return tf.pad(u[1:-1, 1:-1], [[1, 1], [1, 1]], "SYMMETRIC"), tf.norm(u)

    return fn


@program(normal("m", 2, **F64), rtol=1e-10, clusters=2)
def gaussian_mixture_step():
    means = weights(3, 2, **F64)

    def fn(x):
        logs = -tf.reduce_sum((x[:, None] - means) ** 2, -1) / 2
        shares = tf.exp(logs - tf.reduce_logsumexp(logs, 1, keepdims=True))
        centred = x - tf.reduce_mean(x, 0)
        covariance = tf.transpose(centred) @ centred / tf.cast(tf.shape(x)[0] - 1, x.dtype)
        means.assign(tf.matmul(shares, x, transpose_a=True) / tf.reduce_sum(shares, 0)[:, None])
        return tf.linalg.trace(covariance), tf.math.bincount(tf.argmax(logs, 1, tf.int32), minlength=3, maxlength=3)

    return fn


@program(normal("m", 2, **F64), normal("m", 1, **F64), share=0.8, clusters=2, rtol=1e-9)
def gaussian_process():
    def fn(x, y):
        squares = tf.reduce_sum(x**2, 1)
        kernel = tf.exp(tf.matmul(x, x, transpose_b=True) - squares[:, None] / 2 - squares / 2)
        factor = tf.linalg.cholesky(tf.linalg.set_diag(kernel, tf.linalg.diag_part(kernel) + 0.1))
        fit = tf.reduce_sum(y * tf.linalg.cholesky_solve(factor, y))
        return fit / 2 + tf.reduce_sum(tf.math.log(tf.linalg.diag_part(factor)))

    return fn


@program(uniform("m", 1, **F64), rtol=1e-9)
def physics_informed_gradient():
    inner, outer = weights(1, 6, **F64), weights(6, 1, **F64)

    def fn(x):
        u = tf.tanh(x @ inner) @ outer
        (slope,) = tf.gradients(u, x)
        loss = tf.reduce_mean((tf.gradients(slope, x)[0] + tf.sin(np.pi * x)) ** 2)
        return loss, tf.gradients(loss, [inner, outer])

    return fn


@program(uniform("m", **F64), rtol=1e-10, share=0.95, clusters=4)
def statistics():
    def fn(x):
        count = tf.size(x)
        quantile = tf.sort(x)[tf.cast(tf.round(0.9 * tf.cast(count - 1, tf.float64)), tf.int32)]
        grid = tf.linspace(tf.constant(0, tf.float64), 1, count)
        area = tf.reduce_sum((x[1:] + x[:-1]) / 2 * (grid[1:] - grid[:-1]))
        running = tf.cumsum(x) / tf.range(1, count + 1, dtype=tf.float64)
        histogram = tf.histogram_fixed_width(x, tf.constant([0, 1], tf.float64), 5)
        return quantile, area, running, histogram, tf.math.lbeta(x), tf.math.polyval([x[0], x[1], x[2]], x)

    return fn
