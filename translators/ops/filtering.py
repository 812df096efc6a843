"""Ops whose results have sizes that depend on the data."""

import numpy as np

from ..basics.dtypes import BOOL, INT64
from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from ..sizes.symbolic import product
from .indexing import checked
from .shape_operands import limit_rank, require_shape


@translates("Where", sized_by_data=True)
def where(b: Builder, x: Value) -> Value:
    require(x.rank, "needs rank 1 or more, got a scalar")
    limit_rank(x.rank, 8)
    count = 0 if x.empty else b.unknown_size()
    return b.transpose(b.op("NonZero", b.cast(x, BOOL), shape=[x.rank, count], dtype=INT64), [1, 0])


@translates("UniqueWithCounts", sized_by_data=True)
def unique_with_counts(b: Builder, x: Value, *, out_idx: np.dtype) -> list[Value]:
    require(x.rank == 1, f"needs a vector, got shape {list(x.shape)}")
    if x.dtype.kind == "f":
        # TensorFlow keeps every NaN. ORT keeps its elements in a sorted map, which a NaN would corrupt.
        number = b.Equal(x, x)
        b.guard(number, "no NaN")
        x = b.Where(number, x, 0)
    found = [0 if x.empty else b.unknown_size()]
    outputs = [(found, x.dtype), (found, INT64), (list(x.shape), INT64), (found, INT64)]
    values, _, positions, counts = b.ops("Unique", x, outputs=outputs, sorted=0)
    return [values, b.cast(positions, out_idx), b.cast(counts, out_idx)]


@translates("Unique", sized_by_data=True)
def unique(b: Builder, x: Value, *, out_idx: np.dtype) -> list[Value]:
    return unique_with_counts(b, x, out_idx=out_idx)[:2]


@translates("DynamicPartition", sized_by_data=True)
def dynamic_partition(b: Builder, x: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    require_shape(partitions.shape, x.shape[: partitions.rank], "partitions")
    inner = x.shape[partitions.rank :]
    if partitions.empty:
        return [b.full([0, *inner], 0, x.dtype) for _ in range(num_partitions)]
    if product(inner) == 0:
        raise Unsupported(f"the rows of shape {list(x.shape)} are empty")
    rows, owners = b.reshape(x, [partitions.size, *inner]), checked(b, b.flatten(partitions), num_partitions)
    return [
        b.op("Compress", rows, b.Equal(owners, index), shape=[b.unknown_size(), *inner], axis=0)
        for index in range(num_partitions)
    ]
