"""Max and average pooling, their gradients, and greyscale dilation."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from ..basics.dtypes import FLOAT32
from ..basics.errors import Unsupported, require
from ..basics.registry import Declared, translates
from ..ir.builder import Builder
from ..ir.values import Static, Value
from ..sizes.symbolic import Dim, same
from .data_guards import guard_finite, guard_no_nan
from .operands import finite_limits
from .shape_operands import vector
from .windows import Window, WindowLayout, total


@translates("MaxPool", "MaxPool3D")
def max_pool(
    b: Builder,
    x: Value,
    *,
    ksize: list[int],
    strides: list[int],
    padding: str,
    data_format: str,
    T: Declared,
    explicit_paddings: Sequence[int] = (),
) -> Value:
    if data_format == "NHWC" and padding != "EXPLICIT" and ksize == strides == [1, 1, 1, ksize[-1]] and ksize[3] > 1:
        return _max_over_channels(b, x, ksize[3])
    layout = WindowLayout(x.dtype, data_format, strides, padding, explicit_paddings)
    kernel = _kernel(layout, ksize)
    x = layout.read(b, x)
    window = layout.forward_window(b, x.shape, kernel)
    if x.dtype.kind != "f":
        return layout.write(b, window.pool(x, partial(reduce, b.Max), _lowest(x.dtype)))
    y = window.slide("MaxPool", x, channels=x.shape[-1], fill=_lowest(x.dtype))  # For NaN, see rewrites/pools.py.
    if _above_minus_infinity(x):
        return layout.write(b, y)
    if layout.rank == 5 and x.dtype != T:
        b.guard(y >= _lowest(T))  # TensorFlow's kernel gives -inf or the lowest number, depending on the padding.
    # TensorFlow starts from the lowest finite number, so it never gives -inf. Only some of ORT's kernels do the same.
    return layout.write(b, b.Max(y, _lowest(T)))


@translates("MaxPoolV2")
def max_pool_v2(
    b: Builder, x: Value, ksize: Static, strides: Static, *, padding: str, data_format: str, T: Declared
) -> Value:
    operands = _window_operands(ksize, strides, data_format)
    return max_pool(b, x, **operands, padding=padding, data_format=data_format, T=T)


@translates("MaxPoolWithArgmax")
def max_pool_with_argmax(
    b: Builder,
    x: Value,
    *,
    ksize: list[int],
    strides: list[int],
    padding: str,
    include_batch_in_index: bool,
    Targmax: np.dtype,
) -> list[Value]:
    layout = WindowLayout(x.dtype, "NHWC", strides, padding)
    kernel = _kernel(layout, ksize)
    window = layout.window(b, layout.shape(x.shape), kernel)
    require(not x.empty, f"an input of shape {list(x.shape)} is empty")
    y, hits = _maxima(b, window, x)
    shape = x.shape if include_batch_in_index else (1, *x.shape[1:])
    *earlier, argmax = window.taps(b.reshape(b.arange(math.prod(shape), Targmax), shape))
    for hit, index in reversed(list(zip(hits, earlier))):
        argmax = b.Where(hit, index, argmax)
    return [y, b.expand(argmax, y.shape)]


@translates("MaxPoolGrad")
def max_pool_grad(
    b: Builder,
    x: Value,
    y: Value,
    grad: Value,
    *,
    ksize: list[int],
    strides: list[int],
    padding: str,
    data_format: str,
    explicit_paddings: Sequence[int] = (),
) -> Value:
    """Each window's gradient goes to its first maximum. Like TensorFlow, this finds the maxima again."""
    layout = WindowLayout(x.dtype, data_format, strides, padding, explicit_paddings)
    window, x, _, grad = _gradient_operands(b, layout, ksize, x, y, grad)
    # Multiplying by a mask is several times faster in ORT than Where, and the same for finite numbers.
    guard_finite(b, grad)
    shares, rest = [], grad
    for hit in _maxima(b, window, x)[1][:-1]:
        shares.append(rest * b.cast(hit, grad.dtype))
        rest = rest - shares[-1]
    return layout.write(b, window.labelled(window.overlap_add([*shares, rest]), "MaxPoolGradient", x, grad))


@translates("MaxPoolGradV2")
def max_pool_grad_v2(
    b: Builder, x: Value, y: Value, grad: Value, ksize: Static, strides: Static, *, padding: str, data_format: str
) -> Value:
    operands = _window_operands(ksize, strides, data_format)
    return max_pool_grad(b, x, y, grad, **operands, padding=padding, data_format=data_format)


@translates("MaxPool3DGrad")
def max_pool_3d_grad(
    b: Builder, x: Value, y: Value, grad: Value, *, ksize: list[int], strides: list[int], padding: str, data_format: str
) -> Value:
    """Unlike in 2-D, every element within 1e-5 of its window's maximum gets the whole gradient."""
    layout = WindowLayout(x.dtype, data_format, strides, padding)
    window, x, y, grad = _gradient_operands(b, layout, ksize, x, y, grad)
    return layout.write(b, window.overlap_add([b.Where(b.Abs(tap - y) < 1e-5, grad, 0) for tap in window.taps(x)]))


