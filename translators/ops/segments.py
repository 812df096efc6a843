"""Reductions of the rows that share an id: segment ops, bin counts, and the sparse matrix product."""

from typing import Any, NamedTuple

import numpy as np

from .. import tuning
from ..basics.dtypes import INT64, PARTS
from ..basics.errors import Unsupported, require
from ..basics.registry import Declared, translates
from ..ir.builder import Builder
from ..ir.values import Static, Value
from ..sizes.symbolic import Dim, Shape, is_short, maximum, product
from .data_guards import guard_no_nan
from .indexing import checked, measured, scatter_rows
from .operands import finite_limits
from .reductions import all_over
from .shape_operands import require_shape, scalar, sizes

_REDUCTIONS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}


class Rows(NamedTuple):
    """`table[picks] * factors`, which may be far larger than any tensor of TensorFlow's and so is never built whole."""

    table: Value
    picks: Value | None = None  # In range. Without them, every row in order.
    factors: Value | None = None

    @property
    def shape(self) -> Shape:
        return (self.table.shape[0] if self.picks is None else self.picks.size, *self.table.shape[1:])

    def at(self, b: Builder, positions: Value | None = None) -> Value:
        picks, factors = (x if x is None or positions is None else b.gather(x, positions) for x in self[1:])
        picks = positions if picks is None else picks
        rows = self.table if picks is None else b.gather(self.table, picks)
        return rows if factors is None else rows * _per_row(b, factors, rows)


def _combine(b: Builder, kind: str, rows: Rows, ids: Value, count: Dim, start: Any) -> Value:
    """`count` rows, each `start` combined with the rows that have its id. `ids` is a vector, all in range."""
    if rows.table.dtype in PARTS and kind == "Sum" and rows.factors is None:
        return b.as_complex(_combine(b, kind, rows._replace(table=b.as_pairs(rows.table)), ids, count, start))
    if rows.table.dtype in PARTS:
        raise Unsupported(f"backend {b.target.name} has no ScatterElements kernel for {rows.table.dtype}")
    if kind in ("Max", "Min"):
        guard_no_nan(b, rows.table)  # Both engines keep or drop a NaN by its position.
    result = b.full([count, *rows.shape[1:]], start, rows.table.dtype)
    parts = _parts(rows.shape, result)
    if parts == 1:
        return scatter_rows(b, result, ids, rows.at(b), _REDUCTIONS[kind])
    length = ids.size // parts
    steps = b.arange(length)
    for part in range(parts):
        positions = (steps if part < parts - 1 else b.arange(ids.size - part * length)) + part * length
        if part:  # Adding this 0 makes ORT finish one part before it builds the next.
            corner = b.slice(b.flatten(result), {0: (0, 1)})
            positions = positions + b.cast(corner < corner, INT64)
        result = scatter_rows(b, result, b.gather(ids, positions), rows.at(b, positions), _REDUCTIONS[kind])
    return result


def _parts(shape: Shape, result: Value) -> int:
    """A power of 4, so that a compilation serves a wide range of sizes. A part need not be smaller than the result."""
    parts, elements = 1, product(shape)
    if len(shape) == 1 or result.empty:
        return 1
    enough = (
        tuning.SEGMENT_PART if getattr(result.size, "hint", 0) is None else maximum(result.size, tuning.SEGMENT_PART)
    )
    while parts < tuning.MOST_SEGMENT_PARTS and not is_short(elements - parts * enough, 0) and shape[0] >= 4 * parts:
        parts *= 4
    return parts


def _combine_kept(b: Builder, kind: str, rows: Value, ids: Value, kept: Value, count: Dim, start: Any) -> Value:
    """As `_combine`, but the rows that are not `kept` go to a spare segment, which is cut off."""
    combined = _combine(b, kind, Rows(rows), b.Where(kept, ids, count), count + 1, start)
    return b.slice(combined, {0: (0, count)})


def _neutral(kind: str, dtype: np.dtype, infinite: bool = False) -> Any:
    if kind not in ("Max", "Min"):
        return int(kind == "Prod")
    if infinite and dtype.kind == "f":
        return -np.inf if kind == "Max" else np.inf
    return finite_limits(dtype)[kind == "Min"]


