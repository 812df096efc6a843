"""Gradients of convolutions. The one for the input is also TensorFlow's transposed convolution."""

import math
from collections.abc import Sequence

from .. import tuning
from ..basics.dtypes import FLOAT32
from ..basics.errors import Unsupported
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Static, Value
from ..sizes.symbolic import Dim, hint, maximum, product
from .convolution import (
    as_grouped,
    group_count,
    mix_channels,
    onnx_kernel,
    require_equal_strides,
    require_ungrouped,
    tap_matrices,
)
from .shape_operands import vector
from .windows import Window, WindowLayout, channels_first, channels_last, only_float32


@translates("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def conv_backprop_input(
    b: Builder,
    sizes: Static,
    kernel: Value,
    grad: Value,
    *,
    strides: list[int],
    padding: str,
    data_format: str,
    dilations: list[int],
    explicit_paddings: Sequence[int] = (),
    use_cudnn_on_gpu: bool = True,
) -> Value:
    del use_cudnn_on_gpu
    layout = WindowLayout(grad.dtype, data_format, strides, padding, explicit_paddings, dilations)
    _check_dilations(layout, grad)
    grad = layout.read(b, grad)
    if layout.rank == 4 and sizes.shape == (2,) and kernel.rank == 4:  # The height and width alone.
        shape = [grad.shape[0], *sizes.dims(), kernel.shape[2]]
    else:
        shape = layout.shape(vector(sizes, "sizes"))
    _check_groups(shape, kernel.shape, grad)
    return layout.write(b, _input_gradient(b, layout, shape, kernel, grad))


@translates("Conv2DBackpropFilter", "Conv3DBackpropFilterV2")
def conv_backprop_filter(
    b: Builder,
    x: Value,
    sizes: Static,
    grad: Value,
    *,
    strides: list[int],
    padding: str,
    data_format: str,
    dilations: list[int],
    explicit_paddings: Sequence[int] = (),
    use_cudnn_on_gpu: bool = True,
) -> Value:
    del use_cudnn_on_gpu
    layout = WindowLayout(grad.dtype, data_format, strides, padding, explicit_paddings, dilations)
    _check_dilations(layout, grad)
    x, shape = layout.read(b, x), vector(sizes, "sizes")
    _check_groups(x.shape, shape, grad)
    return _filter_gradient(b, layout, x, shape, layout.read(b, grad))


@translates("DepthwiseConv2dNativeBackpropInput")
def depthwise_backprop_input(
    b: Builder,
    sizes: Static,
    kernel: Value,
    grad: Value,
    *,
    strides: list[int],
    padding: str,
    explicit_paddings: list[int],
    data_format: str,
    dilations: list[int],
) -> Value:
    layout = WindowLayout(grad.dtype, data_format, strides, padding, explicit_paddings, dilations)
    _check_depthwise(layout)
    shape = layout.shape(vector(sizes, "sizes"))
    kernel = b.reshape(kernel, as_grouped(shape, kernel.shape))
    return layout.write(b, _input_gradient(b, layout, shape, kernel, layout.read(b, grad)))


@translates("DepthwiseConv2dNativeBackpropFilter")
def depthwise_backprop_filter(
    b: Builder,
    x: Value,
    sizes: Static,
    grad: Value,
    *,
    strides: list[int],
    padding: str,
    explicit_paddings: list[int],
    data_format: str,
    dilations: list[int],
) -> Value:
    layout = WindowLayout(grad.dtype, data_format, strides, padding, explicit_paddings, dilations)
    _check_depthwise(layout)
    x, shape = layout.read(b, x), vector(sizes, "sizes")
    return b.reshape(_filter_gradient(b, layout, x, as_grouped(x.shape, shape), layout.read(b, grad)), shape)


def _check_dilations(layout: WindowLayout, grad: Value) -> None:
    if layout.dilated:
        only_float32(grad.dtype, "the gradient of a dilated convolution")


def _check_groups(image: Sequence[Dim], kernel: Sequence[Dim], grad: Value) -> None:
    if len(image) != 4 or grad.dtype != FLOAT32:  # Only oneDNN has these gradients for groups, and only in 2-D.
        require_ungrouped(image, kernel)


def _check_depthwise(layout: WindowLayout) -> None:
    if layout.dilated:
        raise Unsupported("TensorFlow has no CPU kernel for the gradient of a dilated depthwise convolution")
    require_equal_strides(layout)


def _input_gradient(b: Builder, layout: WindowLayout, shape: Sequence[Dim], kernel: Value, grad: Value) -> Value:
    groups = group_count(shape, kernel.shape)
    window = layout.window(b, shape, kernel.shape[:-2])
    window.require_output(grad, shape[0], kernel.shape[-1])
    if grad.empty:
        return b.full(shape, 0, grad.dtype)
    if math.prod(window.kernel) > 1 or groups > 1:
        try:
            return _transposed_convolution(b, window, kernel, grad, groups)
        except Unsupported:
            window.positions()  # Declines a kernel too large to spell out.
    matrices = tap_matrices(b, kernel)
    image = window.overlap_add([mix_channels(b, grad, matrix, groups, transposed=True) for matrix in matrices])
    return window.labelled(image, "InputGradient", kernel, grad) if groups == 1 else image


