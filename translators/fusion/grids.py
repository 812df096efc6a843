"""The grid of a sweep: the fewest axes over which each of its tensors has a fixed stride."""

import math
from collections.abc import Sequence

from ..sizes.symbolic import Dim, Shape, same, same_shape


def collapse(shape: Shape, strides: Sequence[Sequence[Dim]]) -> tuple[Shape, list[Shape]]:
    """The grid for tensors with these strides over `shape`, and their strides over it."""
    sizes: list[Dim] = []
    kept: list[int] = []
    for axis, size in enumerate(shape):
        if same(size, 1):
            continue
        if kept and all(same(each[kept[-1]], each[axis] * size) for each in strides):
            sizes[-1], kept[-1] = sizes[-1] * size, axis
        else:
            sizes.append(size)
            kept.append(axis)
    return tuple(sizes), [tuple(each[axis] for axis in kept) for each in strides]


def common(left: Shape, right: Shape) -> Shape | None:
    """A grid that both of two equally large grids can be made from by merging axes."""
    first, second, inner = list(left), list(right), []
    while len(first) > 1 and len(second) > 1:
        x, y = first.pop(), second.pop()
        if same(x, y):
            inner.append(x)
        elif isinstance(x, int) and isinstance(y, int) and max(x, y) % min(x, y) == 0:
            inner.append(min(x, y))
            (first if x > y else second).append(max(x, y) // min(x, y))
        else:
            return None
    return (*max(first, second, key=len), *reversed(inner))


def refine(strides: Shape, coarse: Shape, fine: Shape) -> Shape:
    """Strides over one grid, as strides over a finer one."""
    if same_shape(coarse, fine):
        return strides
    found: list[Dim] = []
    axis: int = len(coarse) - 1
    covered: Dim = 1
    for size in reversed(fine):
        found.append(strides[axis] * covered if coarse else 0)
        covered = covered * size
        if axis > 0 and same(covered, coarse[axis]):
            axis, covered = axis - 1, 1
    return tuple(reversed(found))


def divisor(size: Dim, least: int, most: int) -> int | None:
    """The largest within these bounds that divides the size in every call."""
    known = size if isinstance(size, int) else math.gcd(*size.terms.values())
    return next((each for each in range(most, least - 1, -1) if known % each == 0), None)
