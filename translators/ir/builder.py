"""The builder that translators write into: the emitter, plus the ops that move and reduce data.

These methods work out shapes, skip steps that change nothing, cope with empty tensors, and compute their result at
compile time when their operands are known. They trust their arguments: translators check TensorFlow's preconditions.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..basics.dtypes import FLOAT32, INT64, PARTS, as_pairs
from ..basics.errors import require
from ..sizes import symbolic
from ..sizes.symbolic import Dim, ceil_div, product, same, same_shape
from .elementwise import broadcast
from .emitter import Emitter
from .values import Node, Operand, Value

_REDUCERS: dict[str, Any] = {"Sum": np.sum, "Prod": np.prod, "Max": np.max, "Min": np.min}


def axis_of(axis: Dim, rank: int) -> int:
    """`axis` counted from the front. Raises `Invalid` if it is out of range."""
    require(-rank <= int(axis) < rank, f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


class Builder(Emitter):
    """See the module's docstring."""

    #: False in an export, where a failed guard is an error and not a call that TensorFlow answers.
    can_fall_back = True

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """`shape` is complete: it has no -1."""
        if x.dtype in PARTS:
            return self.as_complex(self.reshape(self.as_pairs(x), [*shape, 2]))
        if x.producer is not None and x.producer.op == "Reshape" and x.producer.inputs[0] is not None:
            x = x.producer.inputs[0]
        if same_shape(x.shape, shape):
            return x
        if x.known is not None and (self.folding or not any(isinstance(size, symbolic.Symbolic) for size in shape)):
            return self.const(x.known.reshape([int(size) for size in shape]), x.dtype)
        # A constant target is cheaper, and -1 makes it one when a single size changes.
        moving = [isinstance(size, symbolic.Symbolic) for size in shape]
        target = [-1 if moves else size for moves, size in zip(moving, shape)] if sum(moving) == 1 else shape
        return self.op("Reshape", x, self.dims(target), shape=shape)

    def unsqueeze(self, x: Value, *axes: int) -> Value:
        """`axes` are positions in the result, counted from the front."""
        shape = list(x.shape)
        for axis in sorted(axes):
            shape.insert(axis, 1)
        return self.reshape(x, shape)

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        if x.dtype in PARTS:
            return self.as_complex(self.transpose(self.as_pairs(x), [*perm, x.rank]))
        perm = list(perm)
        if x.producer is not None and x.producer.op == "Transpose" and x.producer.inputs[0] is not None:
            perm = [x.producer.attrs["perm"][axis] for axis in perm]
            x = x.producer.inputs[0]
        if perm == sorted(perm):
            return x
        if x.known is not None:
            return self.const(x.known.transpose(perm), x.dtype)
        return self.op("Transpose", x, shape=[x.shape[axis] for axis in perm], perm=perm)

    def expand(self, x: Value, shape: Sequence[Dim]) -> Value:
        """Broadcast `x` to exactly `shape`."""
        if x.dtype in PARTS:
            return self.as_complex(self.expand(self.as_pairs(x), [*shape, 2]))
        if same_shape(x.shape, shape):
            return x
        if x.known is not None and self.foldable(x, shape=shape):
            return self.const(np.broadcast_to(x.known, [int(size) for size in shape]), x.dtype)
        return self.op("Expand", x, self.dims(shape), shape=shape)

    def full(self, shape: Sequence[Dim], element: Operand, dtype: np.dtype) -> Value:
        return self.expand(element if isinstance(element, Value) else self.const(element, dtype), shape)

    def arange(self, count: Dim, dtype: np.dtype = INT64) -> Value:
        """0, 1, … count - 1."""
        if self.foldable(shape=[count]):
            return self.const(np.arange(int(count)), dtype)
        start, limit, step = (self.const(size, INT64) for size in (0, count, 1))
        return self.cast(self.op("Range", start, limit, step, shape=[count]), dtype)

    def concat(self, xs: Sequence[Value], axis: int) -> Value:
        if xs[0].dtype in PARTS:
            return self.as_complex(self.concat([self.as_pairs(x) for x in xs], axis % xs[0].rank))
        shape = list(xs[0].shape)
        shape[axis] = sum(x.shape[axis] for x in xs)
        xs = [x for x in xs if not same(x.shape[axis], 0)] or xs[:1]
        if len(xs) == 1:
            return xs[0]
        arrays = [x.known for x in xs if x.known is not None]
        if len(arrays) == len(xs):
            return self.const(np.concatenate(arrays, axis), xs[0].dtype)
        return self.op("Concat", *xs, shape=shape, axis=axis)

    def slice(self, x: Value, spans: Mapping[int, tuple[Dim, Dim] | tuple[Dim, Dim, Dim]]) -> Value:
        """For each axis, the indices `range(start, stop[, step])`, which lie within it: a stop of -1 is before 0."""
        if x.dtype in PARTS:
            return self.as_complex(self.slice(self.as_pairs(x), {axis % x.rank: span for axis, span in spans.items()}))
        shape, axes = list(x.shape), {}
        for axis, (start, stop, *rest) in spans.items():
            step = int(rest[0]) if rest else 1
            count = symbolic.maximum(ceil_div(stop - start if step > 0 else start - stop, abs(step)), 0)
            if not (step == 1 and same(start, 0) and same(count, shape[axis])):
                # Counted from the end, "before 0" needs no special case.
                axes[axis % x.rank] = (start, stop if step > 0 else stop - shape[axis], step)
                shape[axis] = count
        if not axes:
            return x
        bounds = [size for span in axes.values() for size in span]
        if x.known is not None and self.foldable(x) and (self.folding or all(isinstance(s, int) for s in bounds)):
            index = tuple(slice(*map(int, axes[a])) if a in axes else slice(None) for a in range(x.rank))
            return self.const(x.known[index] if all(shape) else np.zeros(list(map(int, shape))), x.dtype)
        starts, stops, steps = (self.dims(column) for column in zip(*axes.values()))
        return self.op("Slice", x, starts, stops, self.dims(list(axes)), steps, shape=shape)

    def split(self, x: Value, sizes: Sequence[Dim], axis: int) -> list[Value]:
        if x.known is not None or x.dtype in PARTS or x.empty or len(sizes) == 1 or not all(sizes):
            starts = [sum(sizes[:index]) for index in range(len(sizes))]
            return [self.slice(x, {axis: (start, start + size)}) for start, size in zip(starts, sizes)]
        outputs = [((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype) for size in sizes]
        return self.ops("Split", x, self.dims(sizes), outputs=outputs, axis=axis)

    def gather(self, x: Value, indices: Value, axis: int = 0) -> Value:
        """ONNX's Gather: a negative index counts from the end, and one out of range fails the run."""
        if x.dtype in PARTS:
            return self.as_complex(self.gather(self.as_pairs(x), indices, axis))
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        if x.known is not None and indices.known is not None and self.foldable(x, indices, shape=shape):
            positions = np.array([int(item) for item in indices.known.flat], np.int64).reshape(indices.known.shape)
            size = x.known.shape[axis]
            require(((-size <= positions) & (positions < size)).all(), f"an index is outside [0, {size})")
            return self.const(np.take(x.known, positions, axis), x.dtype)
        return self.op("Gather", x, indices, shape=shape, axis=axis)

    def pad(self, x: Value, widths: Sequence[tuple[Dim, Dim]], element: Operand = 0) -> Value:
        """Constant padding, with a (before, after) pair for each axis."""
        if all(same(width, 0) for pair in widths for width in pair):
            return x
        if x.dtype in PARTS:
            zeros = self.as_complex(self.pad(self.as_pairs(x), [*widths, (0, 0)]))
            if isinstance(element, int) and element == 0:
                return zeros
            return self.Where(self.pad(self.full(x.shape, 1, FLOAT32), widths) > 0, zeros, element)
        shape = [size + before + after for size, (before, after) in zip(x.shape, widths)]
        fill = element if isinstance(element, Value) else self.const(element, x.dtype)
        if x.empty:
            return self.expand(fill, shape)
        if x.known is not None and fill.known is not None and self.foldable(x, fill, shape=shape):
            padded = np.full([int(size) for size in shape], fill.known, np.result_type(x.known, fill.known))
            padded[tuple(slice(int(w[0]), int(w[0] + size)) for w, size in zip(widths, x.shape))] = x.known
            return self.const(padded, x.dtype)
        return self.op("Pad", x, self.dims([pair[side] for side in (0, 1) for pair in widths]), fill, shape=shape)

    def reduce(self, kind: str, x: Value, axes: Iterable[int], keepdims: bool = False) -> Value:
        """ONNX's Reduce<kind> (Sum, Prod, Max, Min, Mean…), traps included, except that no axes reduce nothing."""
        axes = sorted({axis % x.rank for axis in axes})
        if not axes:
            return x
        shape = [1 if a in axes else size for a, size in enumerate(x.shape) if keepdims or a not in axes]
        if x.empty:
            return self.full(shape, _identity(kind, x.dtype), x.dtype)
        if x.known is not None and kind in _REDUCERS and x.dtype.kind in "iub" and self.foldable(x):
            return self._folded(_REDUCERS[kind](x.known, axis=tuple(axes), keepdims=True), x.dtype, shape)
        return self.op(f"Reduce{kind}", x, self.dims(axes), shape=shape, keepdims=int(keepdims))

    def matmul(self, x: Value, y: Value) -> Value:
        """A matrix product with broadcast batches. Both operands have rank 2 or more."""
        require(x.shape[-1] == y.shape[-2], f"matrices {list(x.shape)} and {list(y.shape)} do not multiply")
        shape = (*broadcast(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])
        if x.empty or y.empty:
            return self.full(shape, 0, x.dtype)
        return self.op("MatMul", x, y, shape=shape)

    def _elementwise(self, op: str, *operands: Operand, **attrs: Any) -> Value:
        """Sums and selections treat the two parts of a complex number alike."""
        typed = operands[1:] if op == "Where" else operands
        dtype = next(operand.dtype for operand in typed if isinstance(operand, Value))
        if dtype not in PARTS or op not in ("Add", "Neg", "Sub", "Where"):
            return super()._elementwise(op, *operands, **attrs)
        pairs = [self.as_pairs(x if isinstance(x, Value) else self.const(x, dtype)) for x in typed]
        conditions = [self.unsqueeze(x, x.rank) for x in operands[: len(operands) - len(typed)] if isinstance(x, Value)]
        return self.as_complex(super()._elementwise(op, *conditions, *pairs))

    def flatten(self, x: Value) -> Value:
        return self.reshape(x, [product(x.shape)])

    def as_pairs(self, x: Value) -> Value:
        """A complex tensor as real numbers, with a last axis for the real and imaginary parts."""
        if x.constant is not None:
            return self.const(as_pairs(x.constant))
        assert x.producer is not None and x.producer.inputs[0] is not None
        return x.producer.inputs[0]

    def as_complex(self, pairs: Value) -> Value:
        """The inverse of `as_pairs`. Only sums, and what just moves elements, take the result."""
        dtype = next(whole for whole, part in PARTS.items() if part == pairs.dtype)
        return self.value(dtype, pairs.shape[:-1], producer=Node("Complex", [pairs], {}))


def _identity(kind: str, dtype: np.dtype) -> Any:
    """What a reduction gives for no elements."""
    if kind in ("Max", "Min"):
        limits = (-np.inf, np.inf) if dtype.kind == "f" else (False, True) if dtype.kind == "b" else None
        return (limits or (np.iinfo(dtype).min, np.iinfo(dtype).max))[kind == "Min"]
    return {"Prod": 1, "Mean": np.nan if dtype.kind == "f" else 0}.get(kind, 0)