def _per_row(b: Builder, vector: Value, like: Value) -> Value:
    return b.unsqueeze(vector, *range(1, like.rank))


def _lengths(b: Builder, ids: Value, count: Dim) -> Value:
    return _combine(b, "Sum", Rows(b.full(ids.shape, 1, INT64)), ids, count, 0)


def _divisors(b: Builder, kind: str, ids: Value, count: Dim, dtype: np.dtype) -> Value:
    """What Mean or SqrtN divides each segment's sum by."""
    if dtype.kind != "f" and dtype.itemsize < 4:
        raise Unsupported(f"the length of a segment may not fit {dtype}")
    lengths = b.cast(b.Max(_lengths(b, ids, count), 1), dtype)
    return b.Sqrt(lengths) if kind == "SqrtN" else lengths


def _count_operand(count: Static) -> Dim:
    return sizes([scalar(count, "the count")], "the count")[0]


def _register_unsorted(kind: str) -> None:
    @translates(f"UnsortedSegment{kind}")
    def unsorted_segments(b: Builder, data: Value, segment_ids: Value, num_segments: Static, *, T: Declared) -> Value:
        count, leading = _count_operand(num_segments), segment_ids.shape
        require(data.shape[: len(leading)] == leading, f"shape {list(data.shape)} does not start with {list(leading)}")
        ids = b.cast(b.flatten(segment_ids), INT64)
        rows = b.reshape(data, [ids.size, *data.shape[len(leading) :]])
        below = ids < count
        if not rows.empty:  # TensorFlow then reads no id.
            b.guard(below, "segment ids in range")
        kept = below & (ids >= 0)  # A negative id drops its row.
        return _combine_kept(b, kind, rows, ids, kept, count, _neutral(kind, T))


def _sorted_segments(b: Builder, kind: str, rows: Rows, segment_ids: Value, count: Dim | None = None) -> Value:
    """Without a `count`, the last id gives it."""
    table = rows.table
    require_shape(segment_ids.shape, rows.shape[:1], "segment_ids")
    ids, length = b.cast(segment_ids, INT64), segment_ids.size
    if ids.empty:
        return b.full([0 if count is None else count, *rows.shape[1:]], 0, table.dtype)
    ascending = all_over(b, ids >= b.pad(b.slice(ids, {0: (0, length - 1)}), [(1, 0)]), [0])
    b.guard(ascending, "segment ids in order")
    if count is None:
        ids = b.Where(ascending, ids, 0)
        count = measured(b, b.slice(ids, {0: (length - 1, length)}) + 1)
    else:
        ids = checked(b, ids, count)
    if kind in ("Mean", "SqrtN"):
        return _combine(b, "Sum", rows, ids, count, 0) / _per_row(b, _divisors(b, kind, ids, count, table.dtype), table)
    combined = _combine(b, kind, rows, ids, count, _neutral(kind, table.dtype, infinite=True))
    if kind in ("Max", "Min"):
        return b.Where(_per_row(b, _lengths(b, ids, count) > 0, table), combined, 0)
    return combined


def _register_sorted(kind: str) -> None:
    @translates(f"Segment{kind}", sized_by_data=True)
    def segments(b: Builder, data: Value, segment_ids: Value) -> Value:
        require(data.rank >= 1, "needs rank 1 or more, got a scalar")
        return _sorted_segments(b, kind, Rows(data), segment_ids)


def _rows_at(b: Builder, data: Value, indices: Value) -> Rows:
    require(data.rank >= 1, "needs rank 1 or more, got a scalar")
    require(indices.rank == 1, f"needs a vector of indices, got shape {list(indices.shape)}")
    return Rows(data, checked(b, indices, data.shape[0]))


