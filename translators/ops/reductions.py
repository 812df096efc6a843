"""Reductions over axes.

ORT's own need help in three ways: integer sums and products saturate or round, long float sums drift, and Max and
Min keep or drop a NaN by its position.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..basics.dtypes import BOOL, INT64, PARTS, UINT8, UINT64
from ..basics.errors import Unsupported, require
from ..basics.registry import Declared, translates
from ..ir.builder import Builder, axis_of
from ..ir.values import Static, Value
from ..sizes.symbolic import Dim, ceil_div, hint, is_short, product, same
from .complex import complex_abs, join, multiply
from .operands import finite_limits
from .shape_operands import limit_rank, scalar

#: ORT adds terms one after another, so its error grows with their number. Longer sums are done in stages.
LONG_SUM = 16384
_BLOCK = 512


def sum_over(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """A sum as TensorFlow computes it. `axes` are distinct and counted from the front."""
    if x.dtype in PARTS:
        return b.as_complex(sum_over(b, b.as_pairs(x), axes, keepdims))
    if not axes or x.empty or b.foldable(x) or (x.dtype.kind == "f" and is_short(_count(x, axes), LONG_SUM)):
        return b.reduce("Sum", x, axes, keepdims)
    shape = _reduced_shape(x, axes, keepdims)
    if x.dtype.kind != "f":
        rows = _as_rows(b, x, axes)
        return b.reshape(b.matmul(rows, b.full([rows.shape[1], 1], 1, x.dtype)), shape)
    for axis in sorted(axes, key=lambda axis: -hint(x.shape[axis])):
        while not is_short(x.shape[axis], 2 * _BLOCK):
            x = _sum_blocks(b, x, axis)
        x = x if same(x.shape[axis], 1) else b.reduce("Sum", x, [axis], keepdims=True)
    return b.reshape(x, shape)


def mean_over(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """A mean as TensorFlow computes it. `axes` are distinct and counted from the front."""
    if x.dtype in PARTS:  # The mean of no complex numbers is 0, not NaN.
        return b.as_complex((sum_over if x.empty else mean_over)(b, b.as_pairs(x), axes, keepdims))
    count = _count(x, axes)
    if not axes or x.empty or (x.dtype.kind == "f" and is_short(count, LONG_SUM)):
        return b.reduce("Mean", x, axes, keepdims)
    wide = x if x.dtype.kind == "f" or x.dtype == UINT64 else b.cast(x, INT64)
    return b.cast(sum_over(b, wide, axes, keepdims) / count, x.dtype)


def _any_over(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    return _logical(b, "Max", x, axes, keepdims)


def all_over(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    return _logical(b, "Min", x, axes, keepdims)


def _logical(b: Builder, kind: str, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    if not axes or x.empty:
        return b.reduce(kind, x, axes, keepdims)
    return b.cast(b.reduce(kind, b.cast(x, UINT8), axes, keepdims), BOOL)  # ORT's kernel for bool is 15 times slower.


def _product_over(b: Builder, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    if not axes or x.empty or x.dtype.kind == "f" or (x.dtype not in PARTS and b.foldable(x)):
        return b.reduce("Prod", x, axes, keepdims)
    rows, width = _as_rows(b, x, axes), 1
    while width < rows.shape[1]:
        width *= 2
    rows = b.pad(rows, [(0, 0), (0, width - rows.shape[1])], 1)
    while width := width // 2:
        rows = multiply(b, *b.split(rows, [width, width], 1))
    return b.reshape(rows, _reduced_shape(x, axes, keepdims))


def _extreme_over(kind: str) -> Callable[[Builder, Value, Sequence[int], bool], Value]:
    def reduce(b: Builder, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
        extreme = b.reduce(kind, x, axes, keepdims)
        if not axes or x.empty or x.dtype.kind != "f":
            return extreme
        if x.rank - 1 in axes:  # Along the last axis ORT reduces bytes faster than floats; along others, slower.
            return b.Where(_any_over(b, b.IsNaN(x), axes, keepdims), np.nan, extreme)
        # Magnitudes cannot cancel, so their sum is NaN only if one of them is. ReduceL1 is slower than these two.
        return b.Where(b.IsNaN(b.reduce("Sum", b.Abs(x), axes, keepdims)), np.nan, extreme)

    return reduce


def _norm_over(b: Builder, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    if x.dtype in PARTS:
        return join(b, _norm_over(b, complex_abs(b, x), axes, keepdims), b.const(0, PARTS[x.dtype]))
    if x.dtype.kind != "f":
        raise Unsupported(f"the norm of {x.dtype} values is not translated")
    return b.Sqrt(sum_over(b, x * x, axes, keepdims))


def _count(x: Value, axes: Sequence[int]) -> Dim:
    return product(x.shape[axis] for axis in axes)


def _reduced_shape(x: Value, axes: Sequence[int], keepdims: bool) -> list[Dim]:
    return [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes]


def _as_rows(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """A matrix with a row for each element of the result."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    return b.reshape(b.transpose(x, [*kept, *sorted(axes)]), [_count(x, kept), _count(x, axes)])


def _sum_blocks(b: Builder, x: Value, axis: int) -> Value:
    """Shorten an axis by summing blocks of it. A block that divides the axis saves the copy that padding makes."""
    size = x.shape[axis]
    block = next((n for n in range(_BLOCK, 15, -1) if isinstance(size, int) and size % n == 0), _BLOCK)
    count = ceil_div(size, block)
    x = b.pad(x, [(0, count * block - size if a == axis else 0) for a in range(x.rank)])
    return b.reduce("Sum", b.reshape(x, [*x.shape[:axis], count, block, *x.shape[axis + 1 :]]), [axis + 1])


def _register_reduction(op: str, reduce: Callable[[Builder, Value, Sequence[int], bool], Value]) -> None:
    @translates(op)
    def reduction(b: Builder, x: Value, axis: Static, *, keep_dims: bool) -> Value:
        axes = [axis_of(item, x.rank) for item in axis.ints()]
        require(len(set(axes)) == len(axes), f"axes {axis.ints()} name an axis twice")
        return reduce(b, x, axes, keep_dims)


_register_reduction("Sum", sum_over)
_register_reduction("Mean", mean_over)
_register_reduction("Prod", _product_over)
_register_reduction("Max", _extreme_over("Max"))
_register_reduction("Min", _extreme_over("Min"))
_register_reduction("Any", _any_over)
_register_reduction("All", all_over)
_register_reduction("EuclideanNorm", _norm_over)


@translates("L2Loss")
def l2_loss(b: Builder, x: Value) -> Value:
    return sum_over(b, x * x, range(x.rank)) * 0.5


def _register_position(op: str) -> None:
    @translates(op)
    def position(b: Builder, x: Value, dimension: Static, *, output_type: np.dtype, T: Declared) -> Value:
        limit_rank(x.rank, 7)
        axis = axis_of(scalar(dimension, "dimension"), x.rank)
        require(x.shape[axis] > 0, f"axis {axis} is empty")
        if x.dtype.kind == "f":
            # TensorFlow starts from the worst finite number at position 0, and only a better one takes its place.
            lowest, highest = map(float, finite_limits(T))
            x = b.Where(x > lowest, x, lowest) if op == "ArgMax" else b.Where(x < highest, x, highest)
        shape = _reduced_shape(x, [axis], keepdims=False)
        return b.cast(b.op(op, x, shape=shape, dtype=INT64, axis=axis, keepdims=0), output_type)


_register_position("ArgMax")
_register_position("ArgMin")
