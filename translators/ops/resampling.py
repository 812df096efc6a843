"""Resizes through a filter, which `tf.image.resize` uses for antialiasing and for its less common methods."""

import math
from collections.abc import Callable

from ..basics.dtypes import FLOAT32
from ..basics.errors import Unsupported
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Static, Value
from ..sizes.symbolic import ceil_div
from .data_guards import guard_finite
from .operands import polynomial
from .resizing import Axis, axes_of, weigh
from .shape_operands import require_shape, vector

Filter = tuple[float, Callable[[Builder, Value], Value]]  # A radius, and the weight at each distance within it.


def _lanczos(radius: int) -> Filter:
    def weight(b: Builder, distance: Value) -> Value:
        angle = distance * math.pi
        lobes = b.Sin(angle) * b.Sin(angle / radius) * radius / (angle * angle)
        return b.Where(distance <= 1e-3, 1, b.Where(distance > radius, 0, lobes))

    return radius, weight


def _cubic(near: list[float], far: list[float]) -> Filter:
    return 2, lambda b, t: b.Where(t < 1, polynomial(t, near), b.Where(t < 2, polynomial(t, far), 0))


_FILTERS: dict[str, Filter] = {
    **{f"lanczos{radius}": _lanczos(radius) for radius in (1, 3, 5)},
    "box": (1, lambda b, t: (1 - b.Sign(t - 0.5)) * 0.5),
    "gaussian": (1.5, lambda b, t: b.Where(t < 1.5, b.Exp(t * t * -2), 0)),
    "keyscubic": _cubic([1, 0, -2.5, 1.5], [2, -4, 2.5, -0.5]),
    "mitchellcubic": _cubic([8 / 9, 0, -2, 7 / 6], [16 / 9, -10 / 3, 2, -7 / 18]),
    "triangle": (1, lambda b, t: b.Max(1 - t, 0)),
}


@translates("ScaleAndTranslate")
def scale_and_translate(
    b: Builder, image: Value, size: Static, scale: Value, translation: Value, *, kernel_type: str, antialias: bool
) -> Value:
    if kernel_type not in _FILTERS:
        raise Unsupported(f"attribute kernel_type={kernel_type!r} is not translated")
    axes = axes_of(b, image, vector(size, "size", 2), align_corners=False, half_pixel_centers=True)
    require_shape(scale.shape, [2], "scale")
    require_shape(translation.shape, [2], "translation")
    b.guard(scale > 0, "a positive scale")
    guard_finite(b, scale + translation)
    guard_finite(b, image)  # Spare taps have weight 0, and 0 * NaN is NaN.
    steps, shifts = (b.split(x, [1, 1], 0) for x in (1 / scale, translation))
    return weigh(b, image, [_taps(*each, _FILTERS[kernel_type], antialias) for each in zip(axes, steps, shifts)])


def _taps(axis: Axis, step: Value, shift: Value, kind: Filter, antialias: bool) -> tuple[Value, Value]:
    b, (radius, weight) = axis.b, kind
    stretch = b.Max(step, 1) if antialias else b.const(1, FLOAT32)
    # The scale is data. There are enough taps for the usual one, which fits the whole image into the result.
    count = int(2 * radius) * (ceil_div(axis.old, axis.new) if antialias else 1) + 2
    b.guard(stretch * (2 * radius) < b.const(count - 1, FLOAT32), "a scale that its sizes suggest")
    centres = b.unsqueeze((b.arange(axis.new, FLOAT32) + 0.5) * step - step * shift, 1)
    first = b.cast(axis.clamped(b.Ceil(centres - stretch * radius - 0.5)), FLOAT32)
    pixels, extent = first + b.arange(count, FLOAT32), b.const(axis.old, FLOAT32)
    used = (pixels < extent) & (centres >= 0) & (centres <= extent)
    weights = b.Where(used, weight(b, b.Abs((pixels + 0.5 - centres) * (1 / stretch))), 0)
    total = b.reduce("Sum", weights, [1], keepdims=True)
    return axis.clamped(pixels), b.Where(b.Equal(total, 0), 0, weights / total)