def _register_sparse(kind: str) -> None:
    @translates(f"SparseSegment{kind}", sized_by_data=True)
    def sparse(b: Builder, data: Value, indices: Value, ids: Value, *, sparse_gradient: bool = False) -> Value:
        del sparse_gradient  # Chooses the gradient's op.
        return _sorted_segments(b, kind, _rows_at(b, data, indices), ids)

    @translates(f"SparseSegment{kind}WithNumSegments")
    def counted(
        b: Builder, data: Value, indices: Value, ids: Value, count: Static, *, sparse_gradient: bool = False
    ) -> Value:
        del sparse_gradient
        return _sorted_segments(b, kind, _rows_at(b, data, indices), ids, _count_operand(count))

    @translates(f"SparseSegment{kind}Grad")
    def gradient(b: Builder, grad: Value, indices: Value, ids: Value, output_dim0: Static) -> Value:
        rows, count = _rows_at(b, grad, ids), _count_operand(output_dim0)
        require_shape(indices.shape, ids.shape, "indices")
        if kind != "Sum":
            divisors = _divisors(b, kind, checked(b, ids, grad.shape[0]), grad.shape[0], grad.dtype)
            rows = rows._replace(table=grad / _per_row(b, divisors, grad))
        return _combine(b, "Sum", rows, checked(b, indices, count), count, 0)


for _kind in _REDUCTIONS:
    _register_unsorted(_kind)
for _kind in (*_REDUCTIONS, "Mean"):
    _register_sorted(_kind)
for _kind in ("Sum", "Mean", "SqrtN"):
    _register_sparse(_kind)


@translates("Bincount")
def bincount(b: Builder, values: Value, size: Static, weights: Value) -> Value:
    require(weights.empty or weights.shape == values.shape, f"needs {list(values.shape)} weights, got {weights}")
    return dense_bincount(b, b.flatten(values), size, b.flatten(weights), binary_output=False)


@translates("DenseBincount")
def dense_bincount(b: Builder, values: Value, size: Static, weights: Value, *, binary_output: bool) -> Value:
    require(values.rank in (1, 2), f"needs a vector or a matrix, got shape {list(values.shape)}")
    require(weights.empty or weights.shape == values.shape, f"needs {list(values.shape)} weights, got {weights}")
    bins, ids, batch = _count_operand(size), b.cast(values, INT64), values.shape[:-1]
    natural = ids >= 0
    b.guard(natural, "no negative values")
    kept = natural & (ids < bins)
    if batch:
        ids = ids + b.unsqueeze(b.arange(batch[0]) * bins, 1)
    if weights.empty or binary_output:
        weights = b.full(values.shape, 1, weights.dtype)
    totals = _combine_kept(b, "Sum", b.flatten(weights), b.flatten(ids), b.flatten(kept), product(batch) * bins, 0)
    return b.reshape(b.Min(totals, 1) if binary_output else totals, [*batch, bins])


@translates("SparseTensorDenseMatMul")
def sparse_dense_matmul(
    b: Builder, indices: Value, values: Value, shape: Static, dense: Value, *, adjoint_a: bool, adjoint_b: bool
) -> Value:
    if dense.dtype in PARTS:
        raise Unsupported(f"backend {b.target.name} has no ScatterElements kernel for {dense.dtype}")
    require(dense.rank == 2 and shape.shape == (2,), f"needs matrices, got {shape.dims()} and {list(dense.shape)}")
    require(values.rank == 1, f"needs a vector of values, got shape {list(values.shape)}")
    require(indices.shape == (values.size, 2), f"needs {values.size} pairs of indices, got {list(indices.shape)}")
    order = -1 if adjoint_a else 1
    height, depth = shape.dims()[::order]
    rows, columns = (b.flatten(part) for part in b.split(indices, [1, 1], 1)[::order])
    dense = b.transpose(dense, [1, 0]) if adjoint_b else dense
    require(height >= 0 and depth == dense.shape[0], f"{[height, depth]} and {list(dense.shape)} do not multiply")
    if height == 0 or dense.empty:
        return b.full([height, dense.shape[1]], 0, dense.dtype)
    terms = _rows_at(b, dense, columns)._replace(factors=values)
    return _combine(b, "Sum", terms, checked(b, rows, height), height, 0)
