"""Products of few rows under int8, and all under int4, keep their weights in blocks."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_offloaded, bridged, function
from tfbridge.deviation import norm_error

LIMITS = {"int8": (1e-4, 0.015), "int4": (0.02, 0.12)}  # Of the error: more than rounding, and about one step.


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def run(model, x, precision, folder):
    """The error against TensorFlow, and the bits of each product in blocks."""
    expected = model(x).numpy()
    with bridged(precision=precision, dump_dir=folder):
        actual = function(model)(x).numpy()
        assert_offloaded()
        assert tfbridge.report().clusters[0].precision == precision
    nodes = [node for path in folder.rglob("*.onnx") for node in onnx.load(path).graph.node]
    bits = {attr.i for node in nodes if node.op_type == "MatMulNBits" for attr in node.attribute if attr.name == "bits"}
    return norm_error([actual], [expected]), bits


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize(
    ("terms", "outputs", "transposed"), [(256, 40, False), (200, 33, True), (75, 700, False), (9, 64, False)]
)
def test_any_size_of_product(precision, terms, outputs, transposed, tmp_path):
    matrix = noise(terms, outputs)
    matrix[:, 1], matrix[:32, 2] = 0, np.abs(matrix[:32, 2])  # Blocks of zeros, and of one sign.
    weights, bias = tf.Variable(matrix.T if transposed else matrix), tf.Variable(noise(outputs))
    model = lambda x: tf.nn.bias_add(tf.matmul(x, weights, transpose_b=transposed), bias)  # noqa: E731
    error, bits = run(model, noise(3, terms, seed=1), precision, tmp_path)
    assert LIMITS[precision][0] < error < LIMITS[precision][1] and bits == {int(precision[3:])}


@pytest.mark.parametrize(("precision", "bits"), [("int8", set()), ("int4", {4})])
def test_many_rows_use_blocks_only_with_four_bits(precision, bits, tmp_path):
    weights = tf.Variable(noise(64, 64))
    assert run(lambda x: x @ weights, noise(2, 20, 64, seed=1), precision, tmp_path)[1] == bits


@pytest.mark.parametrize(("precision", "rows"), [("int8", 1), ("int8", 32), ("int4", 1)])
def test_channels_with_large_gains_cost_the_others_no_precision(precision, rows, tmp_path):
    """As in GPT-2: they hold huge values, which shift all logits alike."""
    gains, matrix = np.ones(192, np.float32), noise(192, 300)
    gains[[5, 150]], matrix[[5, 150]] = 300, 0.2
    gains, weights = tf.Variable(gains), tf.Variable(matrix)

    def logits(x):
        y = (x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-6) * gains) @ weights
        return y - tf.reduce_mean(y, -1, keepdims=True)

    assert run(logits, noise(rows, 192, seed=1), precision, tmp_path)[0] < LIMITS[precision][1] * 1.5
