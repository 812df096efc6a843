"""Memory and threads, when one model is traced for many shapes. Each figure needs a process of its own."""

import gc
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

import tfbridge

from .pretrained import from_transformers


def resident_mb() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def _sixteen_traces(layer: Callable[..., Any], weight: list[int], count: int, example: list[int]) -> float:
    weights = [tf.Variable(tf.random.normal(weight) / 50) for _ in range(count)]

    @tf.function
    def model(x: Any) -> Any:
        for each in weights:
            x = tf.nn.relu(layer(x, each))
        return x

    before = resident_mb()
    for batch in range(1, 17):
        tfbridge.warm_up(model, tf.ones([batch, *example]))
    assert not tfbridge.is_enabled() or tfbridge.stats().compilations == 16
    return resident_mb() - before


def _threads() -> float:
    tf.config.threading.set_intra_op_parallelism_threads(32)
    if tfbridge.is_enabled():
        tfbridge.enable(policy="always")  # On a few cores, races with so many threads would take minutes.
    _sixteen_traces(tf.matmul, [256, 256], 2, [256, 256])
    return len(os.listdir("/proc/self/task"))


CHECKS: dict[str, Callable[[], float]] = {
    "products-mb": lambda: _sixteen_traces(tf.matmul, [1024, 1024], 16, [1024]),
    "convolutions-mb": lambda: _sixteen_traces(
        lambda x, k: tf.nn.conv2d(x, k, 1, "SAME"), [3, 3, 512, 512], 7, [1, 1, 512]
    ),
    "threads": _threads,
}


def measure(name: str, bridged: bool) -> float:
    """The growth in MB over sixteen traces of 64 MB of weights; or the threads, with TensorFlow set to 32."""
    if bridged:
        tfbridge.enable()
    return CHECKS[name]()


def gpt2_mb(name: str, bridged: bool) -> float:
    """Resident memory after ten request sizes. The weights of distilgpt2 take 312 MB."""
    if bridged:
        tfbridge.enable()
    model = from_transformers("TFGPT2LMHeadModel", name)
    function = tf.function(lambda ids: model(ids).logits[:, -1])
    for length in range(8, 88, 8):
        tfbridge.warm_up(function, tf.ones([1, length], tf.int32))
    assert not bridged or tfbridge.stats().compilations >= 10
    return resident_mb()
