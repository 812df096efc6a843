"""Recognises the cells of ONNX's LSTM, GRU and RNN in one translated turn of a loop.

Each value that changes from turn to turn is put in a normal form: an affine map of other values, an activation of
one, or a polynomial. So neither the order of gates and operands matters, nor how products were split or fused.

The cell computes the same terms in another order, so it rounds differently. Terms that could cancel, such as two
biases of opposite sign and great size, are not recognised. The translator of the cell guards against NaN and infinity.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from ..basics.errors import Unsupported
from ..ir import polynomials
from ..ir.builder import Builder
from ..ir.polynomials import Polynomial
from ..ir.values import Value
from ..sizes.symbolic import Dim, same, same_shape

#: A matrix for each value that is multiplied by one, and under None a vector to add.
Affine = dict[Value | None, Value]


@dataclass(frozen=True)
class Cell:
    """`gates` are in ONNX's order, as maps of the input and `states[0]`."""

    op: str
    states: list[Value]
    updates: list[Value]
    gates: list[Affine]
    attrs: dict[str, Any] = field(default_factory=dict)
    reset_bias: Value | None = None  # The part of a GRU's last bias that its reset gate scales.


class Forms:
    """The normal forms of `values`, which come in the order of their making, in terms of `sources`."""

    def __init__(self, b: Builder, sources: Iterable[Value], values: Iterable[Value]) -> None:
        self._b = b
        self.varying = set(sources)
        self._affine: dict[Value, Affine] = {}
        self._activated: dict[Value, tuple[str, Affine]] = {}
        self._polynomials: dict[Value, Polynomial] = {}
        for value in values:
            if value.producer is not None and not self.varying.isdisjoint(value.producer.inputs):
                self.varying.add(value)
                if value.rank == 2:
                    self._add(value)
                elif (row := _only_row(value)) in self._affine:
                    self._affine[value] = self._affine[row]

    def cell(self, x: Value, updates: Mapping[Value, Value]) -> Cell:
        """The cell that takes some of the states to their `updates`."""
        for h in updates:
            cell = self._lstm(h, updates) or self._gru(h, updates[h]) or self._rnn(h, updates[h])
            if cell and all(self._fits(gate, x, h) for gate in cell.gates):
                return cell
        raise Unsupported("the loop's body is not an LSTM, GRU or tanh cell")

    def _lstm(self, h: Value, updates: Mapping[Value, Value]) -> Cell | None:
        """c' = f c + i g and h' = o tanh(c')."""
        for c, ((o, squashed),) in itertools.product(updates, self._products(updates[h], 1)):
            if c is h or _argument(squashed, "Tanh") is not updates[c]:
                continue
            for (f, kept), (i, g) in self._products(updates[c], 2):
                gates = [*(self._gate(each, "Sigmoid") for each in (i, o, f)), self._gate(g, "Tanh")]
                if kept is c and all(gates):
                    return Cell("LSTM", [h, c], [updates[h], updates[c]], gates)
        return None

    def _gru(self, h: Value, update: Value) -> Cell | None:
        """h' = z h + (1 - z) n, or the same with 1 - z for z."""
        terms = self._terms(update)
        others = set().union(*terms) - {h}
        for z, n in itertools.permutations(others) if len(others) == 2 else ():
            gate, zh, zn = self._gate(z, "Sigmoid"), frozenset([z, h]), frozenset([z, n])
            if terms == {zh: -1, zn: 1, frozenset([h]): 1}:
                gate = {source: -weights for source, weights in gate.items()}
            elif terms != {zh: 1, zn: -1, frozenset([n]): 1}:
                continue
            if gate and (cell := self._reset_before(h, update, gate, n) or self._reset_after(h, update, gate, n)):
                return cell
        return None

    def _reset_before(self, h: Value, update: Value, z: Affine, n: Value) -> Cell | None:
        """n = tanh(x W + (r h) R + bias)."""
        candidate = self._gate(n, "Tanh")
        for source in filter(None, candidate) if h not in candidate else ():
            for ((r, state),) in self._products(source, 1):
                if state is h and self._gate(r, "Sigmoid"):
                    last = {h if key is source else key: weights for key, weights in candidate.items()}
                    return Cell("GRU", [h], [update], [z, self._gate(r, "Sigmoid"), last])
        return None

    def _reset_after(self, h: Value, update: Value, z: Affine, n: Value) -> Cell | None:
        """n = tanh(x W + bias + r (h R + another))."""
        argument = _argument(n, "Tanh")
        terms = {} if argument is None else self._terms(argument)
        products = [term for term in terms if len(term) != 1]
        if set(terms.values()) != {1} or [len(term) for term in products] != [2]:
            return None
        parts = [self._map(value, n.shape[1]) for term in terms if len(term) == 1 for value in term]
        for r, scaled in itertools.permutations(products[0]):
            gate, recurrent = self._gate(r, "Sigmoid"), self._affine.get(scaled, {})
            if gate and recurrent.keys() - {None} == {h} and all(part and h not in part for part in parts):
                last, attrs = _sum([*parts, {h: recurrent[h]}]), {"linear_before_reset": 1}
                return Cell("GRU", [h], [update], [z, gate, last], attrs, recurrent.get(None)) if last else None
        return None

    def _rnn(self, h: Value, update: Value) -> Cell | None:
        gate = self._gate(update, "Tanh")
        return Cell("RNN", [h], [update], [gate]) if h in gate else None

    @staticmethod
    def _fits(gate: Affine, x: Value, h: Value) -> bool:
        return gate.keys() <= {x, h, None} and all(same(weights.shape[-1], h.shape[1]) for weights in gate.values())

    def _gate(self, value: Value, activation: str) -> Affine:
        """Empty unless the value is this activation of an affine map."""
        found, affine = self._activated.get(value, ("", {}))
        return affine if found == activation else {}

    def _products(self, value: Value, count: int) -> list[tuple[tuple[Value, ...], ...]]:
        """Every way to write the value as a sum of `count` products of two."""
        terms = self._terms(value)
        if len(terms) != count or any(len(term) != 2 or factor != 1 for term, factor in terms.items()):
            return []
        orders = itertools.permutations(terms)
        return [way for order in orders for way in itertools.product(*map(itertools.permutations, order))]

    def _polynomial(self, value: Value) -> Polynomial:
        if value.constant is not None and (value.constant == 1).all():
            return polynomials.constant(1)
        return self._polynomials.get(value) or polynomials.variable(value)

    def _terms(self, value: Value) -> dict[frozenset[Value], float]:
        """The coefficient of each product of distinct values."""
        found = polynomials.numbers(self._polynomial(value))
        return {frozenset(cast(Value, each) for each, _ in term): factor for term, factor in found.items()}

    def _map(self, value: Value, width: Dim) -> Affine:
        """Empty unless the value is affine with this many columns, or the same row in every turn."""
        if value in self.varying:
            return self._affine.get(value, {}) if value.rank in (1, 2) and same(value.shape[-1], width) else {}
        if not all(same(size, 1) for size in value.shape[:-1]):
            return {}
        return {None: self._b.expand(self._b.flatten(value), [width])}

    def _add(self, value: Value) -> None:
        node = value.producer
        assert node is not None
        inputs = [each for each in node.inputs if each is not None]
        for activation in ("Sigmoid", "Tanh"):
            if (argument := _argument(value, activation)) is not None:
                self._activated[value] = activation, self._affine.get(argument, {})
                return
        if node.op == "MatMul" and inputs[1] not in self.varying:
            self._affine[value] = self._product(*inputs)
        elif node.op in ("Slice", "Split") and (span := _columns(value)):
            activation, whole = self._activated.get(inputs[0], ("", self._affine.get(inputs[0], {})))
            part = {source: self._b.slice(weights, {weights.rank - 1: span}) for source, weights in whole.items()}
            if activation:
                self._activated[value] = activation, part
            else:
                self._affine[value] = part
        elif node.op in ("Add", "Sum") and all(parts := [self._map(each, value.shape[1]) for each in inputs]):
            self._affine[value] = _sum(parts)
        elif node.op in ("Add", "Sum", "Sub", "Mul") and all(
            each not in self.varying or same_shape(each.shape, value.shape) for each in inputs
        ):
            terms = polynomials.evaluate(node, self._polynomial)
            if terms and all(power == 1 for term in terms for _, power in term):
                self._polynomials[value] = terms

    def _product(self, x: Value, weights: Value) -> Affine:
        node = x.producer
        if node is None or node.op != "Concat" or node.attrs["axis"] % 2 != 1:
            return {x: weights}
        parts = [each for each in node.inputs if each is not None]
        rows = self._b.split(weights, [part.shape[1] for part in parts], 0)
        return _sum([{part: block} for part, block in zip(parts, rows)])


