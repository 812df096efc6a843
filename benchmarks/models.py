"""The benchmark models. Each function returns a Keras model with seeded weights, and one input for it."""

from collections.abc import Callable
from functools import partial

import keras
import numpy as np
from keras import layers

from .contestants import Function

Benchmark = tuple[keras.Model, np.ndarray]


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def image_classifier(application: str, batch: int = 1) -> Benchmark:
    keras.utils.set_random_seed(0)
    build = getattr(keras.applications, application)
    model = build(weights=None, input_shape=(224, 224, 3), classifier_activation=None)
    images = noise(max(batch, 4), 224, 224, 3)
    # With random weights the activations would fade to nothing, so batch norm takes its statistics from the input.
    for norm in (layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)):
        norm.momentum = 0.0
    model(images, training=True)
    return model, images[:batch]


def encoder(blocks: int = 4, width: int = 384, heads: int = 6, tokens: int = 128) -> Benchmark:
    keras.utils.set_random_seed(0)
    hidden = embeddings = keras.Input((tokens, width))
    for _ in range(blocks):
        attended = layers.MultiHeadAttention(heads, width // heads)(hidden, hidden)
        hidden = layers.LayerNormalization()(hidden + attended)
        expanded = layers.Dense(4 * width, activation="gelu")(hidden)
        hidden = layers.LayerNormalization()(hidden + layers.Dense(width)(expanded))
    return keras.Model(embeddings, hidden), noise(1, tokens, width)


def stack(shape: tuple[int, ...], body: Callable[[], list[layers.Layer]]) -> Benchmark:
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input(shape), *body(), layers.Dense(10)]), noise(1, *shape)


#: The models that the bridge was tuned on.
SUITE: dict[str, Callable[[], Benchmark]] = {
    "MobileNetV2": partial(image_classifier, "MobileNetV2"),
    "EfficientNetB0": partial(image_classifier, "EfficientNetB0"),
    "ResNet50": partial(image_classifier, "ResNet50"),
    "ResNet50-batch8": partial(image_classifier, "ResNet50", batch=8),
    "Encoder": encoder,
    "LSTM": partial(stack, (100, 32), lambda: [layers.LSTM(128)]),
    "MLP": partial(stack, (128,), lambda: [layers.Dense(128, activation="relu") for _ in range(4)]),
}

#: Others of the same families.
RELATIVES: dict[str, Callable[[], Benchmark]] = {
    "MobileNetV3Small": partial(image_classifier, "MobileNetV3Small"),
    "DenseNet121": partial(image_classifier, "DenseNet121"),
    "InceptionV3": partial(image_classifier, "InceptionV3"),
    "Encoder-short": partial(encoder, blocks=2, width=256, heads=4, tokens=32),
    "GRU": partial(stack, (100, 32), lambda: [layers.GRU(128)]),
}

WORKLOADS = {name: Function(build) for name, build in (SUITE | RELATIVES).items()}
