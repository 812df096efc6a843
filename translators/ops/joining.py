"""Ops that join, split and repeat tensors."""

from collections.abc import Sequence

from ..basics.errors import require
from ..basics.registry import translates
from ..ir.builder import Builder, axis_of
from ..ir.values import Static, Value
from ..sizes.symbolic import Dim, same
from .shape_operands import require_shape, scalar, sizes, vector
from .stacks import STACK_RANK, stack_at_once


def require_joinable(shapes: Sequence[Sequence[Dim]], axis: int) -> None:
    """ORT accepts an empty input of any shape, and may then return uninitialised memory; TensorFlow raises."""
    first = shapes[0]
    for shape in shapes[1:]:
        fits = len(shape) == len(first) and all(a == axis or size == first[a] for a, size in enumerate(shape))
        require(fits, f"shapes {list(first)} and {list(shape)} do not join along axis {axis}")


@translates("ConcatV2")
def concat_v2(b: Builder, xs: list[Value], concat_dim: Static) -> Value:
    require(concat_dim.rank <= 1, f"axis must be a scalar, got shape {list(concat_dim.shape)}")
    axis = axis_of(concat_dim.item(), xs[0].rank)
    require_joinable([x.shape for x in xs], axis)
    return b.concat(xs, axis)


@translates("Concat")
def concat(b: Builder, concat_dim: Static, xs: list[Value]) -> Value:
    return concat_v2(b, xs, concat_dim)


@translates("Pack")
def pack(b: Builder, xs: list[Value], *, axis: int) -> Value:
    axis = axis_of(axis, xs[0].rank + 1)
    for x in xs[1:]:
        require_shape(x.shape, xs[0].shape, "each input")
    if xs[0].rank >= STACK_RANK and (stacked := stack_at_once(b, xs, axis)):
        return stacked
    return b.concat([b.unsqueeze(x, axis) for x in xs], axis)


@translates("Unpack")
def unpack(b: Builder, x: Value, *, num: int, axis: int) -> list[Value]:
    axis = axis_of(axis, x.rank)
    require(x.shape[axis] == num, f"axis {axis} of {list(x.shape)} must have size {num}")
    return [b.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in b.split(x, [1] * num, axis)]


@translates("Split")
def split(b: Builder, split_dim: Static, x: Value, *, num_split: int) -> list[Value]:
    axis = axis_of(scalar(split_dim, "split_dim"), x.rank)
    require(x.shape[axis] % num_split == 0, f"size {x.shape[axis]} does not split into {num_split} equal parts")
    return b.split(x, [x.shape[axis] // num_split] * num_split, axis)


@translates("SplitV")
def split_v(b: Builder, x: Value, size_splits: Static, split_dim: Static, *, num_split: int) -> list[Value]:
    axis = axis_of(split_dim.item(), x.rank)
    lengths = vector(size_splits, "size_splits", num_split)
    if -1 in lengths:
        lengths[lengths.index(-1)] = x.shape[axis] - sum(lengths) - 1
    require(sum(lengths) == x.shape[axis], f"size {x.shape[axis]} does not split into {size_splits.dims()}")
    return b.split(x, sizes(lengths, "size_splits"), axis)


@translates("Tile")
def tile(b: Builder, x: Value, multiples: Static) -> Value:
    # A tiling is a broadcast along a new axis in front of each repeated one.
    counts = sizes(vector(multiples, "multiples", x.rank), "multiples")
    axes = [pair for size, count in zip(x.shape, counts) for pair in ((1, count), (size, size)) if not same(pair[1], 1)]
    repeated = b.expand(b.reshape(x, [size for size, _ in axes]), [size for _, size in axes])
    return b.reshape(repeated, [size * count for size, count in zip(x.shape, counts)])
