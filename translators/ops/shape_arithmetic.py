"""Ops that compute on shapes and axes. Gradients and `tf.tensordot` use them; they are worked out at compile time."""

import numpy as np

from ..basics.dtypes import INT64
from ..basics.errors import require
from ..basics.registry import translates
from ..ir.builder import Builder, axis_of
from ..ir.elementwise import broadcast
from ..ir.values import Static, Value
from .indexing import checked
from .joining import require_joinable
from .shape_operands import scalar, sizes, vector


@translates("BroadcastArgs")
def broadcast_args(b: Builder, left: Static, right: Static) -> Value:
    return b.const(broadcast(*(sizes(vector(s, "a shape"), "a shape") for s in (left, right))), left.dtype)


@translates("BroadcastGradientArgs")
def broadcast_gradient_args(b: Builder, left: Static, right: Static) -> list[Value]:
    shapes = [sizes(vector(shape, "a shape"), "a shape") for shape in (left, right)]
    rank = len(broadcast(*shapes))
    if shapes[0] == shapes[1]:
        return [b.const([], left.dtype) for _ in shapes]
    # Otherwise TensorFlow lists every axis of size 1, whether or not it was stretched.
    padded = [[1] * (rank - len(shape)) + shape for shape in shapes]
    return [b.const([axis for axis, size in enumerate(shape) if size == 1], left.dtype) for shape in padded]


@translates("ConcatOffset")
def concat_offset(b: Builder, concat_dim: Static, operands: list[Static]) -> list[Value]:
    shapes = [vector(operand, "a shape") for operand in operands]
    axis = axis_of(scalar(concat_dim, "concat_dim"), len(shapes[0]))
    require_joinable(shapes, axis)
    offset, offsets = np.zeros(len(shapes[0]), object), []
    for shape in shapes:
        offsets.append(b.const(offset.copy(), operands[0].dtype))
        offset[axis] += shape[axis]
    return offsets


@translates("ListDiff")
def list_diff(b: Builder, x: Static, y: Static, *, out_idx: np.dtype) -> list[Value]:
    require(x.rank == y.rank == 1, f"needs two vectors, got shapes {list(x.shape)} and {list(y.shape)}")
    kept = np.flatnonzero(~np.isin(x.numpy(), y.numpy()))
    return [b.const(x.numpy()[kept], x.dtype), b.const(kept, out_idx)]


@translates("DataFormatDimMap")
def data_format_dim_map(b: Builder, x: Value, *, src_format: str, dst_format: str) -> Value:
    _require_formats(src_format, dst_format)
    table = [dst_format.index(letter) for letter in src_format] * 2  # Negative axes, then the others.
    return b.gather(b.const(table, x.dtype), checked(b, x + len(src_format), len(table)))


@translates("DataFormatVecPermute")
def data_format_vec_permute(b: Builder, x: Value, *, src_format: str, dst_format: str) -> Value:
    _require_formats(src_format, dst_format)
    require(x.rank == 1 or (x.rank == 2 and x.shape[1] == 2), f"needs a vector or pairs, got shape {list(x.shape)}")
    if x.shape[0] == len(src_format) - 2:
        src_format, dst_format = ("".join(c for c in text if c in "DHW") for text in (src_format, dst_format))
    require(x.shape[0] == len(src_format), f"format {src_format} does not describe {x.shape[0]} axes")
    return b.gather(x, b.const([src_format.index(letter) for letter in dst_format], INT64))


def _require_formats(source: str, target: str) -> None:
    valid = len(source) == len(set(source)) in (4, 5) and sorted(source) == sorted(target)
    require(valid, f"formats {source} and {target} must order the same 4 or 5 axes")
