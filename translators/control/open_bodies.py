"""Cuts the body of a loop or a branch out of the builder's graph.

A body is translated like any other part of a cluster, and reads the values around it directly. Only afterwards is it
settled which nodes lie inside, and the values that those take from outside become the body's captures.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..basics.dtypes import BOOL, FLOAT32, PARTS
from ..ir.builder import Builder
from ..ir.values import Body, Node, Value, ordered
from ..sizes.symbolic import Dim, Symbolic, same
from . import integers


class OpenBody:
    """What is made in a `with` block on this object, which may be entered more than once.

    If it `hoists`, what does not depend on its parameters stays outside, and so runs once.
    """

    def __init__(self, b: Builder, hoists: bool) -> None:
        self._b, self._hoists = b, hoists
        self._inside: set[Value] = set()
        self._made: set[Value] = set()
        self._sorted = 0  # How many of the builder's values have been found to be inside or not.
        self._open = False
        self.guards: list[Value] = []
        self.checks: list[Symbolic] = []
        self._read_as_sizes = dict(b.read_as_sizes)

    def __enter__(self) -> None:
        self._open, self._sorted = True, len(self._b.values)
        self._swap()

    def __exit__(self, *error: Any) -> None:
        self._sort()
        self._open = False
        self._swap()

    def parameter(self, dtype: np.dtype, shape: Sequence[Dim]) -> Value:
        if dtype in PARTS:
            return self._b.as_complex(self.parameter(PARTS[dtype], [*shape, 2]))
        value = self._b.value(dtype, shape)
        self._inside.add(value)
        return value

    def holds(self, value: Value) -> bool:
        """Whether the value exists only inside."""
        self._sort()
        return value in self._inside or self.computes(integers.symbols(value))

    def computes(self, sizes: Iterable[Dim]) -> bool:
        """Whether any of these sizes exists only inside."""
        self._sort()
        return any(self._origin(number) in self._inside for number in integers.data_atoms(sizes))

    def verdict(self) -> Value | None:
        """A boolean scalar that is true if all guards and checks hold, or None if there are none."""
        b = self._b
        with self:
            guard_checks(b)
            scalars = [_all(b, ok) for ok in b.guards]
        return reduce(self.both, scalars) if scalars else None

    def both(self, left: Value, right: Value) -> Value:
        with self:
            return left & right

    def close(self, inputs: list[Value], outputs: Sequence[Value], captures: dict[Value, Value]) -> Body:
        """`captures` gains, for each value from outside, the one that stands for it inside."""
        b, inside = self._b, self._inside
        with self:
            for size, (value, axis) in list(b.measured.items()):
                if self.holds(value) and _is_atom(size) and integers.number_of(size) not in b.defined:
                    b.scope.guesses.setdefault(integers.number_of(size), integers.GUESS)
                    integers.define(b, size, integers.size_along(b, value, axis))

        def captured(value: Value) -> Value:
            if value in inside or value.known is not None:
                return value
            if value not in captures:
                captures[value] = b.value(value.dtype, value.shape)
            return captures[value]

        sizes = {number: b.defined.pop(number) for number, value in list(b.defined.items()) if value in inside}
        body = Body(inputs, [], list(map(captured, outputs)), sizes)
        seen: set[Node] = set()
        pending = [*body.outputs, *sizes.values()]
        for value in pending:
            if (node := value.producer) is not None and node not in seen:
                seen.add(node)
                node.inputs = [operand and captured(operand) for operand in node.inputs]
                pending += [operand for operand in node.inputs if operand is not None]
        for node in ordered(pending):
            for value in node.outputs:
                args = [arg for arg in (value.source.args if value.source else ()) if isinstance(arg, Value)]
                if any(arg not in inside and arg.known is None for arg in args):
                    value.source = None  # A rewrite must not reach outside by way of it.
        self._forget(inside)
        return body

    def discard(self) -> None:
        """Leave no trace of a translation that is not used."""
        self._forget(self._made | self._inside)

    def _forget(self, values: set[Value]) -> None:
        b = self._b
        b.measured = {size: where for size, where in b.measured.items() if where[0] not in values}
        b.defined = {number: value for number, value in b.defined.items() if value not in values}

    def _origin(self, number: int) -> Value | None:
        b = self._b
        if number in b.defined:
            return b.defined[number]
        return next((value for size, (value, _) in b.measured.items() if (number,) in size.terms), None)

    def _sort(self) -> None:
        if not self._open or self._sorted == len(self._b.values):
            return
        fresh, self._sorted = self._b.values[self._sorted :], len(self._b.values)
        self._made.update(fresh)
        for value in fresh:
            node = value.producer
            if node is None:
                varies = self.computes(integers.symbols(value))
            else:  # An inner loop stays inside: it might never end, although this one never turns.
                varies = not self._hoists or bool(node.bodies) or any(x and self.holds(x) for x in node.inputs)
            if varies:
                self._inside.add(value)

    def _swap(self) -> None:
        b = self._b
        b.guards, self.guards = self.guards, b.guards
        b.scope.checks, self.checks = self.checks, b.scope.checks
        b.read_as_sizes, self._read_as_sizes = self._read_as_sizes, b.read_as_sizes


def attach(node: Node, bodies: dict[str, Body], captures: dict[Value, Value]) -> None:
    """Give a node its closed bodies, and the inputs that they capture."""
    shared = list(captures.values())
    for body in bodies.values():
        body.captures = shared
    node.inputs += captures
    node.attrs.update(bodies)


def guard_checks(b: Builder) -> None:
    """Turn the checks so far into one guard."""
    if b.scope.checks:
        distinct = list({size.label: size for size in b.scope.checks}.values())
        b.scope.checks.clear()
        b.guard((b.dims(distinct) if len(distinct) > 1 else b.const(distinct[0])) >= 0)


def _all(b: Builder, ok: Value) -> Value:
    if same(ok.size, 1):
        return b.reshape(ok, [])
    return b.const(True, BOOL) if ok.empty else b.reduce("Min", b.cast(ok, FLOAT32), range(ok.rank)) > 0


def _is_atom(size: Symbolic) -> bool:
    return any(size.terms == {(number,): 1} for number in integers.data_atoms([size]))
