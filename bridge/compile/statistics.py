"""The numbers that lower precision is steered by."""

import math
from collections.abc import Sequence

import numpy as np

from .. import linalg, numeric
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


def error(actual: Sequence[np.ndarray], exact: Sequence[np.ndarray]) -> float:
    """The worst output's: the norm of the difference over the norm of exact, or the share of integers that differ."""
    return max((_error(Tensor(got), Tensor(want)) for got, want in zip(actual, exact)), default=0.0)


def _error(actual: Tensor, exact: Tensor) -> float:
    if actual.shape != exact.shape:
        return math.inf
    if exact.dtype.kind in "biu" or not exact.size:
        return float(numeric.count_nonzero(actual != exact).item()) / max(exact.size, 1)
    wide = np.complex128 if exact.dtype.kind == "c" else np.float64
    got, want = (numeric.flatten(numeric.astype(each, wide)) for each in (actual, exact))
    gaps = numeric.where(numeric.isclose(got, want, 0, 0, equal_nan=True), 0, got - want)
    gap, size = linalg.norm(gaps).item(), linalg.norm(numeric.where(abs(want) < math.inf, want, 0)).item()
    if _are_probabilities(exact):  # An unsure prediction has a small norm, which would magnify a harmless error.
        size = math.sqrt(exact.size / exact.shape[-1])
    return float(gap / size) if size and not math.isnan(gap) else math.inf if gap else 0.0


def _are_probabilities(x: Tensor) -> bool:
    if not x.ndim or x.dtype.kind == "c":
        return False
    return bool(numeric.all(x >= 0)) and bool(numeric.allclose(numeric.sum(x, -1), 1, atol=1e-3))
