"""What calibration works out from its samples."""

import math

import numpy as np

from .. import numeric
from ..tensor import Tensor
from ..translators.precision.scales import Range


def varies(array: np.ndarray) -> bool:
    """False for a placeholder input, such as all zeros, which says nothing about real ones."""
    return array.size > 0 and (array.size == 1 or bool(numeric.any(Tensor(array) != array.flat[0])))


def merged(known: Range | None, lows: np.ndarray, highs: np.ndarray, means: np.ndarray) -> Range | None:
    """`known` and some more examples, each with its extremes and its channels' means. Only finite ones count."""
    finite = numeric.all(abs(numeric.concatenate([lows[:, None], highs[:, None], means], 1)) < math.inf, 1)
    if not (count := numeric.count_nonzero(finite).item()):
        return known
    low, high = numeric.min(Tensor(lows)[finite]).item(), numeric.max(Tensor(highs)[finite]).item()
    mean = numeric.masked_mean(means, ~finite.numpy()[:, None], axis=0)
    if known is None or known.means.shape != mean.shape:
        return Range(low, high, mean.numpy(), count)
    mean += (Tensor(known.means) - mean) * (known.examples / (known.examples + count))
    return Range(min(low, known.low), max(high, known.high), mean.numpy(), known.examples + count)
