"""Convolutions, and those that Grappler has fused with the ops after them."""

import math
from collections.abc import Sequence

from ..basics.dtypes import FLOAT32
from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from ..sizes.symbolic import Dim, product
from .activations import fused
from .normalization import normalize, require_vectors
from .windows import Window, WindowLayout, only_float32, total


@translates("Conv2D")
def conv2d(
    b: Builder,
    x: Value,
    kernel: Value,
    *,
    strides: list[int],
    padding: str,
    explicit_paddings: list[int],
    data_format: str,
    dilations: list[int],
    use_cudnn_on_gpu: bool,
) -> Value:
    del use_cudnn_on_gpu
    layout = WindowLayout(x.dtype, data_format, strides, padding, explicit_paddings, dilations)
    return layout.write(b, _convolve(b, layout, layout.read(b, x), kernel))


@translates("Conv3D")
def conv3d(
    b: Builder, x: Value, kernel: Value, *, strides: list[int], padding: str, data_format: str, dilations: list[int]
) -> Value:
    layout = WindowLayout(x.dtype, data_format, strides, padding, (), dilations)
    if layout.dilated:
        only_float32(x.dtype, "a dilated Conv3D")
    x = layout.read(b, x)
    require_ungrouped(x.shape, kernel.shape)
    return layout.write(b, _convolve(b, layout, x, kernel))


@translates("Conv")
def conv(
    b: Builder,
    x: Value,
    kernel: Value,
    *,
    strides: list[int],
    padding: str,
    explicit_paddings: list[int],
    data_format: str,
    dilations: list[int],
    batch_dims: int,
    groups: int,
) -> Value:
    if data_format != "CHANNELS_LAST" or groups != 1 or batch_dims < 1:
        raise Unsupported(
            f"needs CHANNELS_LAST, one group and a batch, got {data_format}, groups={groups}, batch_dims={batch_dims}"
        )
    form = "NDHWC" if len(strides) == 5 else "NHWC"
    layout = WindowLayout(x.dtype, form, strides, padding, explicit_paddings, dilations or None)
    if layout.rank == 5 and (layout.dilated or explicit_paddings):
        raise Unsupported("TensorFlow has no CPU kernel for a 3-D Conv with dilations or explicit padding")
    batch, image = x.shape[:batch_dims], x.shape[batch_dims:]
    # TensorFlow leaves the batch axes of an empty result merged.
    require(batch_dims == 1 or not x.empty, f"an input of shape {list(x.shape)} is empty")
    x = layout.read(b, b.reshape(x, [product(batch), *image]))
    require_ungrouped(x.shape, kernel.shape)
    y = _convolve(b, layout, x, kernel)
    return b.reshape(y, [*batch, *y.shape[1:]])


@translates("DepthwiseConv2dNative")
def depthwise_conv2d(
    b: Builder,
    x: Value,
    kernel: Value,
    *,
    strides: list[int],
    padding: str,
    explicit_paddings: list[int],
    data_format: str,
    dilations: list[int],
) -> Value:
    layout = WindowLayout(x.dtype, data_format, strides, padding, explicit_paddings, dilations)
    if layout.dilated:
        only_float32(x.dtype, "a dilated depthwise convolution")
    require_equal_strides(layout)
    x = layout.read(b, x)
    return layout.write(b, _convolve(b, layout, x, b.reshape(kernel, as_grouped(x.shape, kernel.shape))))


@translates("_FusedConv2D")
def fused_conv2d(
    b: Builder,
    x: Value,
    kernel: Value,
    args: list[Value],
    host_args: list[Value],
    *,
    strides: list[int],
    padding: str,
    explicit_paddings: list[int],
    data_format: str,
    dilations: list[int],
    use_cudnn_on_gpu: bool,
    fused_ops: list[str],
    num_args: int,
    epsilon: float,
    leakyrelu_alpha: float,
) -> Value:
    del use_cudnn_on_gpu, num_args
    if host_args or x.dtype.kind != "f":
        raise Unsupported("a quantized convolution is not translated")
    layout = WindowLayout(x.dtype, data_format, strides, padding, explicit_paddings, dilations)
    x = layout.read(b, x)
    if x.dtype != FLOAT32:
        require_ungrouped(x.shape, kernel.shape)
    return _fused(b, layout, x, kernel, args, fused_ops, epsilon, leakyrelu_alpha)


@translates("_FusedConv3D")
def fused_conv3d(
    b: Builder,
    x: Value,
    kernel: Value,
    args: list[Value],
    *,
    strides: list[int],
    padding: str,
    padding_list: list[int],
    data_format: str,
    dilations: list[int],
    fused_ops: list[str],
    epsilon: float,
    leakyrelu_alpha: float,
) -> Value:
    if padding_list and padding == "VALID":  # A Pad that Grappler has merged in.
        padding = "EXPLICIT"
    layout = WindowLayout(x.dtype, data_format, strides, padding, padding_list, dilations)
    x = layout.read(b, x)
    require_ungrouped(x.shape, kernel.shape)
    return _fused(b, layout, x, kernel, args, fused_ops, epsilon, leakyrelu_alpha)


@translates("_FusedDepthwiseConv2dNative")
def fused_depthwise_conv2d(
    b: Builder,
    x: Value,
    kernel: Value,
    args: list[Value],
    *,
    strides: list[int],
    padding: str,
    data_format: str,
    dilations: list[int],
    fused_ops: list[str],
    epsilon: float,
    leakyrelu_alpha: float,
) -> Value:
    layout = WindowLayout(x.dtype, data_format, strides, padding, (), dilations)
    x = layout.read(b, x)
    kernel = b.reshape(kernel, as_grouped(x.shape, kernel.shape))
    return _fused(b, layout, x, kernel, args, fused_ops, epsilon, leakyrelu_alpha)


