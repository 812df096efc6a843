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


def widened(known: Range | None, lows: np.ndarray, highs: np.ndarray) -> Range | None:
    """`known`, stretched over each finite pair of extremes."""
    bounds = numeric.stack([numeric.flatten(lows), numeric.flatten(highs)], 1)
    bounds = bounds[numeric.all(abs(bounds) < math.inf, 1)]
    if known is not None:
        bounds = numeric.concatenate([bounds, numeric.as_tensor_like(bounds, [known])])
    return None if numeric.isempty(bounds) else Range(numeric.min(bounds).item(), numeric.max(bounds).item())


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
    return float(gap / size) if size and not math.isnan(gap) else math.inf if gap else 0.0
