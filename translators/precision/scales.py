"""Scales, zero points and integer weights, from ONNX Runtime's quantization tools.

Those are imported on first use: they take half a second, and load a second copy of ORT.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from ..basics.dtypes import FLOAT32, UINT8
from ..ir.values import Value

#: No scale is smaller, so that products of scales stay normal numbers.
_SMALLEST_SCALE = 1e-15


class Range(NamedTuple):
    """What calibration found in an image tensor, over some `examples`."""

    low: float
    high: float
    means: np.ndarray  # Of each channel.
    examples: int


class Grid(NamedTuple):
    """A uint8 `q` stands for `(q - zero) * scale`."""

    scale: np.ndarray
    zero: np.ndarray


def grid(values: Range) -> Grid:
    """It includes 0 exactly."""
    from onnxruntime.quantization.quant_utils import compute_scale_zp

    low, high = (np.array(bound, FLOAT32) for bound in (values.low, values.high))
    zero, scale = compute_scale_zp(low, high, np.array(0, UINT8), np.array(255, UINT8), False, 255 * _SMALLEST_SCALE)
    return Grid(np.asarray(scale, FLOAT32), np.asarray(zero, UINT8))


def quantizable(value: Value | None) -> bool:
    if value is None or value.constant is None or value.dtype != FLOAT32 or value.empty:
        return False
    return bool(np.isfinite(value.constant.min()) and np.isfinite(value.constant.max()))


def per_channel(weights: np.ndarray, axis: int, limit: int, least: np.ndarray | float = 0) -> tuple[np.ndarray, ...]:
    """int8 weights within ±`limit`, and for each channel along `axis` a scale of `least` or more."""
    from onnxruntime.quantization.quant_utils import quantize_nparray

    others = tuple(each for each in range(weights.ndim) if each != axis)
    largest = np.maximum(weights.max(others), -weights.min(others))
    scales = np.maximum(np.maximum(largest / limit, least), _SMALLEST_SCALE).astype(FLOAT32)
    return quantize_nparray(TensorProto.INT8, weights, np.expand_dims(scales, others), 0, -limit, limit), scales


def keep_window_sums(weights: np.ndarray, elements: np.ndarray, scales: np.ndarray, limit: int) -> np.ndarray:
    """Round a few of a filter's `elements` the other way, so that the errors over each window add up to nothing.

    Neighbouring pixels are alike, so what a convolution's result shows of those errors is mostly their sum.
    """
    rounded = elements.reshape(*elements.shape[:2], -1)
    if rounded.shape[-1] == 1:
        return elements
    lost = weights.reshape(rounded.shape) / scales[:, None, None] - rounded
    owed = np.rint(lost.sum(-1, keepdims=True))
    steps = np.sign(owed) * (np.arange(rounded.shape[-1]) < np.abs(owed))
    changes = np.zeros(rounded.shape, np.int16)
    np.put_along_axis(changes, np.argsort(-np.sign(owed) * lost, -1), steps, -1)  # Those nearest to half way.
    return np.clip(rounded + changes, -limit, limit).astype(elements.dtype).reshape(elements.shape)
