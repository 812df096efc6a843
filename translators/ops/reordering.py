"""Ops that reverse or rotate the elements along an axis."""

from collections.abc import Iterable

from ..basics.dtypes import INT64
from ..basics.errors import require
from ..basics.registry import translates
from ..ir.builder import Builder, axis_of
from ..ir.values import Static, Value
from ..sizes.symbolic import Dim
from .indexing import checked
from .shape_operands import limit_rank, require_shape, vector


@translates("Reverse")
def reverse(b: Builder, x: Value, dims: Static) -> Value:
    require(not x.rank or x.shape[0], f"the first axis must not be empty, got shape {list(x.shape)}")
    return _flipped(b, x, [axis for axis, chosen in enumerate(vector(dims, "dims", x.rank)) if chosen])


@translates("ReverseV2")
def reverse_v2(b: Builder, x: Value, axis: Static) -> Value:
    axes = [axis_of(item, x.rank) for item in vector(axis, "axis")]
    require(len(set(axes)) == len(axes), f"axis {axes} repeats an axis")
    return _flipped(b, x, axes)


def _flipped(b: Builder, x: Value, axes: Iterable[int]) -> Value:
    limit_rank(x.rank, 8)
    return b.slice(x, {axis: (x.shape[axis] - 1, -1, -1) for axis in axes})


@translates("ReverseSequence")
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    limit_rank(x.rank, 5)
    valid = seq_dim != batch_dim and 0 <= seq_dim < x.rank and 0 <= batch_dim < x.rank
    require(valid, f"seq_dim {seq_dim} and batch_dim {batch_dim} must be two axes of shape {list(x.shape)}")
    require_shape(lengths.shape, [x.shape[batch_dim]], "seq_lengths")
    # A length of 1 reverses nothing too, and every provider copies such a row.
    lengths = b.Max(b.cast(checked(b, lengths, x.shape[seq_dim] + 1), INT64), 1)
    # ONNX wants the two axes in front, in either order.
    perm = sorted(range(x.rank), key=lambda axis: axis not in (seq_dim, batch_dim))
    moved = b.transpose(x, perm)
    axes = {"batch_axis": perm.index(batch_dim), "time_axis": perm.index(seq_dim)}
    result = b.op("ReverseSequence", moved, lengths, shape=moved.shape, dtype=x.dtype, **axes)
    return b.transpose(result, map(perm.index, range(x.rank)))


@translates("Roll")
def roll(b: Builder, x: Value, shift: Static, axis: Static) -> Value:
    require(x.rank and shift.rank <= 1, f"needs a tensor and a vector of shifts, got {x} and {shift.dims()}")
    require_shape(axis.shape, shift.shape, "axis")
    totals: dict[int, Dim] = {}
    for item, amount in zip(axis.dims(), shift.dims()):
        along = axis_of(item, x.rank)
        totals[along] = totals.get(along, 0) + amount
    if x.empty:
        return x
    for along, amount in totals.items():
        wrapped = amount % x.shape[along]
        x = b.concat(b.split(x, [x.shape[along] - wrapped, wrapped], along)[::-1], along)
    return x
