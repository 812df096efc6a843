"""The latency of a served model: a SavedModel that resizes a photo of any size and classifies it."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from .models import image_classifier

CLIENTS = (1, 4, 16)
_SIDES, _REQUESTS = range(160, 481), 480


def save(folder: str) -> None:
    model, _ = image_classifier("MobileNetV2")
    module = tf.Module()
    module.weights = [each.value for each in model.weights]

    def classify(photo: tf.Tensor) -> dict[str, tf.Tensor]:
        scores, classes = tf.math.top_k(model(tf.image.resize(photo, [224, 224])[None] / 127.5 - 1)[0], 5)
        return {"scores": scores, "classes": classes}

    tf.saved_model.save(module, folder, tf.function(classify, [tf.TensorSpec([None, None, 3], tf.uint8)]))


def latencies_ms(folder: str, clients: int, bridged: bool) -> list[float]:
    """The median and the 99th percentile, from the first request after the warm-up. Each client is a thread."""
    random = np.random.default_rng(0)
    photos = [random.integers(0, 256, (*random.choice(_SIDES, 2), 3), np.uint8) for _ in range(_REQUESTS)]
    if bridged:
        import tfbridge

        tfbridge.enable(remember=False)
    loaded = tf.saved_model.load(folder)

    def answer(photo: np.ndarray) -> float:
        start = time.perf_counter()
        loaded.signatures["serving_default"](photo=photo)["classes"].numpy()
        return time.perf_counter() - start

    if bridged:
        tfbridge.warm_up(loaded, open_sizes=_SIDES)
    else:
        answer(photos[0]), answer(photos[1])
    with ThreadPoolExecutor(clients) as pool:
        return [1e3 * each for each in np.percentile(list(pool.map(answer, photos)), [50, 99])]
