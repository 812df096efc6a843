"""Embeds sentences of varying length with all-MiniLM-L6-v2, in plain TensorFlow and under tfbridge.

Needs `pip install ".[examples]"`, and downloads the model from huggingface.co.
"""

import argparse
from typing import Any

import keras_hub
import numpy as np
import tensorflow as tf
from comparison import speedup
from tokenizers import Tokenizer

import tfbridge

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "The cat sleeps.",
    "A kitten is taking a nap on the sofa.",
    "Interest rates rose again in the third quarter, to the dismay of borrowers.",
    "Loans became dearer this autumn.",
    "To get to the station, cross the bridge, turn left at the bakery, and follow the tram lines for half a mile.",
    "Which way is the train?",
]


def tokenize(sentences: list[str]) -> list[tf.Tensor]:
    tokenizer = Tokenizer.from_pretrained(MODEL)
    tokenizer.no_padding()
    return [tf.constant([tokenizer.encode(sentence).ids]) for sentence in sentences]


def embedder(backbone: Any) -> Any:
    """A function from token ids, of any number, to the unit-length mean of their vectors."""

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)])
    def embed(ids: tf.Tensor) -> tf.Tensor:
        inputs = {"token_ids": ids, "segment_ids": tf.zeros_like(ids), "padding_mask": tf.ones_like(ids)}
        return tf.math.l2_normalize(tf.reduce_mean(backbone(inputs)["sequence_output"], 1), -1)

    return embed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    sentences = parser.parse_args().sentences
    backbone, tokens = keras_hub.models.Backbone.from_preset(f"hf://{MODEL}"), tokenize(sentences)

    def run(embed: Any) -> np.ndarray:
        return np.concatenate([embed(ids) for ids in tokens])

    plain, bridged = embedder(backbone), embedder(backbone)
    expected = run(plain)
    tfbridge.enable()
    vectors = tfbridge.warm_up(run, bridged)

    similarity = vectors @ vectors.T - 2 * np.eye(len(vectors))
    for sentence, ids, nearest in zip(sentences, tokens, similarity.argmax(1)):
        print(f"{ids.shape[1]:3} tokens  {sentence[:48]:48}  is nearest to  {sentences[nearest][:48]}")
    ratio, stats = speedup(lambda: run(plain), lambda: run(bridged)), tfbridge.stats()
    print(f"largest difference from TensorFlow: {np.abs(run(bridged) - expected).max():.1e}")
    print(
        f"{ratio:.2f}x faster; {stats.nodes_offloaded} of {stats.nodes_seen} nodes, {stats.compilations} compilations"
    )
    print(f"{stats.backend_runs} cluster calls in ORT, {stats.tensorflow_runs} in TensorFlow")


if __name__ == "__main__":
    main()
