"""Integers that are known only while the model runs: the number of a turn, a list's length, an index from the data.

Each is a `data` atom, so arithmetic on it is symbolic. `b.defined` says which tensor holds its value.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..basics.dtypes import INT64, PARTS
from ..basics.errors import require
from ..ir.builder import Builder
from ..ir.values import Value
from ..sizes.evaluator import Evaluator
from ..sizes.scaled import Scaled
from ..sizes.symbolic import FUNCTIONS, Dim, Symbolic, maximum, minimum, same

#: What a translator is told of an integer from the data. It is neither of the special sizes, 0 and 1.
GUESS = 2

_OPERATIONS: dict[str, Any] = {
    "const": lambda value, _: value,
    "add": lambda left, right: left + right,
    "mul": lambda left, right: left * right,
    "floordiv": lambda left, right: left // right,
    "min": minimum,
    "max": maximum,
}


def new(b: Builder, guess: int = GUESS, least: int | None = 0) -> Symbolic:
    """An atom that is yet to be defined."""
    number = len(b.scope.atoms)
    b.scope.guesses[number] = guess
    return b.scope.atom("data", number, 0, None, least)


def number_of(atom: Symbolic) -> int:
    ((number,),) = atom.terms
    return number


def define(b: Builder, atom: Symbolic, scalar: Value) -> Symbolic:
    b.defined[number_of(atom)] = b.cast(b.reshape(scalar, []), INT64)
    return atom


def size_along(b: Builder, x: Value, axis: int) -> Value:
    return b.op("Shape", x, shape=[1], dtype=INT64, start=axis, end=axis + 1)


def elements(b: Builder, x: Value) -> np.ndarray:
    """The integers of a small tensor, as atoms if they are not known."""
    if x.known is not None:
        return x.known
    if x not in b.read_as_sizes:
        shape = [int(size) for size in x.shape]
        parts = b.split(b.flatten(x), [1] * int(x.size), 0) if x.rank else [x]
        b.read_as_sizes[x] = np.array([define(b, new(b, least=None), part) for part in parts], object).reshape(shape)
    return b.read_as_sizes[x]


def scalar(b: Builder, x: Value) -> Dim:
    require(x.rank == 0, f"needs a scalar, got shape {list(x.shape)}")
    return elements(b, x).item()


def from_data(size: Any) -> bool:
    return isinstance(size, Symbolic) and size.hint is None


def symbols(value: Value) -> list[Symbolic]:
    """The symbolic integers among a known value's elements."""
    items = value.known.flat if value.known is not None and value.constant is None else ()
    sizes = (item.numerator if isinstance(item, Scaled) else item for item in items)
    return [size for size in sizes if isinstance(size, Symbolic)]


def data_atoms(sizes: Iterable[Any]) -> set[int]:
    """The numbers of the `data` atoms that these sizes are made from."""
    found, seen, pending = set[int](), set[int](), list(filter(from_data, sizes))
    for size in pending:
        for number in {number for atoms in size.terms for number in atoms} - seen:
            seen.add(number)
            atom = size.scope.atoms[number]
            if atom.kind in FUNCTIONS:
                pending += filter(from_data, atom.args)
            elif atom.hint is None:
                found.add(number)
    return found


def substituted(size: Dim, atom: Symbolic, value: Dim) -> Dim:
    if number_of(atom) not in data_atoms([size]):
        return size

    def spell(kind: str, first: Any, second: Any) -> Dim:
        if kind in _OPERATIONS:
            return _OPERATIONS[kind](first, second)
        return value if (kind, first) == ("data", number_of(atom)) else atom.scope.atom(kind, first, second, None)

    return Evaluator(atom.scope, spell)(size)


def as_line(size: Dim, atom: Symbolic) -> tuple[Dim, int] | None:
    """`(start, step)`, if the size is `start + step * atom`."""
    start = substituted(size, atom, 0)
    step = substituted(size, atom, 1) - start
    return (start, step) if isinstance(step, int) and same(size, start + step * atom) else None


def check(b: Builder, size: Dim, reason: str) -> None:
    """TensorFlow raises if the size is negative. That is settled now, or else when the model runs."""
    if from_data(size):
        b.scope.check(size)
    else:
        require(size >= 0, reason)


def agree(b: Builder, left: Sequence[Dim], right: Sequence[Dim]) -> bool:
    """Whether two shapes are equal. Sizes from the data are taken to be, and checked when the model runs."""
    if len(left) != len(right):
        return False
    differences = [one - other for one, other in zip(left, right)]
    for difference in filter(from_data, differences):
        b.scope.check(difference)
        b.scope.check(-difference)
    return all(from_data(difference) or difference == 0 for difference in differences)


@contextmanager
def guessing(b: Builder) -> Iterator[None]:
    """Within this block, a translator may ask about sizes from the data. See `Scope.guesses`."""
    before, b.scope.guessing = b.scope.guessing, True
    try:
        yield
    finally:
        b.scope.guessing = before


def reshape(b: Builder, x: Value, shape: Sequence[Dim]) -> Value:
    """`b.reshape`, for a shape that may turn out to hold a 0."""
    if not any(map(from_data, shape)):
        return b.reshape(x, shape)
    if x.dtype in PARTS:
        return b.as_complex(reshape(b, b.as_pairs(x), [*shape, 2]))
    return b.op("Reshape", x, b.dims(shape), shape=shape, allowzero=1)