@translates("AvgPool", "AvgPool3D")
def avg_pool(b: Builder, x: Value, *, ksize: list[int], strides: list[int], padding: str, data_format: str) -> Value:
    layout = _average_layout(x, data_format, strides, padding)
    kernel = _kernel(layout, ksize)
    x = layout.read(b, x)
    window = layout.forward_window(b, x.shape, kernel)
    try:
        y = window.slide("AveragePool", x, channels=x.shape[-1], count_include_pad=0)
    except Unsupported:
        return layout.write(b, window.pool(x, partial(total, b)) / window.coverage(x.dtype))
    return layout.write(b, y if window.fixed else y * (math.prod(kernel) / window.coverage(x.dtype)))


@translates("AvgPoolGrad", "AvgPool3DGrad")
def avg_pool_grad(
    b: Builder, sizes: Static, grad: Value, *, ksize: list[int], strides: list[int], padding: str, data_format: str
) -> Value:
    layout = _average_layout(grad, data_format, strides, padding)
    kernel = _kernel(layout, ksize)
    shape, grad = layout.shape(vector(sizes, "sizes")), layout.read(b, grad)
    window = layout.window(b, shape, kernel)
    window.require_output(grad, shape[0], shape[-1])
    return layout.write(b, window.spread(grad / window.coverage(grad.dtype)))


@translates("Dilation2D")
def dilation2d(
    b: Builder, x: Value, kernel: Value, *, strides: list[int], rates: list[int], padding: str, T: Declared
) -> Value:
    layout = WindowLayout(x.dtype, "NHWC", strides, padding, (), rates)
    shape = layout.shape(x.shape)
    fits = kernel.rank == 3 and not kernel.empty and kernel.shape[2] == shape[3]
    require(fits, f"needs a filter of shape [height, width, {shape[3]}], got {list(kernel.shape)}")
    window = layout.window(b, shape, kernel.shape[:2])
    best = b.const(_lowest(T), x.dtype)
    for (row, column), tap, inside in zip(window.positions(), window.taps(x), window.inside()):
        candidate = tap + b.slice(kernel, {0: (row, row + 1), 1: (column, column + 1)})
        better = candidate > best  # Never true of NaN, which TensorFlow passes over too.
        best = b.Where(better & inside if window.padded else better, candidate, best)
    return best


def _kernel(layout: WindowLayout, ksize: Sequence[int]) -> list[int]:
    kernel = layout.spatial("ksize", ksize)
    if any(max(pads) >= width for pads, width in zip(layout.pads, kernel)):
        raise Unsupported(f"padding {layout.pads} must be smaller than the window {kernel}")
    return kernel


def _average_layout(x: Value, data_format: str, strides: list[int], padding: str) -> WindowLayout:
    if len(data_format) == 5 and x.dtype != FLOAT32:
        raise Unsupported(f"TensorFlow has no CPU kernel for 3-D average pooling in {x.dtype}")
    return WindowLayout(x.dtype, data_format, strides, padding)


def _window_operands(ksize: Static, strides: Static, data_format: str) -> dict[str, list[int]]:
    if data_format != "NHWC":
        raise Unsupported(f"TensorFlow has no CPU kernel for this op in {data_format}")
    require(ksize.shape == strides.shape == (4,), f"needs 4 sizes and 4 strides, got {ksize.shape}, {strides.shape}")
    return {"ksize": ksize.ints(), "strides": strides.ints()}


def _gradient_operands(
    b: Builder, layout: WindowLayout, ksize: list[int], x: Value, y: Value, grad: Value
) -> tuple[Window, Value, Value, Value]:
    kernel = _kernel(layout, ksize)
    x, y, grad = (layout.read(b, value) for value in (x, y, grad))
    window = layout.window(b, x.shape, kernel)
    for value in (y, grad):
        window.require_output(value, x.shape[0], x.shape[-1])
    return window, x, y, grad


def _lowest(dtype: np.dtype) -> np.generic:
    return dtype.type(finite_limits(dtype)[0])


def _above_minus_infinity(x: Value | None) -> bool:
    """Whether it is plain that `x` holds no -inf, as after the activation that most pooling follows."""
    while x is not None and x.producer is not None:
        node = x.producer
        if node.op in ("Pad", "Clip"):
            operands = node.inputs[2:3] if node.op == "Pad" else node.inputs[1:]
            if not operands or not all(v and v.constant is not None and np.isfinite(v.constant) for v in operands):
                return False
        if node.op not in ("Pad", "Reshape", "Transpose"):
            return node.op in ("Relu", "Clip", "Sigmoid", "Tanh")
        x = node.inputs[0]
    return False


def _max_over_channels(b: Builder, x: Value, width: int) -> Value:
    fits = x.rank == 4 and not x.empty and x.shape[3] % width == 0
    require(fits, f"needs rank 4 and a multiple of {width} channels, got shape {list(x.shape)}")
    shape: list[Dim] = [*x.shape[:3], x.shape[3] // width, width]
    guard_no_nan(b, x)
    return b.reduce("Max", b.reshape(x, shape), [4])


def _maxima(b: Builder, window: Window, x: Value) -> tuple[Value, list[Value]]:
    """Each window's maximum, and for each tap where it holds it. The first tap to do so lies in the image."""
    taps = window.taps(x, -np.inf if x.dtype.kind == "f" else _lowest(x.dtype))
    y = reduce(b.Max, taps)
    guard_no_nan(b, x)
    hits = [b.Equal(tap, y) for tap in taps]
    if all(same(axis.before, 0) for axis in window.axes):
        return y, hits
    return y, [hit & inside for hit, inside in zip(hits, window.inside())]
