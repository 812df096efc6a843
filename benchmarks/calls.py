"""The other ways in which people call a model for one request."""

import tempfile
from functools import partial

import keras
import tensorflow as tf

from .contestants import Call, Function
from .models import SUITE, Benchmark, noise


class Eager(Function):
    def __call__(self, xla: bool) -> Call:
        model, x = self.load()
        return lambda: model(x).numpy()


class Predict(Function):
    def __call__(self, xla: bool) -> Call:
        model, x = self.load()
        return partial(model.predict, x, verbose=0)


class Signature(Function):
    def __call__(self, xla: bool) -> Call:
        model, x = self.load()
        with tempfile.TemporaryDirectory() as folder:
            model.export(folder, verbose=False)
            loaded, tensor = tf.saved_model.load(folder), tf.constant(x)
        return lambda: loaded.signatures["serving_default"](tensor)["output_0"].numpy()


def convnext() -> Benchmark:
    keras.utils.set_random_seed(0)
    return keras.applications.ConvNeXtTiny(weights=None, classifier_activation=None), 128 + 50 * noise(1, 224, 224, 3)


class Block(keras.layers.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.convolution, self.norm = keras.layers.Conv2D(32, 3, padding="same"), keras.layers.BatchNormalization()

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x + keras.ops.relu(self.norm(self.convolution(x)))


def own_layers() -> Benchmark:
    keras.utils.set_random_seed(0)
    stem, pool = keras.layers.Conv2D(32, 3, 2), keras.layers.Lambda(lambda x: tf.reduce_mean(x, (1, 2)))
    blocks = [Block() for _ in range(12)]
    return keras.Sequential([keras.Input((32, 32, 3)), stem, *blocks, pool]), noise(1, 32, 32, 3)


WORKLOADS = {
    **{f"MobileNetV2-{way.__name__.lower()}": way(SUITE["MobileNetV2"]) for way in (Eager, Predict, Signature)},
    **{f"MLP-{way.__name__.lower()}": way(SUITE["MLP"]) for way in (Eager, Predict)},
    **{f"OwnLayers-{way.__name__.lower()}": way(own_layers) for way in (Eager, Predict)},
    "ConvNeXtTiny": Function(convnext),
}
