"""The kernels for convolutions and pooling with channels last, against TensorFlow."""

import random

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from support.own_ops import Compiled, under_each_set
from tfbridge.translators.basics.registry import TRANSLATORS
from tfbridge.translators.ir.values import Static

DIRECT = {"DirectConv", "DirectConvInputGradient", "DirectConvFilterGradient"}


def whole_numbers(*shape):
    """Their sums are exact in any order, and they tie often."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def translated(b, op, *args, **attrs):
    b.scope.node = op
    return TRANSLATORS[op].function(b, *args, **attrs)


def sizes(x):
    return Static(np.array(x.shape, object), np.dtype("int32"))


def check(build, reference, arrays, ops, changing=None):
    compiled = Compiled(build, arrays, changing=changing, threads=2)
    assert ops <= set(compiled.ops) and not {"Transpose", "Conv", "MaxPool"} & set(compiled.ops)
    for batch in (changing, 1, 2) if changing else (None,):
        fed = [x[:batch] if len(x) == changing else x for x in arrays]
        expected = reference(*fed)
        for results in under_each_set(compiled, *fed):
            for got, want in zip(results, expected):
                np.testing.assert_array_equal(got, want, strict=True)


def check_convolution(image, kernel, strides, padding, dilation=1, depthwise=False, changing=None):
    attrs = {
        "strides": [1, *strides, 1],
        "padding": padding if isinstance(padding, str) else "EXPLICIT",
        "explicit_paddings": [] if isinstance(padding, str) else [0, 0, *padding, 0, 0],
        "dilations": [1, dilation, dilation, 1],
        "data_format": "NHWC",
    }
    op = "DepthwiseConv2dNative" if depthwise else "Conv2D"
    options = attrs if depthwise else {**attrs, "use_cudnn_on_gpu": True}

    def build(b, x, w, grad):
        return [
            translated(b, op, x, w, **options),
            translated(b, op + "BackpropInput", sizes(x), w, grad, **options),
            translated(b, op + "BackpropFilter", x, sizes(w), grad, **options),
        ]

    def forward(x, w):
        pads = padding if isinstance(padding, str) else [[0, 0], padding[:2], padding[2:], [0, 0]]
        spread = (
            np.eye((w.shape[0] - 1) * dilation + 1)[::dilation],
            np.eye((w.shape[1] - 1) * dilation + 1)[::dilation],
        )
        w = tf.einsum("yxio,yY,xX->YXio", w, *spread)  # Without oneDNN, TensorFlow has no dilated gradients.
        return (tf.nn.depthwise_conv2d if depthwise else tf.nn.conv2d)(x, w, attrs["strides"], pads)

    def reference(*arrays):
        x, w, grad = (tf.constant(each, tf.float64) for each in arrays)
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = forward(x, w)
        return [each.numpy().astype(np.float32) for each in (y, *tape.gradient(y, [x, w], grad))]

    x, w = whole_numbers(*image), whole_numbers(*kernel)
    grad = whole_numbers(*forward(x.astype(np.float64), w.astype(np.float64)).shape)
    check(build, reference, [x, w, grad], DIRECT, changing)


@settings(max_examples=2 * settings().max_examples)
@given(st.integers(0, 2**32))
def test_random_convolutions_and_their_gradients(seed):
    rng = random.Random(seed)
    depthwise, kernel = rng.random() < 0.3, [rng.choice([2, 3, 3, 5]), rng.choice([1, 2, 3, 3])]
    strides = [rng.choice([1, 1, 2, 3]) for _ in range(2)]
    dilation = 2 if not depthwise and strides == [1, 1] and rng.random() < 0.5 else 1
    channels, filters = (rng.choice([1, 2, 3, 8, 16, 21, 40, 64, 70]) for _ in range(2))
    image = [rng.choice([1, 2, 37]), *(rng.randint(0, 12) + size * dilation for size in kernel), channels]
    padding = rng.choice(["SAME", "VALID", [rng.randint(0, 2) for _ in range(4)]])
    shape = [*kernel, channels, 1 if depthwise else filters]
    changing = 37 if image[0] == 37 and rng.random() < 0.5 else None
    check_convolution(image, shape, strides[:1] * 2 if depthwise else strides, padding, dilation, depthwise, changing)


@pytest.mark.parametrize(
    ("image", "kernel"),
    [((2, 90, 70, 3), (3, 3, 3, 5)), ((3, 4, 4, 300), (3, 3, 300, 210)), ((1, 2, 1100, 4), (1, 7, 4, 16))],
    ids=["many bands", "deep", "one long row"],
)
def test_convolutions_that_are_cut_into_parts(image, kernel):
    check_convolution(image, kernel, [1, 1], "SAME")


@given(st.integers(0, 2**32))
def test_random_max_pooling_and_its_gradient(seed):
    rng = random.Random(seed)
    ksize, strides = ([1, rng.randint(low, 3), rng.randint(1, 3), 1] for low in (2, 1))
    attrs = {"ksize": ksize, "strides": strides, "padding": rng.choice(["SAME", "VALID"]), "data_format": "NHWC"}
    x = whole_numbers(rng.choice([1, 37]), rng.randint(3, 12), rng.randint(3, 12), rng.choice([1, 3, 16, 23]))

    def build(b, x, grad):
        y = translated(b, "MaxPool", x, T=x.dtype, **attrs)
        return [y, translated(b, "MaxPoolGrad", x, y, grad, **attrs)]

    def reference(x, grad):
        y = tf.raw_ops.MaxPool(input=x, **attrs)
        return [y.numpy(), tf.raw_ops.MaxPoolGrad(orig_input=x, orig_output=y, grad=grad, **attrs).numpy()]

    grad = whole_numbers(*tf.raw_ops.MaxPool(input=x, **attrs).shape)
    check(build, reference, [x, grad], {"DirectMaxPool", "DirectMaxPoolGradient"}, 37 if len(x) == 37 else None)


def test_average_pooling_in_a_training_step_needs_no_transposes():
    attrs = {"strides": [1, 2, 2, 1], "padding": "VALID", "data_format": "NHWC"}

    def build(b, x, w):
        y = translated(b, "Conv2D", x, w, **attrs, dilations=[1] * 4, explicit_paddings=[], use_cudnn_on_gpu=True)
        return [translated(b, "AvgPool", y, ksize=[1, 2, 2, 1], **attrs)]

    def reference(x, w):
        return [tf.nn.avg_pool2d(tf.nn.conv2d(x, w, 2, "VALID"), 2, 2, "VALID").numpy()]

    check(build, reference, [whole_numbers(2, 13, 11, 3), whole_numbers(3, 3, 3, 20)], {"DirectConv"})


def test_gradients_do_not_depend_on_the_number_of_threads():
    attrs = {"strides": [1] * 4, "padding": "SAME", "dilations": [1] * 4, "data_format": "NHWC"}
    x, grad = np.random.default_rng(0).standard_normal((2, 40, 20, 20, 16), np.float32)

    def build(b, x, grad):
        return [translated(b, "Conv2DBackpropFilter", x, sizes(np.empty((3, 3, 16, 16))), grad, **attrs)]

    np.testing.assert_array_equal(*(Compiled(build, [x, grad], threads=threads)(x, grad) for threads in (1, 3)))
