"""Ops that rank the elements of the last axis, or search sorted ones."""

import numpy as np

from ..basics.dtypes import INT32, INT64
from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Operand, Static, Value
from ..sizes.symbolic import Dim, same
from .data_guards import guard_no_nan
from .reductions import all_over, sum_over
from .shape_operands import require_scalar, scalar
from .unary import is_finite


def _first(b: Builder, x: Value, k: Dim, largest: bool) -> list[Value]:
    """The `k` largest or smallest values, in order, and their indices. As in TensorFlow, a tie goes to the first."""
    require(x.rank >= 1, "needs rank 1 or more, got a scalar")
    require(0 <= k <= x.shape[-1], f"cannot take {k} of {x.shape[-1]} elements")
    guard_no_nan(b, x)  # Where a NaN lands in TensorFlow depends on the steps of its heap or its sort.
    shape = [*x.shape[:-1], k]
    return b.ops("TopK", x, b.dims([k]), outputs=[(shape, x.dtype), (shape, INT64)], largest=int(largest))


@translates("TopKV2")
def top_k_v2(b: Builder, x: Value, k: Static, *, sorted: bool, index_type: np.dtype) -> list[Value]:
    count = scalar(k, "k")
    # Whoever samples from the result would draw other indices if it came in another order.
    if not sorted and not same(count, 1):
        raise Unsupported("sorted=False gives the order of TensorFlow's heap, which ONNX lacks; use sorted=True")
    values, indices = _first(b, x, count, largest=True)
    require(x.shape[-1] <= np.iinfo(index_type).max, f"{x.shape[-1]} indices do not fit {index_type}")
    return [values, b.cast(indices, index_type)]


@translates("NthElement")
def nth_element(b: Builder, x: Value, n: Static, *, reverse: bool) -> Value:
    require(n.rank == 0 and n.item() >= 0, f"needs a scalar n of 0 or more, got {n.dims()}")
    values, _ = _first(b, x, n.item() + 1, largest=reverse)
    return b.reshape(b.slice(values, {x.rank - 1: (n.item(), n.item() + 1)}), x.shape[:-1])


@translates("InTopK")
def in_top_k(b: Builder, predictions: Value, targets: Value, *, k: Operand) -> Value:
    require(predictions.rank == 2, f"needs a matrix of predictions, got shape {list(predictions.shape)}")
    rows, classes = predictions.shape
    require(targets.shape == (rows,), f"needs {rows} targets, got shape {list(targets.shape)}")
    # A target that is no class, or a row that is not finite, is a miss and no error.
    targets = b.cast(targets, INT64)
    known = (targets >= 0) & (targets < classes)
    if predictions.empty:
        return known
    column = b.reshape(b.Where(known, targets, 0), [rows, 1])
    own = b.op("GatherElements", predictions, column, shape=[rows, 1], axis=1)
    better = b.cast(sum_over(b, b.cast(predictions > own, INT32), [1]), INT64)
    return known & all_over(b, is_finite(b, predictions), [1]) & (better < k)


@translates("InTopKV2")
def in_top_k_v2(b: Builder, predictions: Value, targets: Value, k: Value) -> Value:
    require_scalar(k, "k")
    return in_top_k(b, predictions, targets, k=b.cast(k, INT64))


@translates("LowerBound")
def lower_bound(b: Builder, rows: Value, values: Value, *, out_type: np.dtype) -> Value:
    return b.cast(_bisect(b, rows, values, after_equals=False), out_type)


@translates("UpperBound")
def upper_bound(b: Builder, rows: Value, values: Value, *, out_type: np.dtype) -> Value:
    return b.cast(_bisect(b, rows, values, after_equals=True), out_type)


def _bisect(b: Builder, rows: Value, values: Value, after_equals: bool) -> Value:
    """Binary search with the probes that TensorFlow makes, so that rows out of order get its answers too."""
    require(
        rows.rank == values.rank == 2 and rows.shape[0] == values.shape[0],
        f"needs two matrices of one height, got shapes {list(rows.shape)} and {list(values.shape)}",
    )
    guard_no_nan(b, rows)
    guard_no_nan(b, values)
    size, reach = rows.shape[1], 1
    low, high = b.full(values.shape, 0, INT64), b.full(values.shape, size, INT64)
    while reach <= size:
        middle = (low + high) / 2
        probe = b.op("GatherElements", rows, b.Min(middle, size - 1), shape=values.shape, axis=1)
        onward = (probe <= values if after_equals else probe < values) & (low < high)
        low, high, reach = b.Where(onward, middle + 1, low), b.Where(onward, high, middle), 2 * reach
    return low
