"""Pretrained transformers, called as their libraries' users do. They need the extra `pretrained`, and a download."""

import os
import timeit
from functools import partial
from typing import Any

import numpy as np

from .contestants import Call, caller

GPT2, MINILM = "distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2"
PROMPT = "When the ship came into the harbour at last, the captain said"

GPT2_WEIGHTS, NEW_TOKENS = 81_912_576, 32


def reading_limit() -> tuple[float, float]:
    """The GB/s at which all cores read as many weights as GPT-2 has, and the ms to do so once for each new token."""
    matrix, vector = np.ones((GPT2_WEIGHTS // 768, 768), np.float32), np.ones(768, np.float32)
    seconds = min(timeit.repeat(lambda: matrix @ vector, number=1, repeat=30))
    return matrix.nbytes / seconds / 1e9, seconds * NEW_TOKENS * 1e3


def from_transformers(kind: str, name: str) -> Any:
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import transformers

    return getattr(transformers, kind).from_pretrained(name)


def keras_hub_gpt2(xla: bool) -> Call:
    import keras_hub

    model = keras_hub.models.CausalLM.from_preset(f"hf://{GPT2}")
    model.compile(sampler="greedy", jit_compile=xla)
    return partial(model.generate, PROMPT, max_length=45, stop_token_ids=None)


def transformers_gpt2(xla: bool) -> Call:
    model, tokenizer = (from_transformers(kind, GPT2) for kind in ("TFGPT2LMHeadModel", "AutoTokenizer"))
    ids = np.int32([tokenizer.encode(PROMPT)])
    options = {"max_new_tokens": NEW_TOKENS, "pad_token_id": tokenizer.eos_token_id}
    return caller(lambda ids, mask: model.generate(ids, attention_mask=mask, **options), xla, ids, np.ones_like(ids))


def minilm(lengths: list[int], xla: bool) -> Call:
    model, mask = from_transformers("TFAutoModel", MINILM), np.int32(np.arange(max(lengths)) < np.c_[lengths])
    ids = mask * np.random.default_rng(0).integers(2000, 9000, mask.shape, np.int32)
    return caller(lambda ids, mask: model(ids, attention_mask=mask).last_hidden_state, xla, ids, mask)


WORKLOADS = {
    "keras-hub-gpt2": keras_hub_gpt2,
    "transformers-gpt2": transformers_gpt2,
    "minilm-short": partial(minilm, [16]),
    "minilm-long": partial(minilm, [256, 200, 130, 70]),
}
