"""Replaces the symbolic integers in a body with nodes. What is the same in every turn is left to the graph around."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ..basics.dtypes import INT64
from ..ir.builder import Builder
from ..ir.values import Body, Node, Value, ordered
from ..sizes.symbolic import Dim, Symbolic, maximum, same
from . import integers


def compute_sizes_within(b: Builder, nodes: list[Node], wanted: Callable[[Value], bool]) -> None:
    """Afterwards the bodies of these nodes hold no `wanted` symbolic value, and the nodes capture some instead."""
    for node in nodes:
        if node.op in ("Div", "Mod") and (divisor := node.inputs[1]) is not None:
            node.inputs[1] = _never_zero(b, divisor)
        for body in node.bodies:
            compute_sizes_within(b, ordered([*body.outputs, *body.sizes.values()]), wanted)
            b.scope.node = node.origin
            _Speller(b, node, body).spell(wanted)


def _never_zero(b: Builder, divisor: Value) -> Value:
    """A size from the data is checked not to be 0, but the model runs on after a failed check, and must not trap."""
    if (
        divisor.known is None
        or divisor.dtype.kind != "i"
        or not any(map(integers.from_data, integers.symbols(divisor)))
    ):
        return divisor
    items = [maximum(item, 1) if integers.from_data(item) else item for item in divisor.known.ravel().tolist()]
    return b.const(np.array(items, object).reshape(divisor.known.shape), divisor.dtype)


class _Speller:
    def __init__(self, b: Builder, node: Node, body: Body) -> None:
        self._b, self._node, self._body = b, node, body
        self._atoms: dict[int, Value] = {}
        self._values: dict[tuple[Any, ...], Value] = {}

    def spell(self, wanted: Callable[[Value], bool]) -> None:
        body = self._body

        def computed(value: Value) -> Value:
            return self._computed(value) if wanted(value) else value

        for node in ordered([*body.outputs, *body.sizes.values()]):
            node.inputs = [value and computed(value) for value in node.inputs]
        body.outputs, body.sizes = list(map(computed, body.outputs)), {}

    def _is_local(self, size: Dim) -> bool:
        return not integers.data_atoms([size]).isdisjoint(self._body.sizes)

    def _computed(self, value: Value) -> Value:
        if value.known is None or value.constant is not None:
            return value
        items = value.known.ravel().tolist()
        key = (value.dtype, value.shape, *(item.label if isinstance(item, Symbolic) else item for item in items))
        if key not in self._values:
            if not any(map(self._is_local, integers.symbols(value))):
                self._values[key] = self._captured(value)
            elif value.dtype != INT64:
                self._values[key] = self._b.cast(self._computed(self._b.const(value.known, INT64)), value.dtype)
            else:
                self._values[key] = self._polynomials(items, value.known.shape)
        return self._values[key]

    def _captured(self, value: Value) -> Value:
        self._node.inputs.append(value)
        self._body.captures.append(self._b.value(value.dtype, value.shape))
        return self._body.captures[-1]

    def _polynomials(self, items: list[Dim], shape: tuple[int, ...]) -> Value:
        """All at once: each product of this body's atoms is multiplied by a tensor of coefficients."""
        b = self._b
        coefficients: dict[tuple[int, ...], list[Dim]] = {}
        for position, item in enumerate(items):
            for atoms, factor in item.terms.items() if isinstance(item, Symbolic) else [((), item)]:
                own = tuple(number for number in atoms if self._is_local(Symbolic(b.scope, {(number,): 1})))
                others = tuple(number for number in atoms if number not in own)
                column = coefficients.setdefault(own, [0] * len(items))
                column[position] += Symbolic(b.scope, {others: factor}) if others else factor
        added, subtracted = [], []
        for own, column in coefficients.items():
            factors = list(map(self._atom, own))
            if own and len(column) == 1 and same(column[0], -1) and len(coefficients) > 1 and () in coefficients:
                subtracted.append(reduce(b.Mul, factors))
                continue
            if not (own and len(column) == 1 and same(column[0], 1)):
                factors.append(self._computed(b.const(np.array(column, object).reshape(shape), INT64)))
            added.append(reduce(b.Mul, factors))
        return b.reshape(reduce(b.Sub, subtracted, reduce(b.Add, added)), shape)

    def _atom(self, number: int) -> Value:
        b, atom = self._b, self._b.scope.atoms[number]
        if number in self._body.sizes:
            return self._computed(self._body.sizes[number])
        if number not in self._atoms:
            left, right = (self._computed(b.const(size, INT64)) for size in atom.args)
            if atom.kind == "floordiv":
                self._atoms[number] = (left - b.Mod(left, right)) / right
            else:
                self._atoms[number] = b.Where(left < right if atom.kind == "min" else left > right, left, right)
        return self._atoms[number]
