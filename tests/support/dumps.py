"""Graphs to dump."""

import json
import re

import numpy as np
import tensorflow as tf

from support.bridge import assert_offloaded, bridged, function
from tfbridge.dumps.boxes import Box, Link, Picture, Variable

HOSTILE = [
    "</script><script>window.ran = 1</script>",
    '<img src=x onerror="window.ran = 1">',
    '"]; a -> b; c [label="',
    "\\N \\G &lt; \\",
    "<!--<script> $data ${script}",
    "two\nlines \u2028 名前",
    "__proto__",
]


def dump(root, fn, *args, **settings):
    """Run `fn` once, and return its graph's folder."""
    with bridged(dump_dir=root, **settings):
        function(fn)(*args)
        assert_offloaded(share=0)
    (folder,) = root.glob("graph_*")
    return folder


def page_data(folder, part="data"):
    html = (folder / "graph.html").read_text(encoding="utf-8")
    return json.loads(re.search(f'<script id="{part}" type="application/json">(.*)</script>', html)[1])


def split_model():
    """A function that a singular value cuts in two, and its argument."""
    generator = np.random.default_rng(0)
    shapes = [(64, 128), (128,), (128, 16), (1, 10), (8, 10)]
    w1, b1, w2, w3, total = (tf.Variable(generator.normal(0, 0.1, shape).astype(np.float32)) for shape in shapes)

    def model(x):
        hidden = tf.nn.relu(tf.nn.bias_add(tf.matmul(x, w1), b1), name="encoder/hidden")
        matrices = tf.reshape(tf.matmul(hidden, w2, name="encoder/project"), [8, 1, 16], name="encoder/matrices")
        logits = tf.matmul(tf.linalg.svd(matrices, compute_uv=False, name="volume"), w3, name="head/logits")
        scores = tf.nn.softmax(logits, name="head/scores")
        total.assign_add(scores, name="head/total", read_value=False)
        return tf.argmax(scores, axis=1, name="head/label")

    return model, tf.ones([8, 64])


def training_step():
    """A step that reads its kernel several times and assigns its count twice, and its argument."""
    kernel = tf.Variable(tf.ones([64, 32]), name="dense/kernel")
    rate, count = tf.Variable(0.1, name="rate"), tf.Variable(0.0, name="count")
    table = tf.Variable(tf.ones([5, 2]), name="table")

    def step(x):
        with tf.GradientTape() as tape, tf.name_scope("dense"):
            loss = tf.reduce_sum(tf.tanh(tf.matmul(x, kernel))) + tf.reduce_sum(kernel * kernel)
        kernel.assign_sub(rate * tape.gradient(loss, kernel), read_value=False)
        count.assign_add(loss, read_value=False)
        count.assign_add(loss * 2, read_value=False)
        tf.raw_ops.ResourceScatterMax(resource=table.handle, indices=[1], updates=[[loss, loss]])
        return loss

    return step, tf.ones([8, 64])


def loop_with_a_branch():
    """A loop and a branch in it that random numbers keep in TensorFlow, behind many other nodes, and its argument."""
    weight = tf.Variable(tf.eye(8))

    def turn(count, y):
        noisy = lambda: tf.tanh(y @ weight) + tf.random.shuffle(y, name="noise")  # noqa: E731
        return count + 1, tf.cond(tf.reduce_sum(y) > 0, noisy, lambda: tf.sin(y) * 2, name="choice")

    def model(x):
        for _ in range(12):
            x = tf.math.bessel_i0e(x)
        return tf.while_loop(lambda count, y: count < 3, turn, [0, x], name="steps")[1]

    return model, tf.ones([8, 8])


def hostile_picture():
    """TensorFlow refuses most of these names, but reasons quote attributes too."""
    boxes = [Box(text, "declined", text, text, text, [(text, text)], variables={text: "read"}) for text in HOSTILE]
    inside = Picture([Box(text, "offloaded", text, text) for text in HOSTILE], [])
    cluster = Box(HOSTILE[0], "cluster", HOSTILE[1], HOSTILE[2], inside=inside)
    links = [Link(at, len(boxes), "shared", [text]) for at, text in enumerate(HOSTILE)]
    return Picture([*boxes, cluster], links, {text: Variable(text, text, None, "read") for text in HOSTILE})
