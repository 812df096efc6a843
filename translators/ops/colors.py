"""Colour spaces, and adjustments of hue, saturation and contrast."""

from ..basics.errors import require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from .data_guards import guard_finite
from .reductions import mean_over
from .shape_operands import require_scalar


def _channels(b: Builder, image: Value) -> list[Value]:
    require(image.shape[-1:] == (3,), f"needs 3 channels, got shape {list(image.shape)}")
    guard_finite(b, image)  # TensorFlow's comparisons keep or drop a NaN by its position.
    return b.split(image, [1, 1, 1], image.rank - 1)


def _hue(b: Builder, red: Value, green: Value, blue: Value, value: Value, chroma: Value) -> Value:
    unit = b.Reciprocal(chroma) * (1 / 6)
    hue = b.Where(b.Equal(green, value), unit * (blue - red) + 2 / 6, unit * (red - green) + 4 / 6)
    hue = b.Where(chroma > 0, b.Where(b.Equal(red, value), unit * (green - blue), hue), 0)
    return b.Where(hue < 0, hue + 1, hue)


def _extent(b: Builder, channels: list[Value]) -> tuple[Value, Value]:
    """The largest channel, and how far the smallest lies below it."""
    value = b.Max(*channels)
    return value, value - b.Min(*channels)


def _pure_color(b: Builder, hue: Value) -> list[Value]:
    sextant = hue * 6
    return [b.Clip(ramp, 0, 1) for ramp in (b.Abs(sextant - 3) - 1, 2 - b.Abs(sextant - 2), 2 - b.Abs(sextant - 4))]


def _require_adjustable(image: Value, amount: Value) -> None:
    require(image.rank >= 3, f"needs rank 3 or more, got shape {list(image.shape)}")
    require_scalar(amount, "the adjustment")


@translates("RGBToHSV")
def rgb_to_hsv(b: Builder, image: Value) -> Value:
    red, green, blue = channels = _channels(b, image)
    value, chroma = _extent(b, channels)
    hue = _hue(b, red, green, blue, value, chroma)
    return b.concat([hue, b.Where(value > 0, chroma / value, 0), value], image.rank - 1)


@translates("HSVToRGB")
def hsv_to_rgb(b: Builder, image: Value) -> Value:
    hue, saturation, value = _channels(b, image)
    return b.concat([(1 - saturation + saturation * pure) * value for pure in _pure_color(b, hue)], image.rank - 1)


@translates("AdjustHue")
def adjust_hue(b: Builder, image: Value, delta: Value) -> Value:
    _require_adjustable(image, delta)
    b.guard(b.Abs(delta) <= 1, "at most a turn")  # TensorFlow takes off whole turns one by one, and rounds each time.
    red, green, blue = channels = _channels(b, image)
    value, chroma = _extent(b, channels)
    hue, least = _hue(b, red, green, blue, value, chroma) + delta, b.Min(*channels)
    return b.concat([least + chroma * pure for pure in _pure_color(b, hue - b.Floor(hue))], image.rank - 1)


@translates("AdjustSaturation")
def adjust_saturation(b: Builder, image: Value, factor: Value) -> Value:
    _require_adjustable(image, factor)
    guard_finite(b, factor)
    value, chroma = _extent(b, _channels(b, image))
    # The hue stays, so each channel's distance from the largest grows alike, until the smallest reaches 0.
    growth = b.Where((value > 0) & (chroma > 0), b.Min(b.Max(factor, 0), value / chroma), 0)
    return value - (value - image) * growth


@translates("AdjustContrastv2")
def adjust_contrast(b: Builder, image: Value, factor: Value) -> Value:
    _require_adjustable(image, factor)
    mean = mean_over(b, image, [image.rank - 3, image.rank - 2], keepdims=True)
    return (image - mean) * factor + mean