def group_count(image: Sequence[Dim], kernel: Sequence[Dim]) -> int:
    """How many groups the channels form: TensorFlow infers that from the two shapes."""
    _require_kernel(image, kernel)
    groups, rest = divmod(int(image[-1]), int(kernel[-2]))
    fits = groups > 0 and rest == 0 and kernel[-1] % groups == 0
    require(fits, f"a filter of shape {list(kernel)} does not divide {image[-1]} channels into groups")
    return groups


def require_ungrouped(image: Sequence[Dim], kernel: Sequence[Dim]) -> None:
    _require_kernel(image, kernel)
    require(image[-1] == kernel[-2], f"a filter of shape {list(kernel)} does not take {image[-1]} channels")


def require_equal_strides(layout: WindowLayout) -> None:
    if len(set(layout.strides)) > 1:
        raise Unsupported(f"a depthwise convolution needs equal strides, got {layout.strides}")


def as_grouped(image: Sequence[Dim], kernel: Sequence[Dim]) -> list[Dim]:
    """The shape of a depthwise filter as that of a convolution with a group for each channel."""
    require_ungrouped(image, kernel)
    return [*kernel[:-2], 1, kernel[-2] * kernel[-1]]


def onnx_kernel(b: Builder, kernel: Value) -> Value:
    """A filter as ONNX lays it out: output channels, input channels, then the spatial axes."""
    return b.transpose(kernel, [kernel.rank - 1, kernel.rank - 2, *range(kernel.rank - 2)])


def tap_matrices(b: Builder, kernel: Value) -> list[Value]:
    """For each tap, the filter's matrix from input to output channels."""
    taps, matrix = math.prod(map(int, kernel.shape[:-2])), kernel.shape[-2:]
    return b.split(b.reshape(kernel, [taps * matrix[0], matrix[1]]), [matrix[0]] * taps, 0)


def mix_channels(b: Builder, x: Value, matrix: Value, groups: int, transposed: bool = False) -> Value:
    """Multiply each group of channels by its columns of a tap's matrix, or by their transpose."""
    inputs, outputs = matrix.shape[0], matrix.shape[1] // groups
    if groups > 1 and inputs == 1 and outputs == 1:
        return x * b.flatten(matrix)
    rows = product(x.shape[:-1])
    if groups == 1:
        y = b.matmul(b.reshape(x, [rows, x.shape[-1]]), b.transpose(matrix, [1, 0]) if transposed else matrix)
    else:
        matrices = b.transpose(b.reshape(matrix, [inputs, groups, outputs]), [1, 2, 0] if transposed else [1, 0, 2])
        stacked = b.transpose(b.reshape(x, [rows, groups, matrices.shape[1]]), [1, 0, 2])
        y = b.transpose(b.matmul(stacked, matrices), [1, 0, 2])
    return b.reshape(y, [*x.shape[:-1], groups * (inputs if transposed else outputs)])


def _require_kernel(image: Sequence[Dim], kernel: Sequence[Dim]) -> None:
    fits = len(kernel) == len(image) and all(size > 0 for size in kernel)
    require(fits, f"needs a filter of rank {len(image)} that is not empty, got shape {list(kernel)}")


def _convolve(b: Builder, layout: WindowLayout, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    groups = group_count(x.shape, kernel.shape)
    window, channels = layout.forward_window(b, x.shape, kernel.shape[:-2]), kernel.shape[-1]
    if bias is not None:
        # With oneDNN, Grappler also fuses an Add whose operand has leading axes of 1.
        fits = bias.rank > 0 and bias.shape[-1] == channels and bias.size == channels
        require(fits, f"needs a bias for {channels} channels, got shape {list(bias.shape)}")
        bias = b.reshape(bias, [channels])
    operands = [onnx_kernel(b, kernel)] + ([] if bias is None else [bias])
    try:
        return window.slide("Conv", x, *operands, channels=channels, group=groups, dilations=layout.dilations)
    except Unsupported:
        y = _convolve_taps(b, window, x, kernel, groups)
        return y if bias is None else y + bias


def _convolve_taps(b: Builder, window: Window, x: Value, kernel: Value, groups: int) -> Value:
    pairs = zip(window.taps(x), tap_matrices(b, kernel))
    return total(b, [mix_channels(b, tap, matrix, groups) for tap, matrix in pairs])


def _fused(
    b: Builder,
    layout: WindowLayout,
    x: Value,
    kernel: Value,
    args: list[Value],
    fused_ops: list[str],
    epsilon: float,
    leakyrelu_alpha: float,
) -> Value:
    taken = sum({"BiasAdd": 1, "Add": 1, "FusedBatchNorm": 4}.get(name, 0) for name in fused_ops)
    if taken != len(args) or "BiasAdd" in fused_ops[1:] or any(arg.dtype != x.dtype for arg in args):
        raise Unsupported(f"fused ops {fused_ops} with the operands {args} are not translated")
    operands = iter(args)
    y = _convolve(b, layout, x, kernel, next(operands) if "BiasAdd" in fused_ops else None)
    for name in fused_ops:
        if name == "FusedBatchNorm":
            scale, offset, mean, variance = (next(operands) for _ in range(4))
            require_vectors(y.shape[-1], scale, offset, mean, variance)
            y = normalize(b, y - mean, variance, epsilon, scale, offset)
        elif name == "Add":
            other = layout.read(b, next(operands))
            require(other.shape == y.shape, f"cannot add shape {list(other.shape)} to {list(y.shape)}")
            y = y + other
        elif name != "BiasAdd":
            y = fused(b, name, y, leakyrelu_alpha=leakyrelu_alpha)
    return layout.write(b, y)
