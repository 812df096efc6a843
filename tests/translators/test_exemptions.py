"""Each row of the exemptions in docs/numerics.md is rounding, or TensorFlow gives two answers there itself."""

import numpy as np
import pytest
import tensorflow as tf

from support.bridge import assert_offloaded, bridged, function
from support.cases import floats
from tfbridge.private import onednn_enabled

R = tf.raw_ops
EPSILON = np.finfo(np.float32).eps


def offloaded(fn, *args):
    with bridged():
        result = function(fn)(*args).numpy()
        assert_offloaded()
    return result


@pytest.mark.parametrize("op", [tf.nn.relu, tf.nn.relu6, lambda x: tf.math.xlogy(x, 2.0), lambda x: tf.maximum(x, 0.0)])
def test_the_sign_of_a_zero_that_is_picked_depends_on_its_position(op):
    assert len(set(np.signbit(op(np.full(67, -0.0, np.float32))))) == 2


def test_the_sign_of_a_sum_of_zeros_depends_on_their_number():
    assert len({bool(np.signbit(tf.reduce_sum(np.full(count, -0.0, np.float32)))) for count in (1, 2, 64)}) == 2


def test_only_some_kernels_flush_denormals():
    x = tf.constant(np.full(8, 1e-40, np.float32))
    assert tf.abs(x).numpy().all() and not tf.maximum(x, -x).numpy().any()


def test_a_partial_product_or_sum_overflows_depending_on_the_layout():
    for reduce, row in (tf.reduce_prod, [1e30, 1e30, 1e-30, 1e-30]), (tf.reduce_sum, [3e38, 3e38, -3e38, -3e38]):
        x = np.float32([*row, *[1] * 60])
        assert np.isfinite(reduce(x)) != np.isfinite(reduce(np.stack([x, x], 1), 0)[0])


def test_tensorflow_folds_a_scale_into_weights_too():
    def fn(x):
        return tf.nn.relu(tf.nn.conv2d(x, np.ones([1, 1, 8, 8], np.float32), 1, "SAME") * 1e-3) + 1

    x = tf.fill([1, 4, 4, 8], 1e38)
    assert np.isinf(fn(x)).all() and np.isfinite(function(fn)(x)).all()


def test_a_long_sum_depends_on_the_layout_and_ours_is_the_more_accurate():
    x = np.full([1 << 20, 3], 0.1, np.float32)
    along, across = tf.reduce_mean(x, 0).numpy(), tf.reduce_mean(x.T.copy(), 1).numpy()
    ours = offloaded(lambda x: tf.reduce_mean(x, 0), x)
    assert abs(along[0] - across[0]) > 1e-5 > abs(ours[0] - 0.1)


def test_bfloat16_is_rounded_less_often_and_so_is_more_accurate():
    x = tf.cast(floats(500, low=128, high=140), tf.bfloat16)

    def fn(x):
        return tf.cast(x * (1 + 2**-7) - 129, tf.float32)

    exact = np.float64(x) * (1 + 2**-7) - 129
    assert np.abs(offloaded(fn, x) - exact).max() <= 2**-8 * exact.max() < np.abs(fn(x) - exact).max()


def test_onednn_decides_on_nan_in_a_3d_pool():
    pooled = tf.nn.max_pool3d(np.full([1, 2, 2, 2, 1], np.nan, np.float32), 2, 2, "VALID")
    assert np.isnan(pooled).all() != onednn_enabled()


def test_whether_padding_meets_a_nan_weight_depends_on_the_kernel():
    weights, ones = np.ones([3, 3, 1, 1], np.float32), np.ones([1, 3, 3, 1], np.float32)
    weights[0, 0] = np.nan
    results = [
        op(input_sizes=ones.shape, filter=weights, out_backprop=ones, strides=[1] * 4, padding="SAME")
        for op in (R.DepthwiseConv2dNativeBackpropInput, R.Conv2DBackpropInput)
    ]
    assert [np.isnan(each).sum() for each in results] == [4 if onednn_enabled() else 9, 4]


@pytest.mark.parametrize(("op", "root"), [(tf.nn.elu, 0), (tf.nn.selu, 0), (tf.math.digamma, 1.4616321)])
def test_near_a_root_tensorflow_too_is_accurate_only_relative_to_its_terms(op, root):
    x = np.float32(root - np.logspace(-7, -3, 50))
    exact = op(np.float64(x)).numpy()
    assert np.abs(op(x) / exact - 1).max() > 1e-2
    assert np.abs(offloaded(op, x) - exact).max() < 4 * EPSILON


def test_a_hard_gate_is_off_by_one_rounding_of_its_input():
    x, same = np.float32(-3 + np.logspace(-7, -1, 64)).reshape(8, 8), np.eye(8, dtype=np.float32)
    actual = offloaded(lambda x: (tf.nn.relu6(x + 3) / 6) @ same, x)
    assert np.abs(actual - (np.float64(x) + 3) / 6).max() <= np.spacing(np.float32(3)) / 6


def test_a_bin_that_cancels_holds_rounding_in_tensorflow_too():
    x = np.float32(np.cos(np.arange(60) * np.pi / 6))
    for spectrum in (tf.abs(tf.signal.rfft(x)).numpy(), offloaded(lambda x: tf.abs(tf.signal.rfft(x)), x)):
        assert 0 < np.delete(spectrum, 5).max() < 4 * EPSILON * np.abs(x).sum()


def test_the_order_of_repeated_updates_is_documented_as_undefined():
    assert "undefined" in " ".join(R.ScatterUpdate.__doc__.split())
