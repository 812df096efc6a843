"""Reads through reshapes, broadcasts and slices: a chain takes their source with strides, and they cost no pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..ir.values import Node, Value
from ..rewrites.matching import long_axes, made_by, operands
from ..sizes.symbolic import Dim, Shape, Symbolic, product, same, same_shape


class View(NamedTuple):
    """Element `i, j, …` is element `offset + i * strides[0] + j * strides[1] + …` of `base`, counted flat."""

    base: Value
    offset: Dim
    strides: tuple[Dim, ...]
    whole: bool  # It is all of `base`, once and in order.
    #: For a roll: within each run of `period` elements, the reading starts `shift` in and wraps round.
    period: Dim = 0
    shift: Dim = 0


def dense_strides(shape: Sequence[Dim]) -> tuple[Dim, ...]:
    return tuple(0 if same(size, 1) else product(shape[axis + 1 :]) for axis, size in enumerate(shape))


def has_known_shape(value: Value) -> bool:
    """It has elements, and their number does not depend on the data."""
    return not value.empty and not any(isinstance(size, Symbolic) and size.hint is None for size in value.shape)


def only_number(value: Value) -> float | None:
    """The number that fills a constant of floats or booleans."""
    array = value.constant
    if array is None or array.dtype.kind not in "fb":
        return None
    first = array.flat[0]
    alike = array.size == 1 or (first == array.flat[-1] and bool(np.all(array == first)))
    return float(first) if alike and (first or np.all(np.signbit(array) == np.signbit(first))) else None


def spread_from(node: Node | None) -> Value | None:
    """The tensor that `node` broadcasts, if that is all it does."""
    if node is None or node.domain or node.op not in ("Expand", "Tile"):
        return None
    x, y = operands(node)[0], node.outputs[0]
    spreads = node.op == "Expand" or all(same(old, 1) or same(old, new) for old, new in zip(x.shape, y.shape))
    return x if spreads and has_known_shape(y) else None


class Views:
    def __init__(self, nodes: Sequence[Node]) -> None:
        """`nodes` are in order."""
        self._views: dict[Value, View] = {}
        for node in nodes:
            if node.op in ("Expand", "Reshape", "Slice", "Split", "Tile") and not node.domain:
                self._add(node)

    def of(self, value: Value, shape: Shape) -> View:
        """`value`, broadcast to `shape`."""
        view = self._views.get(value) or View(value, 0, dense_strides(value.shape), True)
        sizes = (1,) * (len(shape) - value.rank) + value.shape
        strides = (0,) * (len(shape) - value.rank) + view.strides
        # The translator has compared these sizes, so this adds no condition.
        repeats = [not same(old, new) and (same(old, 1) or old != new) for old, new in zip(sizes, shape)]
        if view.whole:  # Sizes that are equal by a condition get one spelling.
            strides = dense_strides([1 if repeated else size for repeated, size in zip(repeats, shape)])
        strides = tuple(0 if repeated else stride for repeated, stride in zip(repeats, strides))
        return View(view.base, view.offset, strides, view.whole and not any(repeats))

    def read(self, value: Value, shape: Shape) -> View:
        """As `of`, and also through a roll, which no other view can be laid over."""
        parts, view = made_by(value, "Concat"), self.of(value, shape)
        split = parts[0].producer if len(parts) == 2 else None
        if not view.whole or split is None or split.op != "Split" or split.outputs != parts[::-1]:
            return view
        x, axis = operands(split)[0], split.attrs.get("axis", 0)
        if not same_shape(x.shape, value.shape) or not (source := self.of(x, shape)).whole:
            return view
        inner = product(x.shape[axis:][1:])
        return source._replace(whole=False, period=x.shape[axis] * inner, shift=parts[1].shape[axis] * inner)

    def _add(self, node: Node) -> None:
        x, *settings = operands(node)
        if not all(map(has_known_shape, (x, *node.outputs))):
            return
        y, source = node.outputs[0], self.of(x, x.shape)
        if spread_from(node):
            self._views[y] = self.of(x, y.shape)
        elif node.op == "Reshape" and (strides := _reshaped(source, x.shape, y.shape)) is not None:
            self._views[y] = source._replace(strides=strides)
        elif node.op == "Split":
            axis, start = node.attrs.get("axis", 0), source.offset
            for part in node.outputs:
                self._views[part] = _part(source, start, source.strides, part.shape)
                start = start + part.shape[axis] * source.strides[axis]
        elif node.op == "Slice" and len(settings) == 4:
            starts, _, axes, steps = (setting.constant for setting in settings)
            if starts is None or axes is None or steps is None or (starts < 0).any() or (steps < 0).any():
                return
            offset, spaced = source.offset, list(source.strides)
            for axis, first, step in zip(axes.tolist(), starts.tolist(), steps.tolist()):
                offset, spaced[axis] = offset + first * spaced[axis], spaced[axis] * step
            self._views[y] = _part(source, offset, spaced, y.shape)


def _part(source: View, offset: Dim, strides: Sequence[Dim], shape: Shape) -> View:
    return View(source.base, offset, tuple(0 if same(n, 1) else stride for n, stride in zip(shape, strides)), False)


def _reshaped(view: View, old: Shape, new: Shape) -> tuple[Dim, ...] | None:
    if view.whole or same_shape(view.strides, dense_strides(old)):
        return dense_strides(new)
    before, after = long_axes(old), long_axes(new)
    if not same_shape([old[axis] for axis in before], [new[axis] for axis in after]):
        return None
    strides = {to: view.strides[axis] for axis, to in zip(before, after)}
    return tuple(strides.get(axis, 0) for axis in range(len(new)))
