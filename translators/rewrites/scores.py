"""Reads how an attention's shares come about: a product, a scale, a mask and a softmax.

Sizes are compared with `==` here. A mask's sizes are other symbols than the queries', and the broadcast that joined
them has already tied the compilation to their being equal.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..basics.dtypes import FLOAT32
from ..basics.errors import Unsupported
from ..ir.builder import Builder
from ..ir.values import Value
from ..sizes.symbolic import Dim, product, same
from .graph import Graph
from .matching import made_by, operands, scalar, with_scalar

#: Adding this to every score, as the transformers library does, changes no share by more than a rounding.
_NEGLIGIBLE = 2**-25
#: A boolean mask must put at most this in place of a score, which no usual score comes near.
_HIGHEST_FILL = -1e9
#: From here down, a fill is not changed by adding a score of less than `_LARGEST_SCORE`.
_SWAMPING, _LARGEST_SCORE = -1e30, 1e22
_MOST_STEPS = 8


class Selection(NamedTuple):
    """A boolean mask: the scores that are not kept become `fill`. If it `clears`, their shares then become 0."""

    condition: Value
    keeps_where: bool  # The value of the condition at which a score is kept.
    fill: float
    clears: bool = False

    def kept(self) -> Value:
        mask = _narrowed(self.condition)
        return mask if self.keeps_where else ~mask

    @property
    def largest_score(self) -> float:
        return min(-self.fill / 2, _LARGEST_SCORE)


@dataclass(frozen=True)
class Scores:
    """`queries @ keys * scale + bias`, and then the selection. Two biases are not taken, since they may cancel."""

    queries: Value
    keys: Value
    scale: float
    bias: Value | None = None
    selection: Selection | None = None


def unscaled(y: Value) -> tuple[Value, float]:
    """`y` as a float32 tensor times a moderate number."""
    x, factor = with_scalar(y, "Mul") or (y, 1.0)
    if (pair := made_by(y, "Div")) and (divisor := scalar(pair[1])) and pair[0].rank == y.rank:
        x, factor = pair[0], 1 / divisor
    return (x, factor) if y.dtype == FLOAT32 and 1e-9 < abs(factor) < 1e9 else (y, 1.0)


def read_scores(graph: Graph, shares: Value) -> Scores | None:
    """What `shares` is the softmax of, if nothing else reads it or any step before it."""
    cleared = _selected(shares) if graph.only_reader(shares) else None
    softmax = cleared[0] if cleared else shares
    node = softmax.producer
    if node is None or node.op != "Softmax" or not graph.only_reader(softmax) or softmax.rank not in (3, 4):
        return None
    scores = _read(graph, operands(node)[0], _MOST_STEPS) if node.attrs["axis"] in (-1, softmax.rank - 1) else None
    if scores is None or cleared is None:
        return scores
    if scores.selection is None or cleared[1] != scores.selection._replace(fill=0):
        return None
    fits = scores.bias is None and softmax.shape == shares.shape
    return replace(scores, selection=scores.selection._replace(clears=True)) if fits else None


def additive_mask(b: Builder, scores: Scores, shape: Sequence[Dim]) -> Value | None:
    """What to add to scores of this shape. Only its first two axes broadcast."""
    mask = scores.bias and with_four_axes(b, scores.bias, shape[:2])
    if (selection := scores.selection) is not None:
        # A row that is cleared must be finite before.
        fill = _SWAMPING if selection.clears else min(selection.fill, _SWAMPING)
        mask = b.Where(with_four_axes(b, selection.kept(), shape[:2]), mask or b.const(0, FLOAT32), fill)
    return mask and b.expand(mask, [*mask.shape[:2], *shape[2:]])


def with_four_axes(b: Builder, x: Value, heads: Sequence[Dim]) -> Value:
    """A mask with an axis for the batch and one for the heads, whose sizes are `heads` or 1."""
    sizes = [*[1] * (4 - x.rank), *x.shape]
    if x.rank == 3 and not same(sizes[1], 1) and not same(sizes[1], heads[1]):  # Heads are folded into the batch.
        sizes[:2] = heads
    fits = all(same(size, 1) or size == wanted or size == 1 for size, wanted in zip(sizes, heads))
    if not fits or x.size != product(sizes):
        raise Unsupported("the mask has other heads than the queries")
    return b.reshape(x, sizes)


def largest(x: Value, known: dict[Value, Value]) -> Value:
    """A bound on the size of the elements, or NaN. A projection's follows from its input's, which may be `known`."""
    b, node = x.b, x.producer
    if node is not None and node.op in ("Reshape", "Transpose"):
        return largest(operands(node)[0], known)
    if node is not None and node.op in ("Gemm", "MatMul") and not node.attrs:
        source, weights, *bias = operands(node)
        shifts = [np.abs(each.constant).max() for each in bias if each.constant is not None]
        if weights.constant is not None and weights.rank == 2 and len(shifts) == len(bias):
            return largest(source, known) * np.abs(weights.constant).sum(0).max() + sum(shifts)
    if x not in known:
        sizes, axes = b.Abs(x), range(x.rank)
        known[x] = b.reduce("Max", sizes, axes) + b.reduce("Sum", sizes, axes) * 0  # ORT's maximum may drop a NaN.
    return known[x]


def _read(graph: Graph, x: Value, depth: int) -> Scores | None:
    node = x.producer
    if node is None or not depth or not graph.only_reader(x):
        return None
    inputs = operands(node)
    if node.op == "MatMul":
        queries, factor = unscaled(inputs[0]) if graph.only_reader(inputs[0]) else (inputs[0], 1.0)
        return Scores(queries, inputs[1], factor) if x.rank in (3, 4) else None
    if node.op == "Reshape":
        folds = {inputs[0].rank, x.rank} == {3, 4} and inputs[0].shape[-2:] == x.shape[-2:]
        return _read(graph, inputs[0], depth - 1) if folds else None
    if node.op == "Transpose":  # An einsum may multiply the keys by the queries.
        swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        pair = made_by(inputs[0], "MatMul") if node.attrs["perm"] == swap and graph.only_reader(inputs[0]) else []
        flipped = [graph.b.transpose(each, swap) for each in pair if each.rank == x.rank]
        return Scores(flipped[1], flipped[0], 1.0) if len(flipped) == 2 else None
    before, factor = unscaled(x)
    if before is not x:
        scores = _read(graph, before, depth - 1)
        plain = scores is not None and scores.bias is None and scores.selection is None
        return replace(scores, scale=scores.scale * factor) if scores and plain else None
    if (selected := _selected(x)) is not None:
        scores, selection = _read(graph, selected[0], depth - 1), selected[1]
        if scores is None or selected[0].shape != x.shape:
            return None
        # A bias may take the scores that are kept down to a lesser fill.
        if scores.selection or not selection.fill <= (_SWAMPING if scores.bias else _HIGHEST_FILL):
            return None
        return replace(scores, selection=selection)
    orders = {"Add": [inputs, inputs[::-1]], "Sum": [inputs, inputs[::-1]], "Sub": [inputs]}.get(node.op, [])
    for before, addend in orders if len(inputs) == 2 else ():
        scores = _read(graph, before, depth - 1)
        if scores is None or before.shape != x.shape:
            continue
        if addend.constant is not None and (np.abs(addend.constant) <= _NEGLIGIBLE).all():
            return scores
        if scores.bias is None and scores.selection is None:
            return replace(scores, bias=-addend if node.op == "Sub" else addend)
    return None


def _selected(y: Value) -> tuple[Value, Selection] | None:
    """The tensor of which a Where keeps some elements, and puts one number in place of the rest."""
    inputs = made_by(y, "Where")
    for x, other in (inputs[1:], inputs[:0:-1]) if inputs else ():
        if (fill := _number(other)) is not None:
            return x, Selection(inputs[0], x is inputs[1], fill)
    return None


def _narrowed(mask: Value) -> Value:
    """A mask before it was spread over the heads."""
    pair = made_by(mask, "And")
    for x, other in zip(pair, reversed(pair)):
        if _number(other) == 1:
            return _narrowed(x)
    if pair and (parts := [_narrowed(each) for each in pair]) != pair:
        return parts[0] & parts[1]
    return (made_by(mask, "Expand") or [mask])[0]


def _number(x: Value) -> float | None:
    """The one number that fills `x`."""
    array = (made_by(x, "Expand") or [x])[0].constant
    return float(array.flat[0]) if array is not None and array.size and (array == array.flat[0]).all() else None
