"""Writes a body's small ops in those that a kernel takes, so that they keep no loop from becoming one kernel."""

from collections.abc import Callable

import numpy as np

from .. import tuning
from ..basics.dtypes import BOOL, INT32, INT64
from ..ir.builder import Builder
from ..ir.values import Node, Value
from ..kernels import machine_code
from ..rewrites import Graph
from ..rewrites.matching import operands, reduced_axes
from ..sizes.symbolic import hint, same, same_shape
from .links import Setting, takes_product


def spell_out_small_ops(graph: Graph) -> None:
    """Always holds. The terms are those of ORT's kernels, so only the rounding changes."""

    def rule(node: Node) -> Value | None:
        if node.op not in _SPELLINGS or len(node.outputs) > 1:
            return None
        inputs = operands(node)
        if node.op not in ("Gemm", "FusedMatMul") and hint(inputs[0].size) > tuning.CACHED_TENSOR:
            return None
        return _SPELLINGS[node.op](graph.b, node, *inputs)

    if graph.has(*_SPELLINGS) and machine_code.is_available():
        graph.rewrite(rule)


def _layer(b: Builder, node: Node, x: Value, weights: Value, *bias: Value) -> Value | None:
    if not node.attrs.keys() <= {"alpha", "transA", "transB"} or min(x.rank, weights.rank) < 2:
        return None
    x, weights = (
        b.transpose(z, [*range(z.rank - 2), z.rank - 1, z.rank - 2]) if node.attrs.get(flag) else z
        for z, flag in ((x, "transA"), (weights, "transB"))
    )
    if not takes_product(x, node.outputs[0], Setting.KERNEL):
        return None
    y = b.matmul(x, weights) * node.attrs["alpha"] if "alpha" in node.attrs else b.matmul(x, weights)
    return y + bias[0] if bias else y


def _softmax(b: Builder, node: Node, x: Value) -> Value:
    axes = [node.attrs["axis"]]
    shifted = x - b.reduce("Max", x, axes, keepdims=True)
    total = b.reduce("Sum", powers := b.Exp(shifted), axes, keepdims=True)
    return powers / total if node.op == "Softmax" else shifted - b.Log(total)


def _layer_norm(b: Builder, node: Node, x: Value, scale: Value, *shift: Value) -> Value:
    axes = range(node.attrs["axis"] % x.rank, x.rank)
    centred = x - b.reduce("Mean", x, axes, keepdims=True)
    y = centred / b.Sqrt(b.reduce("Mean", centred * centred, axes, keepdims=True) + node.attrs["epsilon"]) * scale
    return y + shift[0] if shift else y


def _sum_of_squares(b: Builder, node: Node, x: Value, *_: Value) -> Value | None:
    axes = reduced_axes(node)
    return b.reshape(b.reduce("Sum", x * x, axes), node.outputs[0].shape) if axes else None


def _positions(b: Builder, x: Value, axis: int) -> Value:
    return b.reshape(b.arange(x.shape[axis], INT32), [x.shape[axis], *[1] * (x.rank - 1 - axis % x.rank)])


def _position_of_extreme(b: Builder, node: Node, x: Value) -> Value | None:
    """The first of equals wins. Its translator has replaced NaN."""
    axis = node.attrs["axis"]
    if node.attrs.get("select_last_index"):
        return None
    best = b.reduce(node.op.removeprefix("Arg"), x, [axis], keepdims=True)
    candidates = b.Where(x < best if node.op == "ArgMax" else x > best, 2**31 - 1, _positions(b, x, axis))
    return b.reshape(b.cast(b.reduce("Min", candidates, [axis]), INT64), node.outputs[0].shape)


def _scatter(b: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Value | None:
    """One element of each line along an axis, or one row."""
    axis, how = node.attrs.get("axis", 0) % x.rank, node.attrs.get("reduction", "none")
    one_slice = [1 if at == axis else size for at, size in enumerate(x.shape)]
    if how not in ("none", "add") or not same_shape(updates.shape, one_slice):
        return None
    if node.op == "ScatterND":
        if not same(indices.size, 1):
            return None
        indices = b.reshape(indices, [])
    chosen = b.gather(b.arange(x.shape[axis], INT32), indices)  # It fails for the indices at which the scatter would.
    return b.Where(b.Equal(_positions(b, x, axis), chosen), x + updates if how == "add" else updates, x)


def _running_sum(b: Builder, node: Node, x: Value, along: Value) -> Value | None:
    """Each result is a sum of its own, so this is for short axes."""
    if along.constant is None or x.dtype.kind != "f":
        return None
    axis = int(along.constant) % x.rank
    if not isinstance(size := x.shape[axis], int) or hint(x.size) * size > tuning.SMALL_TENSOR * 4:
        return None
    taken = np.tri(size, k=-node.attrs["exclusive"], dtype=BOOL)
    mask = b.const((taken.T if node.attrs["reverse"] else taken).reshape(size, size, *[1] * (x.rank - 1 - axis)))
    return b.reduce("Sum", b.Where(mask, b.unsqueeze(x, axis), 0), [axis + 1])


def _triangle(b: Builder, node: Node, x: Value, *diagonal: Value) -> Value:
    above = _positions(b, x, -1) - _positions(b, x, -2)
    edge = b.cast(b.Clip(diagonal[0], -(2**30), 2**30), INT32) if diagonal else 0
    return b.Where(above >= edge if node.attrs.get("upper", 1) else above <= edge, x, 0)


_SPELLINGS: dict[str, Callable[..., Value | None]] = {
    **dict.fromkeys(["Gemm", "FusedMatMul"], _layer),
    **dict.fromkeys(["Softmax", "LogSoftmax"], _softmax),
    **dict.fromkeys(["ArgMax", "ArgMin"], _position_of_extreme),
    **dict.fromkeys(["ScatterElements", "ScatterND"], _scatter),
    "CumSum": _running_sum,
    "LayerNormalization": _layer_norm,
    "ReduceSumSquare": _sum_of_squares,
    "Trilu": _triangle,
}
