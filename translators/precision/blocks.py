"""Products whose weights are small integers with a scale for each block of terms, in ORT's `MatMulNBits`.

A product of few rows takes as long as reading its weights. The kernel rounds each block of each row to 8 bits by
itself, so one large activation does not cost the others their precision, as it does with one scale for the tensor.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..basics.dtypes import FLOAT32, UINT8
from ..ir.builder import Builder
from ..ir.values import Value
from ..rewrites.matching import MICROSOFT

#: The terms that share a scale, by the bits of a weight.
_BLOCK, _SMALLEST_BLOCK = {8: 128, 4: 32}, 32
_INT8_ARITHMETIC = 4  # An `accuracy_level`. The others are several times slower.
_CHUNK = 1 << 16  # Weights to round at a time, so that the temporaries stay in the cache.

#: For 4 bits, the shares of a block's range that are tried. Clipping a rare extreme leaves finer steps for the rest.
_RANGES = (1.0, 0.94, 0.88)


class Blocks(NamedTuple):
    """Weights as the kernel takes them: a `q` stands for `(q - zero) * scale`."""

    bits: int
    size: int
    elements: Value
    scales: Value
    zeros: Value | None = None  # Without them, the middle of the range.


def in_blocks(b: Builder, matrix: np.ndarray, factor: float, bits: int, skipped: Sequence[int] = ()) -> Blocks:
    """`factor` times a matrix that has a row for each term. The rows that are `skipped` count as zeros."""
    terms, outputs = matrix.shape
    size = min(_BLOCK[bits], max(1 << (terms - 1).bit_length(), _SMALLEST_BLOCK))
    rounded, step, chunks = _eight_bits if bits == 8 else _four_bits, max(_CHUNK // terms, 16), []
    for start in range(0, outputs, step):
        columns = np.zeros([min(step, outputs - start), terms + -terms % size], FLOAT32)
        columns[:, :terms] = matrix[:, start : start + step].T
        columns[:, list(skipped)] = 0
        chunks.append(rounded(columns.reshape(len(columns), -1, size)))
    elements, scales, *zeros = map(np.concatenate, zip(*chunks))
    return Blocks(bits, size, b.const(elements), b.const(scales * factor, FLOAT32), *map(b.const, zeros))


def multiply(b: Builder, x: Value, weights: Blocks, *bias: Value) -> Value:
    outputs = weights.elements.shape[0]
    inputs = [x, weights.elements, weights.scales, *filter(None, [weights.zeros])]
    attrs: dict[str, Any] = {"K": x.shape[-1], "N": outputs, "bits": weights.bits, "block_size": weights.size}
    shape = [*x.shape[:-1], outputs]
    y = b.op("MatMulNBits", *inputs, shape=shape, domain=MICROSOFT, accuracy_level=_INT8_ARITHMETIC, **attrs)
    return sum(bias, y)  # ORT's optimizer takes it into the kernel.


def _eight_bits(blocks: np.ndarray) -> tuple[np.ndarray, ...]:
    scales = _nonzero(np.abs(blocks).max(-1) / 127)
    return (np.rint(blocks / scales[..., None]) + 128).astype(UINT8), scales


def _four_bits(blocks: np.ndarray) -> tuple[np.ndarray, ...]:
    terms = np.ascontiguousarray(np.moveaxis(blocks, -1, 0))  # NumPy is slow to reduce a short last axis.
    low, high = np.minimum(terms.min(0), 0), np.maximum(terms.max(0), 0)
    zeros = np.rint(-low / _nonzero(high / 15 - low / 15))
    candidates = np.stack([_nonzero((high / 15 - low / 15) * share) for share in _RANGES])

    def steps(scales: np.ndarray) -> np.ndarray:
        return np.clip(np.rint(terms / scales), -zeros, 15 - zeros)

    errors = [np.square(steps(each) - terms / each).sum(0) * share**2 for each, share in zip(candidates, _RANGES)]
    scales = np.take_along_axis(candidates, np.argmin(errors, 0)[None], 0)[0]
    return _packed(np.moveaxis(steps(scales) + zeros, 0, -1)), scales, _packed(zeros)


def _nonzero(scales: np.ndarray) -> np.ndarray:
    return np.maximum(scales, np.finfo(FLOAT32).tiny)


def _packed(numbers: np.ndarray) -> np.ndarray:
    """Two to a byte along the last axis, the first in the low half."""
    numbers = np.pad(numbers.astype(UINT8), [(0, 0)] * (numbers.ndim - 1) + [(0, numbers.shape[-1] % 2)])
    return numbers[..., ::2] | numbers[..., 1::2] << 4
