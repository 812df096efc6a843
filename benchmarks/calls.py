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


WORKLOADS = {
    **{f"MobileNetV2-{way.__name__.lower()}": way(SUITE["MobileNetV2"]) for way in (Eager, Predict, Signature)},
    **{f"MLP-{way.__name__.lower()}": way(SUITE["MLP"]) for way in (Eager, Predict)},
    "ConvNeXtTiny": Function(convnext),
}