def _argument(value: Value, activation: str) -> Value | None:
    return value.source.args[0] if value.source is not None and value.source.op == activation else None


def _only_row(value: Value) -> Value:
    """The matrix that a vector is the one row of, or else the value. With a batch of 1, oneDNN makes that a bias."""
    node = value.producer
    matrix = node.inputs[0] if node and node.op in ("Reshape", "Squeeze") and value.rank == 1 else None
    return matrix if matrix is not None and same_shape(matrix.shape, (1, *value.shape)) else value


def _sum(parts: Sequence[Affine]) -> Affine:
    """Empty if constant weights or biases would cancel."""
    total: Affine = {}
    for source, weights in itertools.chain.from_iterable(part.items() for part in parts):
        if source in total:
            first, second = total[source].constant, weights.constant
            if first is not None and second is not None and polynomials.cancels(first, first + second):
                return {}
        total[source] = total[source] + weights if source in total else weights
    return total


def _columns(value: Value) -> tuple[int, int] | None:
    """The span of columns that a Slice or Split takes, with every row in its place."""
    node = value.producer
    assert node is not None
    operands = [each.constant for each in node.inputs[1:] if each is not None and each.constant is not None]
    if len(operands) != len(node.inputs) - 1:
        return None
    if node.op == "Split":
        start = int(operands[0][: node.outputs.index(value)].sum())
        return (start, start + int(value.shape[1])) if node.attrs["axis"] % 2 == 1 else None
    starts, stops, axes, steps = (operand.tolist() for operand in operands)
    return (starts[0], stops[0]) if axes == steps == [1] else None
