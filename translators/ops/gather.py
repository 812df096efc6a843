"""Ops that read elements at given indices."""

import numpy as np

from ..basics.dtypes import INT64, PARTS
from ..basics.errors import require
from ..basics.registry import translates
from ..ir.builder import Builder, axis_of
from ..ir.values import Static, Value
from ..sizes.symbolic import Dim, product, same
from .indexing import checked, flat_indices, measured, require_strict_indices, scatter_rows
from .shape_operands import limit_rank, require_shape, scalar, vector


@translates("Gather")
def gather(b: Builder, x: Value, indices: Value, *, validate_indices: bool) -> Value:
    del validate_indices  # TensorFlow always checks them.
    return _gather(b, x, indices, axis_of(0, x.rank), 0)


@translates("GatherV2")
def gather_v2(b: Builder, x: Value, indices: Value, axis: Static, *, batch_dims: int) -> Value:
    along = axis_of(scalar(axis, "axis"), x.rank)
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    require(0 <= batch <= min(along, indices.rank), f"batch_dims {batch_dims} is out of range for axis {along}")
    require_shape(indices.shape[:batch], x.shape[:batch], "the batch of indices")
    return _gather(b, x, indices, along, batch)


def _gather(b: Builder, x: Value, indices: Value, axis: int, batch: int) -> Value:
    size, inner = x.shape[axis], x.shape[axis + 1 :]
    shape = [*x.shape[:axis], *indices.shape[batch:], *inner]
    if product(shape) == 0:
        return b.full(shape, 0, x.dtype)  # TensorFlow does not look at the indices then.
    indices = checked(b, indices, size)
    if not batch:
        return b.gather(x, indices, axis)
    batches, outer, count = (product(s) for s in (x.shape[:batch], x.shape[batch:axis], indices.shape[batch:]))
    indices = b.reshape(indices, [batches, 1, count])
    if same(product(inner), 1) and x.dtype not in PARTS and not b.foldable(x, indices):
        lines, indices = b.reshape(x, [batches, outer, size]), b.expand(indices, [batches, outer, count])
        return b.reshape(b.op("GatherElements", lines, indices, shape=indices.shape, axis=2), shape)
    rows = b.cast(indices, INT64) + b.reshape(b.arange(batches * outer) * size, [batches, outer, 1])
    return b.reshape(b.gather(b.reshape(x, [batches * outer * size, *inner]), rows), shape)


@translates("GatherNd")
def gather_nd(b: Builder, x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    require_strict_indices(bad_indices_policy)
    require(x.rank and indices.rank, f"needs rank 1 or more, got shapes {list(x.shape)} and {list(indices.shape)}")
    depth = int(indices.shape[-1])
    require(depth <= x.rank, f"{depth} coordinates are too many for shape {list(x.shape)}")
    limit_rank(depth, 7)
    require(not x.empty or product(indices.shape[:-1]) == 0, f"reads from an empty tensor of shape {list(x.shape)}")
    indexed, inner = x.shape[:depth], x.shape[depth:]
    rows = b.gather(b.reshape(x, [product(indexed), *inner]), flat_indices(b, indices, indexed))
    return b.reshape(rows, [*indices.shape[:-1], *inner])


@translates("DynamicStitch", "ParallelDynamicStitch", sized_by_data=True)
def dynamic_stitch(b: Builder, indices: list[Value], data: list[Value]) -> Value:
    inner = data[0].shape[indices[0].rank :]
    for positions, part in zip(indices, data):
        require_shape(part.shape, positions.shape + inner, "data")
    targets = b.concat([b.flatten(positions) for positions in indices], 0)
    rows = [b.reshape(part, [positions.size, *inner]) for positions, part in zip(indices, data)]
    # Each row of the result is the last one sent to it, or else an extra row of zeros.
    sources = _last_senders(b, targets)
    if sources.constant is None or (sources.constant == int(targets.size)).any():
        rows.append(b.full([1, *inner], 0, data[0].dtype))
    if sources.known is None and product(inner) == 0:
        return b.full([sources.size, *inner], 0, data[0].dtype)
    return b.gather(b.concat(rows, 0), sources)


def _last_senders(b: Builder, targets: Value) -> Value:
    """For each index up to the largest of `targets`, where it last occurs in them, or else their length."""
    if targets.empty:
        return b.dims([])
    if targets.known is not None and b.foldable(targets):
        known = Static(targets.known, targets.dtype).numpy()
        require((known >= 0).all(), f"index {known.min()} is negative")
        count: Dim = int(known.max()) + 1
        targets = b.const(known)
    else:
        b.guard(targets >= 0, "indices in range")
        targets = b.Max(targets, 0)
        count = measured(b, b.cast(b.reduce("Max", targets, [0], keepdims=True), INT64) + 1)
    return scatter_rows(b, b.expand(b.const(targets.size, INT64), [count]), targets, b.arange(targets.size))


@translates("UnravelIndex")
def unravel_index(b: Builder, indices: Value, dims: Static) -> Value:
    shape = vector(dims, "dims")
    require(indices.rank <= 1 and not indices.empty, f"needs one or more indices, got shape {list(indices.shape)}")
    valid = shape and all(size > 0 for size in shape) and product(shape) <= np.iinfo(dims.dtype).max
    require(valid, f"dims must be positive, with a product that fits in {dims.dtype}, got {shape}")
    column = [len(shape), *[1] * indices.rank]
    strides = b.const([product(shape[axis + 1 :]) for axis in range(len(shape))], dims.dtype)
    quotients = b.cast(checked(b, indices, product(shape)), dims.dtype) / b.reshape(strides, column)
    return b.Mod(quotients, b.reshape(b.const(shape, dims.dtype), column))
