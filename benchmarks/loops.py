"""Programs that spend their time in a loop."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .contestants import Call, caller
from .models import noise
from .training import adam_step, dense_network, epoch, seeded


def repeated(turns: int, step: Callable[[Any], Any], state: Any) -> Any:
    return tf.while_loop(lambda _: True, lambda state: [step(state)], [state], maximum_iterations=turns)[0]


def runge_kutta(slope: Callable[[Any], Any], dt: float) -> Callable[[Any], Any]:
    def step(y: Any) -> Any:
        slopes = [slope(y)]
        for share in (0.5, 0.5, 1.0):
            slopes.append(slope(y + share * dt * slopes[-1]))
        return y + dt / 6 * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3])

    return step


def kalman(xla: bool) -> Call:
    """500 observations of a state of four numbers, in float64."""
    motion, sensor = tf.constant(0.9 * np.linalg.qr(np.float64(noise(4, 4)))[0]), tf.constant(np.float64(noise(1, 4)))

    def update(belief: Any, seen: Any) -> Any:
        mean = motion @ belief[0]
        spread = tf.matmul(motion @ belief[1], motion, transpose_b=True) + 0.1 * np.eye(4)
        cross = tf.matmul(spread, sensor, transpose_b=True)
        gain = cross / (sensor @ cross + 0.5)
        return mean + gain * (seen - sensor @ mean), spread - gain @ sensor @ spread

    start = tf.zeros([4, 1], tf.float64), tf.eye(4, dtype=tf.float64)
    return caller(lambda series: tf.scan(update, series, start)[0], xla, np.float64(noise(500)))


def lorenz(xla: bool) -> Call:
    """500 steps of 64 trajectories, in float64."""

    def slope(point: Any) -> Any:
        x, y, z = tf.unstack(point)
        return tf.stack([10 * (y - x), 28 * x - x * z - y, x * y - z * (8 / 3)])

    return caller(lambda start: repeated(500, runge_kutta(slope, 0.002), start), xla, np.float64(noise(3, 64)))


def gray_scott(xla: bool) -> Call:
    """100 steps of reaction and diffusion, on a grid of 256 by 256."""

    def diffusion(field: Any) -> Any:
        return sum(tf.roll(field, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * field

    def step(fields: Any) -> Any:
        food, eater = fields
        eaten = food * tf.square(eater)
        return food - eaten + 0.16 * diffusion(food) + 0.035 * (1 - food), 0.9 * eater + eaten + 0.08 * diffusion(eater)

    return caller(lambda x: repeated(100, step, (1 - x, x / 2))[1], xla, np.tanh(np.abs(noise(256, 256))) / 2)


def neural_ode(xla: bool) -> Call:
    """A training step whose gradient goes back through 40 steps of the solver."""
    slope = dense_network(2, [50, 2], "tanh")

    def loss_of(start: Any) -> Any:
        return tf.reduce_mean(tf.square(repeated(40, runge_kutta(slope, 0.025), start) + start))

    return caller(adam_step(slope.weights, loss_of), xla, noise(32, 2))


def fit_lstm(xla: bool) -> Call:
    model = keras.Sequential([keras.Input((120, 7)), keras.layers.LSTM(32), keras.layers.Dense(1)])
    return epoch(model, noise(512, 120, 7), 64, xla)


WORKLOADS = {
    each.__name__.replace("_", "-"): seeded(each) for each in (kalman, lorenz, gray_scott, neural_ode, fit_lstm)
}
