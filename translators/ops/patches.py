"""Ops that copy each window of an image or a volume into the channels."""

from collections.abc import Sequence

from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from ..sizes.symbolic import product
from .windows import WindowLayout


@translates("ExtractImagePatches")
def image_patches(
    b: Builder, x: Value, *, ksizes: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str
) -> Value:
    return _patches(b, x, WindowLayout(x.dtype, "NHWC", strides, padding, dilations=rates), ksizes)


@translates("ExtractVolumePatches")
def volume_patches(b: Builder, x: Value, *, ksizes: Sequence[int], strides: Sequence[int], padding: str) -> Value:
    return _patches(b, x, WindowLayout(x.dtype, "NDHWC", strides, padding), ksizes)


def _patches(b: Builder, x: Value, layout: WindowLayout, ksizes: Sequence[int]) -> Value:
    kernel = layout.spatial("ksizes", ksizes)
    window = layout.window(b, layout.shape(x.shape), kernel)
    x = window.pad(x)
    # Each spatial axis becomes two: which window, and where in it.
    for index, axis in reversed(list(enumerate(window.axes, 1))):
        if axis.stride == axis.kernel and axis.dilation == 1:
            x = b.slice(x, {index: (0, axis.reach)})
            x = b.reshape(x, [*x.shape[:index], axis.count, axis.kernel, *x.shape[index + 1 :]])
        else:
            starts = b.unsqueeze(b.arange(axis.count) * axis.stride, 1)
            x = b.gather(x, starts + b.arange(axis.kernel) * axis.dilation, index)
    last = x.rank - 1
    x = b.transpose(x, [0, *range(1, last, 2), *range(2, last, 2), last])
    return b.reshape(x, [x.shape[0], *window.counts, product(kernel) * x.shape[-1]])
