"""Constant arithmetic and padding go into the op next to them, unless that would change the answer."""

import numpy as np
import pytest
import tensorflow as tf

from support.cases import floats
from support.structure import batch_norm, conv, dense, models, ops

IMAGE, ROWS = floats(2, 6, 6, 8), floats(2, 5, 8)
BORDER = [[0, 0], [1, 0], [1, 1], [0, 0]]
ARITHMETIC = {"Add", "Sub", "Mul", "Div", "BatchNormalization"}

FOLDED = {
    "batch norm": lambda x: batch_norm(conv(x, 8)),
    "fused batch norm": lambda x: batch_norm(conv(x, 8) + floats(8), fused=True),
    "reversed": lambda x: (floats(8) - conv(x, 8)) / floats(8, low=1),
    "depthwise": lambda x: batch_norm(tf.nn.depthwise_conv2d(x, floats(3, 3, 8, 2), [1] * 4, "SAME")),
    "transposed": lambda x: batch_norm(tf.nn.conv2d_transpose(x, floats(2, 2, 3, 8), [tf.shape(x)[0], 12, 12, 3], 2)),
    "dense": lambda x: batch_norm(dense(x, 4)),
    "heads": lambda x: (tf.einsum("bhwc,cnd->bhwnd", x, floats(8, 2, 3)) + floats(2, 3)) * 0.3,
}


@pytest.mark.parametrize("name", FOLDED)
@pytest.mark.parametrize("changing", [(), (0,)], ids=["fixed", "changing"])
def test_arithmetic_is_folded(name, changing):
    assert not ARITHMETIC & set(ops(FOLDED[name], IMAGE, changing=changing))


KEPT = {
    "varies over the image": lambda x: conv(x, 8) * floats(6, 1),
    "widens the result": lambda x: conv(x, 1) * floats(4),
    "infinite": lambda x: tf.nn.bias_add(conv(x, 8), floats(8)) * np.float32([np.inf] + [1] * 7),
    "divides by the result": lambda x: floats(8) / (tf.abs(conv(x, 8)) + 1),
    "varies over the rows": lambda x: dense(x, 6) * floats(6, 1),
}


@pytest.mark.parametrize("name", KEPT)
def test_arithmetic_is_kept(name):
    assert ARITHMETIC & set(ops(KEPT[name], IMAGE))


def test_a_result_with_two_readers_is_computed_once():
    def forked(x):
        y = dense(x, 8)
        return y, y * floats(8)

    found = ops(forked, ROWS)
    assert (found["Gemm"] + found["MatMul"], found["Mul"]) == (1, 1)


def test_a_shift_after_a_residual_sum_is_folded():
    def residual(x):
        x = tf.nn.relu(conv(x, 8))
        return conv(tf.nn.relu((tf.nn.bias_add(conv(x, 8, seed=1), floats(8)) * floats(8) + x) + floats(8, seed=1)), 4)

    assert ops(residual, IMAGE) == {"Transpose": 2, "Conv": 3, "Relu": 2, "Add": 1}


def test_a_batch_norm_after_an_activation_is_one_op():
    found = ops(lambda x: conv(batch_norm(tf.nn.relu(conv(x, 5))), 4), IMAGE)
    assert found == {"Transpose": 2, "Conv": 2, "Relu": 1, "BatchNormalization": 1}


@pytest.mark.parametrize(
    ("fn", "pads"),
    [
        (lambda x: conv(tf.pad(x, BORDER), 4, stride=2), 0),
        (lambda x: conv(tf.pad(x, BORDER, constant_values=1), 4), 1),
        (lambda x: conv(tf.pad(x, BORDER, "REFLECT"), 4), 1),
        (lambda x: conv(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 1]]), 4), 1),
        (lambda x: conv(tf.pad(x, BORDER), 4, size=1), 1),
        (lambda x: tf.nn.max_pool2d(tf.pad(tf.nn.relu(conv(x, 8)), BORDER), 3, 2, "VALID"), 0),
        (lambda x: tf.nn.max_pool2d(tf.pad(conv(x, 8) - 9, BORDER), 3, 2, "VALID"), 1),
    ],
)
def test_only_harmless_padding_is_merged(fn, pads):
    assert ops(fn, IMAGE)["Pad"] == pads


@pytest.mark.parametrize("changing", [(), (0, 1, 2)], ids=["fixed", "changing"])
@pytest.mark.parametrize("shown", [False, True])
def test_pixels_that_a_stride_skips_are_not_computed(changing, shown):
    def stage(x):
        x = tf.nn.relu(conv(x, 8))
        y = tf.nn.relu(x + conv(tf.nn.relu(conv(x, 4)), 8, size=1))
        return conv(y, 4, 1, 2), conv(y, 5, 1, 2), *[y] * shown

    nodes = models(stage, floats(2, 7, 6, 3), changing=changing)[-1].graph.node
    windows = [{a.name: list(a.ints) for a in node.attribute} for node in nodes if node.op_type == "Conv"]
    assert any(w["kernel_shape"] == [3, 3] and w["strides"] == [2, 2] for w in windows) != shown


def test_gradients_keep_their_answers():
    def gradients(x, kernel):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = tf.nn.max_pool2d(tf.nn.silu(batch_norm(tf.nn.conv2d(x, kernel, 1, "SAME"))), 2, 2, "VALID")
            loss = tf.reduce_sum(conv(y, 4) ** 2)
        return tape.gradient(loss, [x, kernel])

    assert ops(gradients, IMAGE, floats(3, 3, 8, 8) / 8)["ConvTranspose"] == 2