def _transposed_convolution(b: Builder, window: Window, kernel: Value, grad: Value, groups: int) -> Value:
    axes = window.axes
    # How far the windows reach past the image's end. It is negative where a stride skips the last elements.
    excess = [axis.reach - axis.before - axis.size for axis in axes]
    befores = [axis.before for axis in axes]
    fixed = all(isinstance(size, int) for size in (*befores, *excess))
    if fixed:
        pads = [*befores, *(maximum(size, 0) for size in excess)]
        extra, sizes = [maximum(-size, 0) for size in excess], [axis.size for axis in axes]
    else:  # Make the longest image that has this many windows, and crop it.
        pads = [0 for _ in range(2 * len(axes))]
        extra, sizes = [axis.stride - 1 for axis in axes], [axis.reach + axis.stride - 1 for axis in axes]
    image = b.op(
        "ConvTranspose",
        channels_first(b, grad),
        onnx_kernel(b, kernel),
        shape=[grad.shape[0], kernel.shape[-2] * groups, *sizes],
        kernel_shape=window.kernel,
        strides=[axis.stride for axis in axes],
        dilations=[axis.dilation for axis in axes],
        pads=pads,
        output_padding=extra,
        group=groups,
    )
    if not fixed:
        image = b.slice(image, {i: (axis.before, axis.before + axis.size) for i, axis in enumerate(axes, 2)})
    return channels_last(b, image)


def _filter_gradient(b: Builder, layout: WindowLayout, x: Value, shape: Sequence[Dim], grad: Value) -> Value:
    groups = group_count(x.shape, shape)
    window = layout.window(b, x.shape, shape[:-2])
    window.require_output(grad, x.shape[0], shape[-1])
    shape = [*window.kernel, *shape[-2:]]
    if x.empty:
        return b.full(shape, 0, x.dtype)
    return window.labelled(_spell_filter_gradient(b, window, x, shape, grad, groups), "FilterGradient", x, grad)


def _spell_filter_gradient(
    b: Builder, window: Window, x: Value, shape: Sequence[Dim], grad: Value, groups: int
) -> Value:
    taps = math.prod(window.kernel)
    if groups > 1 and shape[-2] == 1 and hint(x.shape[2]) <= tuning.NARROW_IMAGE:
        return _depthwise_filter_gradient(b, window, x, grad)
    if taps > tuning.MOST_TAPS or (taps > 1 and shape[-2] < tuning.FEW_GRADIENT_CHANNELS and x.dtype == FLOAT32):
        return _correlate(b, window, x, shape, grad, groups)
    return b.reshape(b.concat([_tap_gradient(b, tap, grad, groups) for tap in window.taps(x)], 0), shape)


def _tap_gradient(b: Builder, tap: Value, grad: Value, groups: int) -> Value:
    """The gradient of one tap's matrix."""
    rows, inputs, outputs = product(tap.shape[:-1]), tap.shape[-1] // groups, grad.shape[-1] // groups
    if groups == 1:
        left, right = b.reshape(tap, [rows, inputs]), b.reshape(grad, [rows, outputs])
        return b.op("Gemm", left, right, shape=[inputs, outputs], transA=1)
    left = b.transpose(b.reshape(tap, [rows, groups, inputs]), [1, 2, 0])
    right = b.transpose(b.reshape(grad, [rows, groups, outputs]), [1, 0, 2])
    return b.reshape(b.transpose(b.matmul(left, right), [1, 0, 2]), [inputs, groups * outputs])


def _depthwise_filter_gradient(b: Builder, window: Window, x: Value, grad: Value) -> Value:
    """For each channel, one matrix product pairs every column of `grad` with every column of `x`.

    A tap's gradient is then the sum of a diagonal. ORT multiplies matrices so much faster than it multiplies and
    sums elements that this wins though most of the product goes unused.
    """
    down, across = window.axes
    batch, channels, multiplier = x.shape[0], x.shape[3], grad.shape[3] // x.shape[3]
    image = b.transpose(window.pad(x), [3, 0, 1, 2])
    width, pairs = image.shape[3], batch * down.count
    rows = b.unsqueeze(b.arange(down.count) * down.stride, 1) + b.arange(down.kernel) * down.dilation
    right = b.reshape(b.gather(image, rows, 2), [channels, 1, pairs, down.kernel * width])
    left = b.reshape(b.transpose(grad, [3, 0, 1, 2]), [channels, multiplier, pairs, across.count])
    products = b.matmul(b.transpose(left, [0, 1, 3, 2]), right)
    starts = b.unsqueeze(b.arange(down.kernel) * width, 1) + b.arange(across.kernel) * across.dilation
    diagonals = b.unsqueeze(starts, 2) + b.arange(across.count) * (down.kernel * width + across.stride)
    products = b.reshape(products, [grad.shape[3], across.count * down.kernel * width])
    sums = b.reduce("Sum", b.gather(products, diagonals, 1), [3])
    return b.unsqueeze(b.transpose(sums, [1, 2, 0]), 2)


def _correlate(b: Builder, window: Window, x: Value, shape: Sequence[Dim], grad: Value, groups: int) -> Value:
    """The filter's gradient as a convolution of `x` with `grad`, in which the batch acts as the channels."""
    axes, spatial = window.axes, range(1, x.rank - 1)
    image = b.slice(window.pad(x), {i: (0, axis.reach) for i, axis in enumerate(axes, 1)})
    batch, *sizes, _ = image.shape
    image = b.transpose(b.reshape(image, [batch, *sizes, groups, shape[-2]]), [x.rank, x.rank - 1, 0, *spatial])
    result = b.op(
        "Conv",
        b.reshape(image, [shape[-2], groups * batch, *sizes]),
        b.transpose(grad, [x.rank - 1, 0, *spatial]),
        shape=[*shape[-2:], *window.kernel],
        strides=[axis.dilation for axis in axes],
        dilations=[axis.stride for axis in axes],
        group=groups,
    )
    return b.transpose(result, [*range(2, x.rank), 0, 1])
