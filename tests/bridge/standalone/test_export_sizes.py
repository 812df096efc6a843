"""Exports whose sizes come from the data or from an argument, or need more than the usual made-up value."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close
from support.cases import floats

Spec = tf.TensorSpec


def ints(*items):
    return np.array(items, np.int32)


def scalar(item):
    return np.array(item, np.int32)


def detections(*shape):
    corners = np.random.default_rng(1).random((*shape, 4), np.float32)
    return corners * 0.4 + np.float32([0, 0, 0.3, 0.3])


def chances(*shape):
    return np.random.default_rng(2).random(shape, np.float32)


def suppress_then_gather(boxes, scores):
    kept = tf.image.non_max_suppression(boxes, scores, 5, 0.4, 0.3)
    padded = tf.pad(tf.gather(scores, kept), [[0, 5 - tf.size(kept)]])
    return tf.gather(boxes, kept) * 2, padded, tf.reduce_max(tf.gather(scores, kept)), tf.shape(kept)[0]


def suppress_each_class(boxes, scores):
    kept = [tf.image.non_max_suppression(boxes, column, 3, 0.4, 0.8) for column in tf.unstack(scores, axis=1)]
    found = tf.concat([tf.gather(boxes, each) for each in kept], 0)
    labels = tf.concat([tf.fill(tf.shape(each), label) for label, each in enumerate(kept)], 0)
    best = tf.math.top_k(found[:, 0], tf.minimum(4, tf.size(labels))).indices
    return tf.gather(found, best), tf.gather(labels, best)


def suppress_padded(boxes, scores):
    kept, count = tf.raw_ops.NonMaxSuppressionV4(
        boxes=boxes,
        scores=scores,
        max_output_size=6,
        iou_threshold=0.4,
        score_threshold=0.3,
        pad_to_max_output_size=True,
    )
    return tf.gather(boxes, kept[:count])


def filter_then_suppress(boxes, scores):
    boxes, scores = (tf.boolean_mask(each, scores > 0.5) for each in (boxes, scores))
    return tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 5))


def keep_aspect(image):
    sizes = tf.cast(tf.shape(image)[1:3], tf.float32)
    return tf.image.resize(image, tf.cast(tf.round(sizes * 7 / tf.reduce_max(sizes)), tf.int32))


BOXES = [Spec([None, 4]), Spec([None])]
SOME_AND_NONE = [[detections(n), chances(n) * top] for n, top in ((20, 1), (1, 1), (7, 0.7), (9, 0.1))]
#: A function, its specs, and calls.
CASES = {
    "suppress_then_gather": (suppress_then_gather, BOXES, SOME_AND_NONE),
    "suppress_padded": (suppress_padded, BOXES, SOME_AND_NONE),
    "filter_then_suppress": (filter_then_suppress, BOXES, SOME_AND_NONE),
    "suppress_each_class": (
        suppress_each_class,
        [Spec([None, 4]), Spec([None, 6])],
        [[detections(n), chances(n, 6) * top] for n, top in ((30, 1), (3, 1), (5, 0.5))],
    ),
    "combined_suppression": (
        lambda boxes, scores: tuple(tf.image.combined_non_max_suppression(boxes, scores, 3, 8, 0.4, 0.5)),
        [Spec([None, None, 1, 4]), Spec([None, None, 3])],
        [[detections(*n, 1), chances(*n, 3) * top] for n, top in (((2, 20), 1), ((1, 2), 1), ((3, 4), 0.1))],
    ),
    "stft": (
        lambda audio: tf.abs(tf.signal.stft(audio, 400, 160, 512)),
        [Spec([None, None])],
        [[floats(1, 1600)], [floats(2, 2345)], [floats(1, 400)]],
    ),
    "long_crop": (
        lambda x: tf.reshape(x[:, :10_000], [tf.shape(x)[0], 100, 100]) + tf.slice(x, [0, 9_900], [-1, 100])[:, None],
        [Spec([None, None])],
        [[floats(1, 10_000)], [floats(2, 12_345)]],
    ),
    "reshape_and_tile": (
        lambda x, shape, counts: tf.tile(tf.reshape(x, shape), counts) + 1,
        [Spec([None]), Spec([2], tf.int32), Spec([2], tf.int32)],
        [
            [floats(12), ints(3, 4), ints(1, 2)],
            [floats(35), ints(-1, 7), ints(3, 1)],
            [floats(4), ints(4, -1), ints(0, 2)],
        ],
    ),
    "tile_too_large_for_the_usual_sizes": (
        tf.tile,
        [Spec([None] * 4), Spec([4], tf.int32)],
        [[floats(2, 1, 3, 2), ints(2, 3, 1, 1)]],
    ),
    "reshape_for_a_product": (
        lambda x, shape: tf.reshape(x, shape) @ floats(10, 3),
        [Spec([6, 20]), Spec([2], tf.int64)],
        [[floats(6, 20), np.int64([12, 10])], [floats(6, 20), np.int64([-1, 10])]],
    ),
    "pad": (
        lambda x, widths: (tf.pad(x, widths), tf.pad(x, widths, "REFLECT")),
        [Spec([None, 4]), Spec([2, 2], tf.int32)],
        [[floats(3, 4), ints([0, 2], [1, 3])], [floats(1, 4), ints([0, 0], [0, 0])]],
    ),
    "slice": (
        lambda x, begin, size: tf.slice(x, begin, size) * 2,
        [Spec([None, 5, 3]), Spec([3], tf.int32), Spec([3], tf.int32)],
        [[floats(4, 5, 3), ints(1, 0, 2), size] for size in (ints(2, 3, 1), ints(-1, 5, -1), ints(0, -1, 1))],
    ),
    "indexing": (
        lambda x, a, b: (x[a:b, ..., b:], x[None, :, a]),
        [Spec([None, 6, 5]), Spec([], tf.int32), Spec([], tf.int32)],
        [[floats(4, 6, 5), scalar(a), scalar(b)] for a, b in ((1, 3), (-3, -1), (-6, 99), (2, 0))],
    ),
    "resize": (
        lambda image, size: (tf.image.resize(image, size), tf.image.resize(image, size, "nearest")),
        [Spec([None, None, None, 3]), Spec([2], tf.int32)],
        [[floats(2, 4, 6, 3), size] for size in (ints(7, 3), ints(4, 6), ints(4, 9), ints(8, 12), ints(1, 1))],
    ),
    "resize_to_a_constant": (
        lambda image: tf.image.resize(image, [8, 8]),
        [Spec([1, None, None, 3])],
        [[floats(1, *size, 3)] for size in ((8, 8), (8, 5), (4, 4), (20, 3))],
    ),
    "keep_aspect": (keep_aspect, [Spec([1, None, None, 3])], [[floats(1, 9, 14, 3)], [floats(1, 7, 4, 3)]]),
    "sequence_mask": (
        lambda lengths: tf.sequence_mask(lengths, dtype=tf.float32),
        [Spec([None], tf.int32)],
        [[ints(1, 5, 2)], [ints(0, 0)]],
    ),
    "top_k": (lambda x, k: tuple(tf.math.top_k(x, k)), [Spec([None]), Spec([], tf.int32)], [[floats(5), scalar(2)]]),
    "axis": (tf.cumsum, [Spec([3, 4]), Spec([], tf.int32)], [[floats(3, 4), scalar(axis)] for axis in (0, 1, -1)]),
}


@pytest.mark.parametrize("name", CASES)
def test_other_sizes(name, exported):
    fn, specs, calls = CASES[name]
    session = exported(fn, *specs)
    for arrays in calls:
        assert_close(session(*arrays), tf.nest.flatten(fn(*map(tf.constant, arrays))))


@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        ("reshape_and_tile", [floats(12), ints(5, -1), ints(1, 1)]),
        ("reshape_and_tile", [floats(12), ints(0, -1), ints(1, 1)]),
        ("slice", [floats(4, 5, 3), ints(1, 0, 2), ints(4, 1, 1)]),
        ("long_crop", [floats(1, 9_999)]),
    ],
)
def test_what_tensorflow_rejects_fails(name, arrays, exported):
    fn, specs, _ = CASES[name]
    with pytest.raises((tf.errors.InvalidArgumentError, ValueError)):
        fn(*arrays)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        exported(fn, *specs)(*arrays)


@pytest.mark.parametrize("name", ["slice", "indexing", "resize_to_a_constant", "combined_suppression"])
def test_common_operands_need_no_branches(name, tmp_path):
    fn, specs, _ = CASES[name]
    path = tfbridge.export(fn, tmp_path / "m.onnx", *specs)
    assert "If" not in {node.op_type for node in onnx.load(path).graph.node}


def test_variants_share_their_weights(tmp_path):
    weights = tf.constant(floats(64, 512))

    def fn(x):
        rows = tf.boolean_mask(x, x[:, 0] > 0)
        return tf.reduce_max(rows @ weights, 0) + tf.reduce_sum(x @ weights, 0)

    path = tfbridge.export(fn, tmp_path / "m.onnx", Spec([None, 64]))
    assert "If" in {node.op_type for node in onnx.load(path).graph.node}
    assert path.stat().st_size < 1.2 * weights.numpy().nbytes
    for x in (floats(9, 64), -abs(floats(2, 64))):
        assert_close(onnxruntime.InferenceSession(path).run(None, {"x": x}), fn(x))
