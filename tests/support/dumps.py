"""Graphs to dump."""

import numpy as np
import tensorflow as tf

from support.bridge import assert_offloaded, bridged, function
from tfbridge.dumps.picture import Box, Link, Picture

HOSTILE = [
    "</script><script>window.ran = 1</script>",
    '<img src=x onerror="window.ran = 1">',
    '"]; a -> b; c [label="',
    "\\N \\G &lt; \\",
    "<!--<script> $data ${script}",
    "two\nlines \u2028 名前",
    "__proto__",
]


def dump(root, fn, *args):
    """Run `fn` once, and return its graph's folder."""
    with bridged(dump_dir=root):
        function(fn)(*args)
        assert_offloaded(share=0)
    (folder,) = root.iterdir()
    return folder


def split_model():
    """A function that a determinant cuts in two, and its argument."""
    generator = np.random.default_rng(0)
    shapes = [(64, 128), (128,), (128, 16), (1, 10), (8, 10)]
    w1, b1, w2, w3, total = (tf.Variable(generator.normal(0, 0.1, shape).astype(np.float32)) for shape in shapes)

    def model(x):
        hidden = tf.nn.relu(tf.nn.bias_add(tf.matmul(x, w1), b1), name="encoder/hidden")
        matrices = tf.reshape(tf.matmul(hidden, w2, name="encoder/project"), [8, 1, 4, 4], name="encoder/matrices")
        logits = tf.matmul(tf.linalg.det(matrices, name="volume"), w3, name="head/logits")
        scores = tf.nn.softmax(logits, name="head/scores")
        total.assign_add(scores, name="head/total", read_value=False)
        return tf.argmax(scores, axis=1, name="head/label")

    return model, tf.ones([8, 64])


def hostile_picture():
    """TensorFlow refuses most of these names, but reasons quote attributes too."""
    boxes = [Box(text, "declined", text, text, text, [(text, text)]) for text in HOSTILE]
    inside = Picture([Box(text, "offloaded", text, text) for text in HOSTILE], [])
    cluster = Box(HOSTILE[0], "cluster", HOSTILE[1], HOSTILE[2], inside=inside)
    return Picture([*boxes, cluster], [Link(at, len(boxes), "shared", [text]) for at, text in enumerate(HOSTILE)])
