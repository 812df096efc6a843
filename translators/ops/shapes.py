"""Ops that read a tensor's shape, or give its elements another one."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from ..basics.dtypes import INT32, PARTS
from ..basics.errors import require
from ..basics.registry import translates
from ..ir.builder import Builder, axis_of
from ..ir.values import Static, Value
from ..sizes.symbolic import Dim, product, same
from .shape_operands import limit_rank, sizes, vector


@translates("Shape")
def shape_of(b: Builder, x: Value, *, out_type: np.dtype) -> Value:
    return b.const([_fitting(size, out_type) for size in x.shape], out_type)


@translates("ShapeN")
def shape_n(b: Builder, xs: list[Value], *, out_type: np.dtype) -> list[Value]:
    return [shape_of(b, x, out_type=out_type) for x in xs]


@translates("Size")
def size_of(b: Builder, x: Value, *, out_type: np.dtype) -> Value:
    return b.const(_fitting(x.size, out_type), out_type)


@translates("Rank")
def rank_of(b: Builder, x: Value) -> Value:
    return b.const(x.rank, INT32)


def _fitting(size: Dim, dtype: np.dtype) -> Dim:
    require(dtype != INT32 or size < 2**31, f"the size {size} does not fit in int32")
    return size


@translates("Reshape")
def reshape(b: Builder, x: Value, shape: Static) -> Value:
    require(shape.rank <= 1, f"shape must be a vector, got shape {list(shape.shape)}")
    target = shape.dims()
    open_axes = [axis for axis, size in enumerate(target) if size < 0]
    reason = f"shape {list(x.shape)} cannot become {target}"
    if open_axes:
        require(len(open_axes) == 1 and target[open_axes[0]] == -1, reason)
        # If the target has a zero, TensorFlow works the open size out from the sizes that are not zero.
        total = x.size if all(target) else product(size for size in x.shape if size)
        target[open_axes[0]] = total // product(size for size in target if size > 0)
    require(product(target) == x.size, reason)
    return b.reshape(x, target)


@translates("ExpandDims")
def expand_dims(b: Builder, x: Value, axis: Static) -> Value:
    return b.unsqueeze(x, axis_of(axis.item(), x.rank + 1))


@translates("Squeeze")
def squeeze(b: Builder, x: Value, *, squeeze_dims: list[int]) -> Value:
    axes = {axis_of(axis, x.rank) for axis in squeeze_dims} or {a for a, size in enumerate(x.shape) if size == 1}
    require(all(x.shape[axis] == 1 for axis in axes), f"axes {squeeze_dims} of {list(x.shape)} must have size 1")
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@translates("EnsureShape")
def ensure_shape(b: Builder, x: Value, *, shape: list[int] | None) -> Value:
    if shape is not None:
        fits = len(shape) == x.rank and all(wanted == -1 or wanted == size for wanted, size in zip(shape, x.shape))
        require(fits, f"shape {list(x.shape)} does not match {shape}")
    return x


@translates("Transpose")
def transpose(b: Builder, x: Value, perm: Static) -> Value:
    axes = [axis_of(axis, x.rank) for axis in vector(perm, "perm", x.rank)]
    require(len(set(axes)) == x.rank, f"perm {axes} repeats an axis")
    return b.transpose(x, axes)


@translates("ConjugateTranspose")
def conjugate_transpose(b: Builder, x: Value, perm: Static) -> Value:
    moved = transpose(b, x, perm)
    return b.as_complex(b.as_pairs(moved) * np.array([1, -1])) if x.dtype in PARTS else moved


@translates("BroadcastTo")
def broadcast_to(b: Builder, x: Value, shape: Static) -> Value:
    return broadcast_exactly(b, x, sizes(vector(shape, "shape"), "shape"))


def broadcast_exactly(b: Builder, x: Value, shape: Sequence[Dim]) -> Value:
    """ONNX's Expand would also let `x` stretch a 1 in `shape`; TensorFlow raises."""
    pairs = list(zip([1] * (len(shape) - x.rank) + list(x.shape), shape))
    fits = x.rank <= len(shape) and all(same(size, 1) or size == wanted or size == 1 for size, wanted in pairs)
    require(fits, f"shape {list(x.shape)} does not broadcast to {list(shape)}")
    if len(shape) > 5:
        # TensorFlow's limit applies once it has merged neighbouring axes that are treated alike.
        limit_rank(len(list(groupby(size == wanted for size, wanted in pairs if wanted != 1))), 5)
    return b.expand(x, shape)
