"""Runs MobileNetV2 in plain TensorFlow and under tfbridge. It downloads nothing: the weights are random."""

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

plain = tf.function(lambda x: model(x, training=False))
expected = plain(image).numpy()

tfbridge.enable()
bridged = tf.function(lambda x: model(x, training=False))
tfbridge.warm_up(bridged, image)  # Optional: without it, the first calls run in TensorFlow.

ratio = speedup(lambda: plain(image).numpy(), lambda: bridged(image).numpy())
difference = np.abs(bridged(image).numpy() - expected).max()
stats = tfbridge.stats()
print(f"speed-up            {ratio:.1f}x")
print(f"largest difference  {difference:.1e} (outputs reach {np.abs(expected).max():.1f})")
print(f"share offloaded     {stats.nodes_offloaded / stats.nodes_seen:.0%} of {stats.nodes_seen} nodes")
print(f"calls in ORT        {stats.backend_runs} of {stats.backend_runs + stats.tensorflow_runs}")
