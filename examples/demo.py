"""Calls MobileNetV2 in three ways, with tfbridge off and on. It downloads nothing: the weights are random."""

import keras
import numpy as np
import tensorflow as tf
from comparison import speedup

import tfbridge

keras.utils.set_random_seed(0)
model = keras.applications.MobileNetV2(weights=None, classifier_activation=None)
images = tf.random.normal([4, 224, 224, 3])
for layer in model.layers:  # Fit batch norm to the input, or random weights would give only zeros.
    if isinstance(layer, keras.layers.BatchNormalization):
        layer.momentum = 0.0
model(images, training=True)
image = images[:1]

function = tf.function(lambda x: model(x, training=False))
CALLS = {
    "tf.function": lambda: function(image).numpy(),
    "model(x)": lambda: model(image).numpy(),
    "model.predict(x)": lambda: model.predict(image, verbose=0),
}

tfbridge.enable()
for name, bridged in CALLS.items():
    plain = tfbridge.disabled()(bridged)
    tfbridge.warm_up(bridged)  # Optional: without it, the first calls run in TensorFlow.
    expected = plain()
    difference = np.abs(bridged() - expected).max() / np.abs(expected).max()
    print(
        f"{name:17} {speedup(plain, bridged, rounds=9):4.1f}x as fast, with a relative difference of {difference:.0e}"
    )
print(tfbridge.report().headline())
