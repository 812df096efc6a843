"""Measures how far one array is from another, in chunks, so that it takes little memory however large they are."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

_CHUNK = 1 << 16

#: Masks fill a tensor with numbers such as -1e4 and -1e9. One that is this low, and this close, is such a fill.
_FILL, _FILL_RTOL = -5e3, 1e-4


@dataclass
class Deviation:
    """A NaN or an infinity that the other array lacks is an infinite gap, and so is another shape."""

    size: int
    exact_type: bool  # Integers, booleans and strings, which are equal or wrong.
    unequal: int = 0
    largest_gap: float = 0.0
    largest_value: float = 0.0  # Of the expected values that are finite.
    gap_norm: float = 0.0
    value_norm: float = 0.0

    @property
    def relative(self) -> float:
        """The largest gap over the largest value; for an exact type, the share of the elements that differ."""
        return self.unequal / max(self.size, 1) if self.exact_type else ratio(self.largest_gap, self.largest_value)


def measure(actual: np.ndarray, expected: np.ndarray, skip_fills: bool = False) -> Deviation:
    """With `skip_fills`, a mask's fill does not count as a value: beside it, every gap would look small."""
    found = Deviation(expected.size, expected.dtype.kind in "biuOSU")
    if actual.shape != expected.shape:
        return Deviation(expected.size, False, expected.size, math.inf, 0.0, math.inf)
    if found.exact_type:
        found.unequal = sum(int(np.count_nonzero(got != want)) for got, want in _chunks(actual, expected))
    if expected.dtype.kind in "OSU":
        found.largest_gap = found.gap_norm = math.inf if found.unequal else 0.0
        return found
    for gaps, values, want in _gaps(actual, expected):
        if skip_fills and (low := want.real <= _FILL).any():
            kept = ~(low & (gaps <= _FILL_RTOL * values))
            gaps, values = gaps[kept], values[kept]
        if not found.exact_type:
            found.unequal += int(np.count_nonzero(gaps))
        largest_gap, largest_value = float(gaps.max(initial=0)), float(values.max(initial=0))
        found.largest_gap, found.largest_value = (
            max(found.largest_gap, largest_gap),
            max(found.largest_value, largest_value),
        )
        found.gap_norm = math.hypot(found.gap_norm, _norm(gaps, largest_gap))
        found.value_norm = math.hypot(found.value_norm, _norm(values, largest_value))
    return found


def is_plainly_within(actual: np.ndarray, expected: np.ndarray, limit: float) -> bool:
    """A short cut for small arrays with no NaN, infinity or fill: whether `measure` would find at most this error."""
    if actual.shape != expected.shape or not 0 < expected.size <= _CHUNK:
        return False
    if expected.dtype not in (np.float32, np.float64):
        return bool((actual == expected).all())
    low, high = expected.min(), expected.max()
    with np.errstate(all="ignore"):
        return bool(low > _FILL and high < math.inf and np.abs(actual - expected).max() <= limit * max(high, -low))


def count_outside(actual: np.ndarray, expected: np.ndarray, rtol: float, atol: float) -> int:
    """The elements of two float arrays of one shape that differ by more than `atol + rtol * abs(expected)`."""
    return sum(int(np.count_nonzero(gaps > atol + rtol * values)) for gaps, values, _ in _gaps(actual, expected))


def norm_error(actual: Sequence[np.ndarray], exact: Sequence[np.ndarray]) -> float:
    """The worst output's: the norm of the difference over the norm of exact, or the share of integers that differ."""
    return max(map(_norm_error, actual, exact), default=0.0)


def ratio(gap: float, scale: float) -> float:
    return gap / scale if scale else math.inf if gap else 0.0


def _norm_error(actual: np.ndarray, exact: np.ndarray) -> float:
    found = measure(actual, exact)
    if found.exact_type or not found.gap_norm:
        return found.relative
    # An unsure prediction has a small norm, which would magnify a harmless error.
    return ratio(found.gap_norm, math.sqrt(exact.size / exact.shape[-1]) if _are_shares(exact) else found.value_norm)


def _are_shares(x: np.ndarray) -> bool:
    if not x.ndim or not x.size or x.dtype.kind == "c":
        return False
    return bool(x.min() >= 0 and np.allclose(x.sum(-1, np.float64), 1, atol=1e-3))


def _chunks(actual: np.ndarray, expected: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    got, want = actual.reshape(-1), expected.reshape(-1)
    return ((got[at : at + _CHUNK], want[at : at + _CHUNK]) for at in range(0, want.size, _CHUNK))


def _gaps(actual: np.ndarray, expected: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each chunk: the gaps, the expected magnitudes with 0 for any that is not finite, and the expected values."""
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    for pair in _chunks(actual, expected):
        with np.errstate(all="ignore"):
            got, want = (each.astype(wide, copy=False) for each in pair)
            gaps, values = np.abs(got - want), np.abs(want)
            if not math.isfinite(gaps.sum()):
                same = (got == want) | (np.isnan(got) & np.isnan(want))
                gaps = np.where(same, 0, np.nan_to_num(gaps, nan=np.inf, posinf=np.inf))
                values = np.where(np.isfinite(values), values, 0)
        yield gaps, values, want


def _norm(magnitudes: np.ndarray, largest: float) -> float:
    if not 0 < largest < math.inf:
        return largest
    return largest * math.sqrt(np.square(magnitudes / largest).sum())
