"""The ONNX graph under construction: values, the nodes that make them, and operands known at compile time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from ..basics.errors import require
from ..sizes import scaled
from ..sizes.symbolic import Dim, Scope, Shape, Symbolic, product


class Maker(Protocol):
    """The builder, as far as a value's operators need it: each elementwise op is an attribute."""

    scope: Scope

    def __getattr__(self, op: str) -> Callable[..., Value]: ...


class Source(NamedTuple):
    """The TensorFlow node that a value is an output of, with the arguments that its translator got."""

    name: str
    op: str
    args: list[Any]
    attrs: dict[str, Any]


@dataclass(eq=False, slots=True)
class Node:
    """An ONNX node. `origin` names the TensorFlow node whose translation it belongs to."""

    op: str
    inputs: list[Value | None]
    attrs: dict[str, Any]
    domain: str = ""
    origin: str = ""
    outputs: list[Value] = field(default_factory=list)

    @property
    def bodies(self) -> list[Body]:
        """The graphs within a `Loop` or an `If`."""
        return [item for item in self.attrs.values() if isinstance(item, Body)]


@dataclass(eq=False)
class Body:
    """The graph within a node. It reads only its `inputs`, its `captures` and known values.

    `captures` stand for the node's last inputs, in order. The two bodies of an `If` share one list of them.
    """

    inputs: list[Value]
    captures: list[Value]
    outputs: list[Value]
    sizes: dict[int, Value]  # For each atom that this graph computes, an int64 scalar, until nodes use it.
    turns: int = 1  # An estimate of how often it runs.


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """A tensor: a cluster input, the output of a `producer`, or `known` at compile time.

    `known` has dtype `object` when some of its numbers are symbolic. The operators are ONNX's (so `/` truncates
    integers); `==` is identity, and `b.Equal` compares elements.
    """

    b: Maker
    dtype: np.dtype
    shape: Shape
    producer: Node | None = None
    known: np.ndarray | None = None
    source: Source | None = None

    __array_ufunc__ = None  # `array * value` comes to __rmul__.

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def empty(self) -> bool:
        """A symbolic size in a value's shape is never 0, so this holds for every call or for none."""
        for size in self.shape:  # noqa: SIM110 (three times faster than `any`)
            if type(size) is int and not size:
                return True
        return False

    @property
    def constant(self) -> np.ndarray | None:
        """The elements, if they are the same in every call."""
        return None if self.known is None or self.known.dtype == object else self.known

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def __add__(self, other: Operand) -> Value:
        return self.b.Add(self, other)

    def __radd__(self, other: Operand) -> Value:
        return self.b.Add(other, self)

    def __sub__(self, other: Operand) -> Value:
        return self.b.Sub(self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self.b.Sub(other, self)

    def __mul__(self, other: Operand) -> Value:
        return self.b.Mul(self, other)

    def __rmul__(self, other: Operand) -> Value:
        return self.b.Mul(other, self)

    def __truediv__(self, other: Operand) -> Value:
        return self.b.Div(self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.b.Div(other, self)

    def __neg__(self) -> Value:
        return self.b.Neg(self)

    def __lt__(self, other: Operand) -> Value:
        return self.b.Less(self, other)

    def __le__(self, other: Operand) -> Value:
        return self.b.LessOrEqual(self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.b.Greater(self, other)

    def __ge__(self, other: Operand) -> Value:
        return self.b.GreaterOrEqual(self, other)

    def __and__(self, other: Operand) -> Value:
        return self.b.And(self, other)

    def __or__(self, other: Operand) -> Value:
        return self.b.Or(self, other)

    def __invert__(self) -> Value:
        return self.b.Not(self)


Operand: TypeAlias = Value | Symbolic | float | np.generic | np.ndarray


@dataclass(frozen=True)
class Static:
    """An operand that a translator reads at compile time. Annotating a parameter with this type asks for one."""

    array: np.ndarray
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def rank(self) -> int:
        return self.array.ndim

    def dims(self) -> list[Dim]:
        """The integers, flattened. They may be symbolic, so one compilation serves many values."""
        return list(self.array.ravel().tolist())

    def ints(self) -> list[int]:
        """The integers, flattened. The compilation is tied to these values."""
        return [int(item) for item in self.dims()]

    def item(self) -> Any:
        """The only element, which may be symbolic."""
        require(self.array.size == 1, f"needs one value, got shape {self.shape}")
        return self.array.item()

    def numpy(self) -> np.ndarray:
        """The elements. The compilation is tied to these values."""
        return scaled.today(self.array, self.dtype)


def ordered(roots: Iterable[Value]) -> list[Node]:
    """The nodes that `roots` need, each after those that feed it."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root.producer, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if node is None:
            continue
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(value.producer, False) for value in reversed(node.inputs) if value is not None]
    return order
