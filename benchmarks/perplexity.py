"""Measures what int8 and int4 cost distilgpt2 on a text: `python -m benchmarks.perplexity book.txt`.

Needs `pip install ".[examples]"`, and downloads the model from huggingface.co.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tfbridge

from .__main__ import table

MODEL = "distilbert/distilgpt2"
PASSAGES = 8  # Decoded side by side.


def predictions(model: Any, ids: np.ndarray, width: int) -> tuple[float, np.ndarray]:
    """The perplexity, and the likeliest token after each one, when the model is given `width` tokens a call."""
    sizes = model.backbone

    @tf.function
    def step(tokens: tf.Tensor, following: tf.Tensor, cache: tf.Tensor, position: tf.Tensor) -> Any:
        logits, _, cache = model.call_with_cache(tokens, cache, position)
        return tf.gather(tf.nn.log_softmax(logits), following, batch_dims=2), tf.argmax(logits, -1), cache

    length = ids.shape[1] - 1
    cache = tf.zeros([len(ids), sizes.num_layers, 2, length, sizes.num_heads, sizes.hidden_dim // sizes.num_heads])
    scores, choices = [], []
    for start in range(0, length, width):
        window = ids[:, start : start + width + 1]
        score, choice, cache = step(window[:, :-1], window[:, 1:], cache, tf.constant(start))
        scores.append(score)
        choices.append(choice)
    return float(np.exp(-np.mean(scores))), np.concatenate(choices, 1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.perplexity", description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file, whose start is used")
    parser.add_argument("--length", type=int, default=128, help=f"tokens in each of {PASSAGES} passages")
    options = parser.parse_args()
    if not 1 <= options.length <= 1024:
        parser.error(f"--length is {options.length}; the model takes 1 to 1024 tokens")
    try:
        text = " ".join(options.text.read_text(encoding="utf-8-sig").split())
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.text}: {error}")

    import keras_hub
    from tokenizers import Tokenizer

    tokens, needed = Tokenizer.from_pretrained(MODEL).encode(text).ids, PASSAGES * (options.length + 1)
    if len(tokens) < needed:
        parser.error(f"{options.text} has {len(tokens)} tokens, and {needed} are needed")
    ids = np.array(tokens[:needed], np.int32).reshape(PASSAGES, -1)
    model = keras_hub.models.CausalLM.from_preset(f"hf://{MODEL}", preprocessor=None)
    exact, expected = predictions(model, ids, options.length)
    rows = [["plain TensorFlow", "", f"{exact:.2f}", "", ""]]
    for precision, width in (("int8", 1), ("int4", 1), ("int8", options.length)):
        tfbridge.enable(precision=precision, policy="strict")
        tfbridge.reset_stats()
        perplexity, choices = predictions(model, ids, width)
        if tfbridge.stats().tensorflow_runs or perplexity == exact:
            raise RuntimeError(f"{precision} did not answer every call:\n{tfbridge.report()}")
        change, agreement = perplexity / exact - 1, np.mean(choices == expected)
        rows.append([precision, str(PASSAGES * width), f"{perplexity:.2f}", f"{change:+.1%}", f"{agreement:.1%}"])
    table(["Precision", "Rows a call", "Perplexity", "Change", "Same next token"], rows)


if __name__ == "__main__":
    main()
