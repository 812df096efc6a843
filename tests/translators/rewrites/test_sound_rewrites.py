"""Programs that come close to a rewrite's pattern, with the values at which the rewrite would be wrong."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import arrays, assert_close, bridged, compare, function
from support.cases import floats
from support.own_ops import ops_written
from support.structure import conv, counts, dense, ops

ROWS, IMAGE = floats(4, 32), floats(1, 6, 6, 16)
POSITIVE = np.abs(floats(32, 16)) + 0.1


def relatively(actual, expected):
    for got, want in zip(arrays(actual), arrays(expected), strict=True):
        np.testing.assert_allclose(got, want, rtol=2e-4, atol=0)


def later(fn, usual, unusual, check=relatively):
    """Checks the answer for `unusual`, after ORT has answered `usual`. Returns whether TensorFlow gave it."""
    expected = function(fn)(unusual)
    with bridged(policy="always"):
        offloaded = function(fn)
        offloaded(usual)
        assert (tfbridge.stats().backend_runs, tfbridge.stats().tensorflow_runs) == (1, 0)
        check(offloaded(unusual), expected)
        return tfbridge.stats().tensorflow_runs == 1


def test_a_mask_cancels_before_it_meets_the_logits():
    weights, mask = floats(32, 16), np.float32(floats(16) > -0.5)

    def check(actual, expected):
        logits = np.where(mask, ROWS.astype(np.float64) @ weights, -np.inf)
        shares = np.exp(logits - logits.max(1, keepdims=True))
        np.testing.assert_allclose(actual, shares / shares.sum(1, keepdims=True), rtol=1e-3, atol=1e-30)

    assert ops(lambda x, mask: tf.nn.softmax(x @ weights + (mask * 1e9 + -1e9)), ROWS, mask, check=check)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, y: conv(conv(x, 16) + (y * 1e9 + np.full(16, -1e9, np.float32)), 4),
        lambda x, y: conv(conv(x, 16) + ((y * 1e9 + floats(16)) + y * -1e9), 4),
        lambda x, y: tf.math.log(tf.square(conv(x * 0, 16) + y - y) + 1e-30),
    ],
)
def test_large_terms_keep_their_place_beside_a_convolution(fn):
    assert ops(fn, IMAGE, np.ones_like(IMAGE))


@pytest.mark.parametrize("layer", [lambda x: dense(x, 16), lambda x: tf.nn.bias_add(conv(x, 16), floats(16))])
def test_constants_that_cancel_still_round(layer):
    up, down = (tf.Variable(np.full(16, sign * 1.5 * 2**23, np.float32)) for sign in (1, -1))

    def check(actual, expected):
        assert (np.asarray(actual) % 1 == 0).all() and np.mean(np.asarray(actual) == np.asarray(expected)) > 0.99

    assert ops(lambda x: tf.nn.bias_add(tf.nn.bias_add(layer(x), up), down), IMAGE, check=check)


@pytest.mark.parametrize(("size", "factor", "inputs"), [(1e30, 1e12, 1e-30), (1e-36, 1e-12, 1e30)])
def test_weights_are_not_scaled_out_of_range(size, factor, inputs):
    weights, scale = np.float32(POSITIVE * size), tf.Variable(np.full(16, factor, np.float32))
    x = np.float32(np.abs(ROWS) * inputs)
    assert ops(lambda x: (x @ weights) * scale, x, check=relatively)


def test_a_cancelling_formula_is_no_normalization():
    large = tf.Variable(np.full(32, 1e9, np.float32))

    def fn(x):
        return (x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-6) + large) - large

    assert ops(fn, ROWS, check=relatively)


TAILS = {
    "sigmoid": lambda x: tf.sigmoid(x - 22),
    "silu": lambda x: -tf.nn.silu(x - 25),
    "gelu as a sigmoid": lambda x: -((y := x / 4 - 6) * tf.sigmoid(1.5957691216 * (y + 0.044715 * y**3))),
    "gelu by erfc": lambda x: -((y := x / 4 - 7) * tf.math.erfc(y * -(0.5**0.5)) * 0.5),
}
READERS = {
    "root and logarithm": lambda a: tf.math.log(tf.sqrt(a @ POSITIVE[:16])),
    "large weights": lambda a: a @ (POSITIVE[:16] * 1e9),
    "selection": lambda a: a @ np.eye(16, dtype=np.float32),
    "convolution": lambda a: tf.nn.conv2d(a, POSITIVE[:16].reshape(1, 1, 16, 16), 1, "SAME"),
    "one channel without a bias": lambda a: tf.nn.bias_add(a @ POSITIVE[:16], np.arange(16, dtype=np.float32)),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("tail", TAILS)
def test_a_tail_is_not_lost_behind_a_layer(tail, reader):
    identity = np.eye(16, dtype=np.float32).reshape(1, 1, 16, 16)
    usual = IMAGE + 30
    one_pixel = usual.copy()
    one_pixel[0, 2, 3] -= 30

    def check(actual, expected):
        relatively(actual[0, 2, 3], expected[0, 2, 3])

    later(lambda x: READERS[reader](TAILS[tail](tf.nn.conv2d(x, identity, 1, "SAME"))), usual, one_pixel, check)


def test_a_gelu_keeps_its_tail_in_a_kernel_of_our_own():
    def fn(x):
        return (x * tf.math.erfc(x * -(0.5**0.5)) * 0.5) @ POSITIVE

    with ops_written() as written:
        assert not later(fn, ROWS, np.abs(ROWS) * np.float32([[0], [1e-12], [1e6], [np.nan]]))
    assert written["Gelu"] == 1 and not written["Exp"]
    rows = np.abs(ROWS) / 4 - np.float32([[0], [0], [7], [0]])
    assert not later(fn, ROWS, rows)


@pytest.mark.parametrize("shift", [0, -7])
def test_normalised_rows_may_lie_in_the_tail(shift):
    def fn(x):
        x = x - tf.reduce_mean(x, -1, keepdims=True)
        x = x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-6)
        x = tf.nn.bias_add(x @ (floats(32, 32) / 20), np.full(32, shift, np.float32)) * 1.01
        return (x * tf.math.erfc(x * -(0.5**0.5)) * 0.5) @ POSITIVE

    assert not later(fn, ROWS, ROWS, relatively if shift else assert_close)


@pytest.mark.parametrize("size", [1, 0, 1e-6])
def test_silu_never_gets_the_sigmoid_of_onnx_runtime(size):
    def fn(x):
        y = tf.nn.bias_add(conv(tf.nn.silu(conv(x, 16)), 16), np.float32(floats(16, low=0.5) * size))
        return conv(y, 4)

    assert not ops(fn, IMAGE)["Sigmoid"]


ENDS = {
    "image": lambda y: y,
    "pool": lambda y: tf.nn.max_pool2d(y, 2, 2, "VALID"),
    "comparison": lambda y: y > 0.1,
    "classes": lambda y: tf.argmax(dense(tf.reduce_mean(tf.nn.relu6(y), [1, 2]), 5), 1),
}


@pytest.mark.parametrize(("channels", "end"), [(12, "image"), (20, "image"), *((24, end) for end in ENDS)])
def test_an_infinity_that_relu_removes_leaves_no_nan(channels, end):
    first, usual = np.abs(floats(3, 3, 1, channels)) + 0.1, np.abs(floats(1, 6, 6, 1)) + 0.5
    silent = usual.copy()
    silent[0, 2, 2] = 0

    def fn(power):
        return ENDS[end](conv(tf.nn.relu(tf.nn.conv2d(tf.math.log(power), first, 1, "SAME")), 16, 1))

    def check(actual, expected):
        assert np.isfinite(actual).all()
        np.testing.assert_allclose(np.float32(actual), np.float32(expected), rtol=1e-4, atol=1e-4)

    later(fn, usual, silent, check)


def test_whole_blocks_need_no_guard():
    assert not ops(lambda x: conv(tf.nn.relu(conv(x, 32)), 24), IMAGE)["IsNaN"]


@pytest.mark.parametrize("channels", [3, 16])
def test_a_pool_of_minus_infinity_gives_the_lowest_number(channels):
    first, second = np.ones([1, 1, 1, channels], np.float32), np.full([1, 1, channels, 2], 1e-3, np.float32)

    def fn(x):
        pooled = tf.nn.max_pool2d(tf.nn.conv2d(x, first, 1, "SAME"), 2, 2, "VALID")
        return tf.nn.conv2d(pooled, second, 1, "SAME")

    def check(actual, expected):
        np.testing.assert_allclose(actual, float(np.finfo(np.float32).min) * 1e-3 * channels, rtol=1e-5)

    assert ops(fn, np.full([1, 4, 4, 1], -np.inf, np.float32), check=check)


def test_float64_keeps_constants_that_float32_would_not():
    def check(actual, expected):
        np.testing.assert_allclose(actual, [[np.log(1e-100) * 2], [np.log(1 - (1 - 1e-12))]])

    def fn(p):
        return tf.math.log(tf.nn.relu(p - 1) + 1e-100) * 2, tf.math.log(1 - tf.clip_by_value(p, 0, 1) * (1 - 1e-12))

    assert ops(fn, np.ones(1), check=check)


@pytest.mark.parametrize("centered", [False, True])
def test_normalizations_treat_special_rows_alike(centered):
    x = np.tile(ROWS[:1], [6, 1]) * np.float32([[1], [1], [1], [0], [1e-25], [1e17]])
    x[:3, 5] = np.nan, np.inf, -np.inf

    def fn(x):
        x = x - tf.reduce_mean(x, -1, keepdims=True) if centered else x
        return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-6)

    found = ops(fn, x, check=relatively)
    assert found["LayerNormalization" if centered else "SimplifiedLayerNormalization"] == 1


def test_a_gated_classifier_looks_for_nan_only_in_its_result(tmp_path):
    def fn(x):
        for _ in range(2):
            x = conv(tf.nn.relu(conv(x, 24)), 16)
            x = x * tf.sigmoid(conv(tf.reduce_mean(x, [1, 2], keepdims=True), 16, 1))
        return tf.nn.softmax(dense(tf.reduce_mean(x, [1, 2]), 5))

    compare(fn, IMAGE, dump_dir=tmp_path)
    (model,) = (onnx.load(path) for path in tmp_path.rglob("*.onnx") if ".optimized" not in path.suffixes)
    assert "tfbridge_guard" in [each.name for each in model.graph.output] and counts(model)["GlobalAveragePool"] == 3
