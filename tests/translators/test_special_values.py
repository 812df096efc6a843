"""NaN, negative zero and values out of range give TensorFlow's answers, on a call after ordinary ones too."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import arrays, assert_offloaded, bridged, function
from support.cases import Case, checking, floats
from support.structure import conv

R = tf.raw_ops
NAN, INF, LOW = np.nan, np.inf, np.finfo(np.float32).min
ROWS = np.float32(
    [[NAN, 1, 2, 0], [1, NAN, 2, 0], [2, 1, 0, NAN], [NAN] * 4, [NAN, -INF, -INF, NAN], [-INF, LOW, NAN, 0], [INF] * 4]
)
WINDOWS = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}

with np.errstate(over="ignore"):
    CASES = [
        *(
            Case(op, input=rows.astype(dtype), dimension=axis)
            for op in ("ArgMax", "ArgMin")
            for dtype in (np.float16, np.float32, np.float64)
            for rows, axis in ((ROWS, 1), (ROWS[:, :2], 0), (np.float32([-INF, LOW, -65504]), 0))
        ),
        *(Case(R.TopKV2, input=ROWS, k=k, guarded=True) for k in (1, 2, 4)),
        *(Case(R.MaxPool, input=np.tile(ROWS.reshape(-1, 2, 2, 1), channels), **WINDOWS) for channels in (1, 19)),
        Case(
            R.MaxPool,
            input=ROWS.reshape(-1, 1, 1, 4),
            ksize=[1, 1, 1, 4],
            strides=[1, 1, 1, 4],
            padding="VALID",
            guarded=True,
        ),
        *(Case(R.Cast, x=np.float32([NAN, INF, -INF, 3e9, -1e19] * 9), DstT=dtype) for dtype in (tf.int32, tf.int64)),
        *(Case(R.Cast, x=np.float32([300, -200, NAN] * 23), DstT=dtype, guarded=True) for dtype in (tf.uint8, tf.int8)),
        Case(R.Cast, x=np.float32([-0.9, 255.9]), DstT=tf.uint8),
        Case(R.Cumprod, x=np.float32([1e30, 1e-30, 1e-30, 1e30]), axis=0, guarded=True),
        Case(R.Cumprod, x=np.float32([1e-30, 1e-30, 1e30, 1e-3]), axis=0, guarded=True),
        Case(R.Cumprod, x=np.float32([[1e-30, 1e-30, 0.5], [3, 0, 2]]), axis=1),
    ]
test_case = checking(CASES)


def depthwise(x):
    return tf.nn.depthwise_conv2d(x, floats(1, 1, 16, 1), [1] * 4, "SAME")


def padded_pool(x):
    return tf.nn.max_pool2d(tf.pad(tf.nn.relu(x), [[0, 0], [1, 1], [1, 1], [0, 0]]), 2, 2, "VALID")


@pytest.mark.parametrize("pool", [lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"), padded_pool], ids=["bare", "padded"])
@pytest.mark.parametrize("layer", [tf.sin, lambda x: conv(x, 16, 1), depthwise], ids=["no layer", "blocked", "ours"])
def test_a_pool_passes_over_nan(layer, pool):
    clean = floats(1, 6, 6, 16)
    holed = clean.copy()
    holed[0, [0, 2, 2, 3, 3, 4, 1], [0, 2, 3, 2, 3, 5, 4]] = NAN
    expected = function(lambda x: pool(layer(x)))(holed).numpy()
    with bridged():
        f = function(lambda x: pool(layer(x)))
        f(clean)
        assert_offloaded()
        np.testing.assert_allclose(f(holed), expected, rtol=1e-4, atol=1e-5)


def test_an_exported_ranking_is_right_or_fails(tmp_path):
    def exported(fn, x):
        path = tfbridge.export(fn, tmp_path / "model.onnx", tf.TensorSpec(x.shape, name="x"))
        return onnxruntime.InferenceSession(path).run(None, {"x": x})

    def rank(x):
        return tf.argmax(x, 1), tf.nn.max_pool2d(x, 2, 2, "VALID")

    x = np.tile(ROWS.reshape(-1, 2, 2, 1), 16)
    for got, want in zip(exported(rank, x), rank(x), strict=True):
        np.testing.assert_array_equal(got, want)
    with pytest.raises(Exception, match="tfbridge_check"):
        exported(lambda x: padded_pool(conv(x, 16, 1)), x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_zero_keeps_its_sign(dtype, tmp_path):
    m = tf.math

    def fn(x):
        odd = m.sin, m.tan, m.asin, m.atan, m.sinh, m.tanh, m.asinh, m.atanh, m.erf, m.log1p, m.expm1, m.sqrt, m.round
        chosen = tf.where(x < 1, x, 2), tf.where(x < 1, x, x + 1), tf.linalg.diag(x)
        activations = tf.nn.elu, tf.nn.selu, tf.nn.leaky_relu, lambda x: tf.truncatediv(x - 0.3, 1)
        return [1 / y for y in (*(each(x) for each in (*odd, *activations)), *chosen)]

    x = np.array([0.0, -0.0] * 9, dtype)
    expected = function(fn)(x)
    with bridged():
        np.testing.assert_array_equal(np.vstack(function(fn)(x)), np.vstack(expected))
        assert_offloaded()
    session = onnxruntime.InferenceSession(tfbridge.export(fn, tmp_path / "model.onnx", x))
    np.testing.assert_array_equal(np.vstack(session.run(None, {"x": x})), np.vstack(expected))


@pytest.mark.parametrize("fn", [lambda x, y: x * y / y, lambda x, y: x / y / y / y / y * y, lambda x, y: x + y - y])
def test_float16_overflows_underflows_and_rounds_after_each_op(fn):
    x, y = np.float16([300, 1e-3, 1.1]), np.float16([300, 2000, 1000])
    expected = arrays(function(fn)(x, y))
    with bridged():
        np.testing.assert_array_equal(arrays(function(fn)(x, y)), expected)
        assert_offloaded()
