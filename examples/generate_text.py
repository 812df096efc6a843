"""Generates text with distilgpt2, and prints the tokens a second of plain TensorFlow, of tfbridge, and of int8.

Needs `pip install ".[examples]"`, and downloads the model from huggingface.co.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import keras_hub
import numpy as np
import tensorflow as tf
from tokenizers import Tokenizer

import tfbridge

MODEL = "distilbert/distilgpt2"
CONTEXT = 1024
SETTINGS = {"plain TensorFlow": None, "tfbridge": "exact", "tfbridge, int8": "int8"}


def generator(model: Any, prompt: list[int], count: int) -> Callable[[], Any]:
    """A function that has not run yet, since a graph keeps the settings under which it first ran."""
    padded = np.array([prompt + [0] * count], np.int32)
    inputs = {"token_ids": tf.constant(padded), "padding_mask": tf.constant([[True] * len(prompt) + [False] * count])}
    return partial(tf.function(lambda inputs: model.generate_step(inputs)["token_ids"][0]), inputs)


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to serve a neural network on a CPU is")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_pretrained(MODEL)
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt or not 1 <= options.tokens <= CONTEXT - len(prompt):
        parser.error(
            f"got {len(prompt)} and {options.tokens} tokens; each must be 1 or more, and both {CONTEXT} at most"
        )
    model = keras_hub.models.CausalLM.from_preset(f"hf://{MODEL}", preprocessor=None)
    model.compile(sampler="greedy", jit_compile=False)

    for name, precision in SETTINGS.items():
        generate = generator(model, prompt, options.tokens)
        if precision:
            tfbridge.enable(precision=precision)
        tokens = tfbridge.warm_up(generate) if precision else generate()
        rate = options.tokens / statistics.median(seconds(generate) for _ in range(3))
        print(f"{name}: {rate:.1f} tokens a second\n    {tokenizer.decode(tokens.numpy().tolist())!r}")


if __name__ == "__main__":
    main()
