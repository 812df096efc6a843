"""Floats that are worked out from symbolic sizes, as in `tf.cast(tf.cast(height, tf.float32) * 0.5, tf.int32)`.

They stay symbolic only while no step rounds: each is a size over a power of two, with no more digits than its dtype.
Any other step ties the compilation to today's sizes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .symbolic import Dim, Symbolic, ceil_div, maximum, minimum

#: A constant with a larger denominator, such as 0.6, leaves too few digits for the size.
_FINEST_CONSTANT = 256
_FINEST_RESULT = 2**20


@dataclass(frozen=True, eq=False)
class Scaled:
    numerator: Dim
    denominator: int = 1

    def __float__(self) -> float:
        """Today's value, to which the compilation is then tied."""
        return int(self.numerator) / self.denominator

    def __repr__(self) -> str:
        return f"{self.numerator}/{self.denominator}"

    def truncated(self) -> Dim:
        return self.numerator // self.denominator if self.numerator >= 0 else ceil_div(self.numerator, self.denominator)


def _aligned(combine: Callable[[Any, Any], Dim]) -> Callable[[Scaled, Scaled], Scaled]:
    def step(x: Scaled, y: Scaled) -> Scaled:
        common = max(x.denominator, y.denominator)
        return Scaled(combine(*(each.numerator * (common // each.denominator) for each in (x, y))), common)

    return step


def _divide(x: Scaled, y: Scaled) -> Scaled | None:
    if not isinstance(y.numerator, int) or y.numerator < 1 or y.numerator.bit_count() != 1:
        return None
    return Scaled(x.numerator * y.denominator, x.denominator * y.numerator)


def _round(x: Scaled) -> Scaled:
    # Half goes to the even neighbour: it is lifted over the edge only if the lower one is odd.
    odd = x.numerator // x.denominator % 2
    return Scaled((2 * x.numerator + x.denominator - 1 + odd) // (2 * x.denominator)) if x.denominator > 1 else x


_STEPS: dict[str, Callable[..., Scaled | None]] = {
    "Add": _aligned(lambda x, y: x + y),
    "Ceil": lambda x: Scaled(ceil_div(x.numerator, x.denominator)),
    "Div": _divide,
    "Floor": lambda x: Scaled(x.numerator // x.denominator),
    "Max": _aligned(maximum),
    "Min": _aligned(minimum),
    "Mul": lambda x, y: Scaled(x.numerator * y.numerator, x.denominator * y.denominator),
    "Neg": lambda x: Scaled(-x.numerator, x.denominator),
    "Round": _round,
    "Sub": _aligned(lambda x, y: x - y),
}


def fold(op: str, arrays: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray | None:
    """The result of an elementwise ONNX op, or None if it might round."""
    if op not in _STEPS or len(arrays) > 2 or (len(arrays) == 1 and op in ("Max", "Min")):
        return None
    spread = np.broadcast_arrays(*arrays)
    results = []
    for items in zip(*(array.ravel().tolist() for array in spread)):
        operands = [_scaled(item) for item in items]
        results.append(None if None in operands else _STEPS[op](*operands))
    return _exact(results, spread[0].shape, dtype)


def convert(array: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """Symbolic integers or floats as float32 or float64, or None if they might round."""
    return _exact([_scaled(item) for item in array.ravel().tolist()], array.shape, dtype)


def truncate(array: np.ndarray) -> np.ndarray | None:
    """Symbolic floats as integers, or None if there are other floats than small, plain ones among them."""
    items = [_scaled(item) for item in array.ravel().tolist()]
    sizes = [item.truncated() for item in items if item is not None and -(2**31) < item.truncated() < 2**31]
    return np.array(sizes, object).reshape(array.shape) if len(sizes) == len(items) else None


def today(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The elements, symbolic or not. The compilation is tied to these values."""
    if array.dtype != object:
        return array
    return np.array(list(map(float if dtype.kind == "f" else int, array.flat)), dtype).reshape(array.shape)


def _scaled(item: Any) -> Scaled | None:
    if isinstance(item, (Scaled, Symbolic)):
        return item if isinstance(item, Scaled) else Scaled(item)
    if not math.isfinite(item) or abs(item) > 2**31:
        return None
    numerator, denominator = float(item).as_integer_ratio()
    return Scaled(numerator, denominator) if denominator <= _FINEST_CONSTANT else None


def _exact(items: Sequence[Scaled | None], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
    bound = min(2 ** (np.finfo(dtype).nmant + 1), 2**31)  # So that no product of two overflows a size.
    found = [
        item if isinstance(item.numerator, Symbolic) else float(item)
        for item in items
        if item is not None and item.denominator <= _FINEST_RESULT and -bound < item.numerator < bound
    ]
    return np.array(found, object).reshape(shape) if len(found) == len(items) else None
