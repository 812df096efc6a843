"""Training: an epoch of Keras's `fit`, or one step under a gradient tape. Each call gives the loss."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from .contestants import Call, caller
from .models import noise

WORKLOADS: dict[str, Callable[[bool], Call]] = {}


def seeded(build: Callable[[bool], Call]) -> Callable[[bool], Call]:
    def with_seed(xla: bool) -> Call:
        keras.utils.set_random_seed(0)
        return build(xla)

    return with_seed


def workload(build: Callable[[bool], Call]) -> None:
    WORKLOADS[build.__name__.replace("_", "-")] = seeded(build)


def epoch(model: Any, x: np.ndarray, batch: int, xla: bool, load: Callable[..., Any] | None = None) -> Call:
    """Labels are made up: ten classes, or one number for a model with one output."""
    regression = model.outputs[0].shape[-1] == 1
    labels = noise(len(x), 1) if regression else np.arange(len(x)) % model.outputs[0].shape[-1]
    loss = "mse" if regression else keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, jit_compile=xla)
    data = tf.data.Dataset.from_tensor_slices((x, labels))
    batches = (data.map(load, tf.data.AUTOTUNE) if load else data).batch(batch).prefetch(2)
    return lambda: model.fit(batches, shuffle=False, verbose=0).history["loss"][0]


def adam_step(variables: list[Any], loss_of: Callable[..., Any]) -> Callable[..., Any]:
    optimizer = keras.optimizers.Adam()
    optimizer.build(variables)

    def train_step(*inputs: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = loss_of(*inputs)
        optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    return train_step


def dense_network(inputs: int, widths: list[int], activation: str, dtype: str = "float32") -> Any:
    stack = [
        layers.Dense(width, activation if at + 1 < len(widths) else None, dtype=dtype)
        for at, width in enumerate(widths)
    ]
    return keras.Sequential([keras.Input([inputs], dtype=dtype), *stack])


def normalized(x: Any, convolution: Any) -> Any:
    return layers.BatchNormalization()(convolution(x))


@workload
def fit_cnn(xla: bool) -> Call:
    x = images = keras.Input((28, 28, 1))
    for width in (32, 64):
        x = layers.MaxPooling2D()(layers.ReLU()(normalized(x, layers.Conv2D(width, 3))))
    logits = layers.Dense(10)(layers.Dropout(0.5)(layers.Flatten()(x)))
    return epoch(keras.Model(images, logits), noise(512, 28, 28, 1), 64, xla)


@workload
def fit_resnet(xla: bool) -> Call:
    def convolution(width: int, size: int, stride: int = 1) -> Any:
        return layers.Conv2D(width, size, stride, "same", use_bias=False)

    images = keras.Input((32, 32, 3))
    x = layers.ReLU()(normalized(images, convolution(16, 3)))
    for stage, width in enumerate((16, 32, 64)):
        inner = layers.ReLU()(normalized(x, convolution(width, 3, 2 if stage else 1)))
        shortcut = normalized(x, convolution(width, 1, 2)) if stage else x
        x = layers.ReLU()(shortcut + normalized(inner, convolution(width, 3)))
    logits = layers.Dense(10)(layers.GlobalAveragePooling2D()(x))
    return epoch(keras.Model(images, logits), noise(192, 32, 32, 3), 32, xla)


@workload
def fit_transformer(xla: bool) -> Call:
    tokens = keras.Input((200,), dtype="int32")
    x = layers.Embedding(20_000, 32)(tokens)
    for block in (lambda x: layers.MultiHeadAttention(2, 32)(x, x), dense_block):
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(block(x)))
    logits = layers.Dense(2)(layers.GlobalAveragePooling1D()(x))
    return epoch(keras.Model(tokens, logits), np.random.default_rng(0).integers(20_000, size=(192, 200)), 32, xla)


def dense_block(x: Any) -> Any:
    return layers.Dense(32)(layers.Dense(32, "relu")(x))


@workload
def fit_mlp(xla: bool) -> Call:
    hidden = [each for width in (1024, 512, 256) for each in (layers.Dense(width, "relu"), layers.Dropout(0.2))]
    return epoch(keras.Sequential([keras.Input((256,)), *hidden, layers.Dense(10)]), noise(6144, 256), 256, xla)


@workload
def fit_pipeline(xla: bool) -> Call:
    """Most of its time goes to decoding and resizing photos."""
    photos = tf.cast(tf.image.resize(128 + 40 * noise(256, 20, 20, 3), (200, 200)), tf.uint8)

    def load(jpeg: Any, label: Any) -> tuple[Any, Any]:
        image = tf.image.adjust_saturation(tf.image.resize(tf.io.decode_jpeg(jpeg, 3), (96, 96)) / 255, 1.1)
        return (tf.clip_by_value(image, 0, 1) - 0.45) / 0.23, label

    body = [layers.Conv2D(width, 3, 2, activation="relu") for width in (16, 32)]
    model = keras.Sequential([keras.Input((96, 96, 3)), *body, layers.GlobalAveragePooling2D(), layers.Dense(10)])
    return epoch(model, tf.stack([tf.io.encode_jpeg(each) for each in photos]), 32, xla, load)


@workload
def vae(xla: bool) -> Call:
    encode, decode = dense_network(784, [400, 40], "relu"), dense_network(20, [400, 784], "relu")
    generator = keras.random.SeedGenerator(0)

    def loss_of(pixels: Any) -> Any:
        centre, log_variance = tf.split(encode(pixels), 2, -1)
        code = centre + keras.random.normal(centre.shape, seed=generator) * tf.exp(0.5 * log_variance)
        misfit = tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(pixels, decode(code)), -1)
        return tf.reduce_mean(misfit - 0.5 * tf.reduce_sum(1 + log_variance - centre**2 - tf.exp(log_variance), -1))

    return caller(adam_step(encode.weights + decode.weights, loss_of), xla, np.float32(noise(128, 784) > 0))


@workload
def pinn_f64(xla: bool) -> Call:
    """A network that learns a solution of Burgers' equation, so its loss has a second derivative."""
    network = dense_network(2, [32, 32, 32, 32, 1], "tanh", "float64")

    def loss_of(place: Any, time: Any) -> Any:
        speed = network(tf.concat([place, time], -1))
        by_place, by_time = tf.gradients(speed, [place, time])
        return tf.reduce_mean(tf.square(by_time + speed * by_place - 0.003 * tf.gradients(by_place, place)[0]))

    return caller(adam_step(network.weights, loss_of), xla, *np.float64(noise(2, 2000, 1)))
