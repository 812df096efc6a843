"""Colour spaces and contrast."""

from ..builder import Builder
from ..errors import require
from ..ir import Value
from ..registry import translates
from .data_guards import guard_finite
from .reductions import mean_over


def _channels(b: Builder, image: Value) -> list[Value]:
    require(image.shape[-1:] == (3,), f"needs 3 channels, got shape {list(image.shape)}")
    guard_finite(b, image)  # TensorFlow's comparisons keep or drop a NaN by its position.
    return b.split(image, [1, 1, 1], image.rank - 1)


@translates("RGBToHSV")
def rgb_to_hsv(b: Builder, image: Value) -> Value:
    red, green, blue = _channels(b, image)
    value = b.Max(red, green, blue)
    chroma = value - b.Min(red, green, blue)
    unit = b.Reciprocal(chroma) * (1 / 6)
    hue = b.Where(b.Equal(green, value), unit * (blue - red) + 2 / 6, unit * (red - green) + 4 / 6)
    hue = b.Where(chroma > 0, b.Where(b.Equal(red, value), unit * (green - blue), hue), 0)
    return b.concat([b.Where(hue < 0, hue + 1, hue), b.Where(value > 0, chroma / value, 0), value], image.rank - 1)


@translates("HSVToRGB")
def hsv_to_rgb(b: Builder, image: Value) -> Value:
    hue, saturation, value = _channels(b, image)
    sextant = hue * 6
    ramps = [b.Abs(sextant - 3) - 1, 2 - b.Abs(sextant - 2), 2 - b.Abs(sextant - 4)]
    return b.concat([(1 - saturation + saturation * b.Clip(ramp, 0, 1)) * value for ramp in ramps], image.rank - 1)


@translates("AdjustContrastv2")
def adjust_contrast(b: Builder, image: Value, factor: Value) -> Value:
    require(image.rank >= 3, f"needs rank 3 or more, got shape {list(image.shape)}")
    require(factor.rank == 0, f"needs a scalar factor, got shape {list(factor.shape)}")
    mean = mean_over(b, image, [image.rank - 3, image.rank - 2], keepdims=True)
    return (image - mean) * factor + mean
