"""Measures what int8 costs on real weights: `python -m benchmarks.accuracy`.

Needs `pip install ".[examples]"`, and downloads two models from huggingface.co.
"""

import argparse
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

import tfbridge
from tfbridge import deviation

from .__main__ import table

RESNET, MINILM = "timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"
PHOTOS = ("astronaut", "brick", "camera", "chelsea", "coffee", "coins", "rocket", "stereo_motorcycle")
CONFIDENT = 0.5  # The probability that exact gives its first class.

SUBJECTS = ("The cat", "My neighbour's youngest daughter", "A retired judge", "Nobody in the research department")
DEEDS = ("fell asleep", "repaired the old radio", "paid 40 euros for a taxi", "refused to explain the quarterly loss")
SETTINGS = ("", " yesterday", " on the night train to Vienna", ", although the storm had cut the power for two days")


def crops(count: int, seed: int) -> np.ndarray:
    """Random squares, from 40% to all of a photo's shorter side, as ImageNet models expect them."""
    import skimage.data

    loaded = (getattr(skimage.data, name)() for name in PHOTOS)
    photos = [np.atleast_3d(each[0] if isinstance(each, tuple) else each) for each in loaded]
    generator, squares = np.random.default_rng(seed), []
    for photo in itertools.islice(itertools.cycle(photos), count):
        side = int(min(photo.shape[:2]) * generator.uniform(0.4, 1))
        top, left = (generator.integers(size - side + 1) for size in photo.shape[:2])
        square = photo[top : top + side, left : left + side, :3]
        squares.append(tf.image.resize(square, (224, 224), antialias=True).numpy() * np.ones(3))
    return ((np.stack(squares) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)


def both_ways(
    body: Callable[[tf.Tensor], tf.Tensor], spec: tf.TensorSpec, inputs: Sequence[np.ndarray], samples: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each input's result in plain TensorFlow, and in int8 after a warm-up on `samples`."""
    plain, lowered = (tf.function(lambda x: body(x), input_signature=[spec]) for _ in range(2))
    tfbridge.disable()
    exact = np.concatenate([plain(x) for x in inputs])
    tfbridge.enable(precision="int8", policy="strict")
    tfbridge.warm_up(lowered, samples)
    tfbridge.reset_stats()
    results = np.concatenate([lowered(x) for x in inputs])
    if tfbridge.stats().tensorflow_runs or np.array_equal(results, exact):
        raise RuntimeError(f"int8 did not answer every call:\n{tfbridge.report()}")
    return exact, results


def errors(actual: np.ndarray, exact: np.ndarray) -> str:
    """By the measure that `precision_limit` bounds, over single calls."""
    found = [deviation.norm_error([got], [want]) for got, want in zip(actual, exact)]
    return f"median {np.median(found):.3f}, largest {max(found):.3f}"


def resnet(count: int, calibration: int) -> dict[str, Any]:
    import keras_hub

    model = keras_hub.models.ImageClassifier.from_preset(f"hf://{RESNET}", preprocessor=None)
    spec, images = tf.TensorSpec([None, 224, 224, 3]), list(crops(count, seed=0)[:, None])
    exact, lowered = both_ways(lambda x: model(x, training=False), spec, images, crops(calibration, seed=1))
    shares = [tf.nn.softmax(logits).numpy() for logits in (lowered, exact)]
    agrees, confident = exact.argmax(1) == lowered.argmax(1), shares[1].max(1) >= CONFIDENT
    return {
        f"Top-1 agreement, all {count} crops": f"{agrees.mean():.1%}",
        f"Top-1 agreement, the {confident.sum()} where exact is confident": f"{agrees[confident].mean():.1%}",
        "Error of the logits": errors(lowered, exact),
        "Error of the probabilities": errors(*shares),
    }


def minilm() -> dict[str, Any]:
    import keras_hub
    from tokenizers import Tokenizer

    backbone, tokenizer = keras_hub.models.Backbone.from_preset(f"hf://{MINILM}"), Tokenizer.from_pretrained(MINILM)
    tokenizer.no_padding()
    sentences = [f"{who} {did}{how}." for who, did, how in itertools.product(SUBJECTS, DEEDS, SETTINGS)]
    tokens = [np.array([tokenizer.encode(sentence).ids], np.int32) for sentence in sentences]

    def embed(ids: tf.Tensor) -> tf.Tensor:
        inputs = {"token_ids": ids, "segment_ids": tf.zeros_like(ids), "padding_mask": tf.ones_like(ids)}
        return tf.math.l2_normalize(tf.reduce_mean(backbone(inputs)["sequence_output"], 1), -1)

    exact, lowered = both_ways(embed, tf.TensorSpec([None, None], tf.int32), tokens, tokens[0])
    cosines = (exact * lowered).sum(1)
    return {
        f"Cosine to exact, {len(tokens)} sentences": f"mean {cosines.mean():.4f}, least {cosines.min():.4f}",
        "Error of the embedding": errors(lowered, exact),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--crops", type=int, default=256, help="crops to compare on")
    parser.add_argument("--calibration", type=int, default=32, help="other crops, to calibrate on")
    options = parser.parse_args()
    if min(options.crops, options.calibration) < 1:
        parser.error(f"got {options.crops} and {options.calibration} crops; each count must be 1 or more")
    results = {RESNET: resnet(options.crops, options.calibration), MINILM: minilm()}
    table(["Model", "Measure", "int8"], ([name, *row] for name, rows in results.items() for row in rows.items()))


if __name__ == "__main__":
    main()
