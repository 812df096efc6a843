"""Whole programs, as people write them: `python -m benchmarks.programs NAME`. Each prints one number.

None mentions tfbridge, and each imports what it needs, since that is part of its time.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

PROGRAMS: dict[str, Callable[[], Any]] = {}
_random = np.random.default_rng(0)


def _program(body: Callable[[], Any]) -> Callable[[], Any]:
    PROGRAMS[body.__name__.replace("_", "-")] = body
    return body


def _noise(*shape: int) -> np.ndarray:
    return _random.standard_normal(shape, np.float32)


def _keras() -> Any:
    import keras

    keras.utils.set_random_seed(0)
    return keras


def _mobilenet() -> Any:
    keras = _keras()
    model = keras.applications.MobileNetV2((160, 160, 3), weights=None, classifier_activation=None)
    for norm in (layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)):
        norm.moving_variance.assign(norm.moving_variance / 4)  # Or the picture would fade to nothing.
    return model


@_program
def three_calls() -> Any:
    import tensorflow as tf

    norm = tf.function(lambda x: tf.sqrt(tf.reduce_sum(tf.square(x @ x - 1))))
    return sum(norm(_noise(8, 8)) for _ in range(3))


@_program
def many_small_functions() -> Any:
    import tensorflow as tf

    def score(width: int) -> Any:
        weights = tf.Variable(_noise(width, 4))
        function = tf.function(lambda x: tf.reduce_logsumexp(tf.nn.elu(x @ weights)))
        return sum(function(_noise(2, width)) for _ in range(4))

    return sum(map(score, range(4, 104)))


@_program
def one_prediction() -> Any:
    return np.abs(_mobilenet().predict(_noise(1, 160, 160, 3), verbose=0)).sum()


@_program
def short_search() -> Any:
    keras, x = _keras(), _noise(2048, 20)

    def loss(width: int) -> float:
        model = keras.Sequential([keras.Input([20]), keras.layers.Dense(width, "tanh"), keras.layers.Dense(1)])
        model.compile("adam", "mse")
        return model.fit(x, np.sin(x).sum(1), epochs=3, verbose=0).history["loss"][-1]

    return min(map(loss, (16, 32, 64, 128)))


@_program
def batch_prediction() -> Any:
    return np.abs(_mobilenet().predict(_noise(1024, 160, 160, 3), batch_size=16, verbose=0)).mean()


@_program
def video_frames() -> Any:
    """Nothing tells the bridge how many frames will come."""
    model, frames = _mobilenet(), _noise(16, 1, 160, 160, 3)
    return sum(np.abs(model(frames[number % 16])).mean() for number in range(300))


@_program
def long_fit() -> Any:
    keras, x = _keras(), _noise(4096, 24, 24, 3)
    layers = keras.layers
    blocks = [(layers.Conv2D(n, 3), layers.BatchNormalization(), layers.ReLU(), layers.MaxPool2D()) for n in (24, 48)]
    body = [layer for block in blocks for layer in block]
    model = keras.Sequential([keras.Input(x.shape[1:]), *body, layers.Flatten(), layers.Dense(1)])
    model.compile("sgd", "mse")
    return model.fit(x, x[:, 8:16, 8:16].mean((1, 2, 3)), 64, epochs=8, verbose=0).history["loss"][0]


@_program
def simulation() -> Any:
    """A damped, driven chain of pendulums, advanced by 200 steps at a time."""
    import tensorflow as tf

    @tf.function
    def advance(angle: Any, speed: Any) -> Any:
        for _ in tf.range(200):
            pull = tf.concat([angle[1:], angle[:1]], 0) + tf.concat([angle[-1:], angle[:-1]], 0) - 2 * angle
            speed += 0.01 * (0.5 * pull - tf.sin(angle) - 0.3 * speed + 0.2)
            angle += 0.01 * speed
        return angle, speed

    state = tf.constant(_noise(64)), tf.zeros(64)
    for _ in range(5000):
        state = advance(*state)
    return tf.reduce_mean(state[0])


if __name__ == "__main__":
    print(float(PROGRAMS[sys.argv[1]]()))
