"""Writes the terms of a sweep with Python's operators, and checks their types."""

from __future__ import annotations

from functools import lru_cache, partialmethod
from typing import Any, TypeAlias

import numpy as np

from .language import Term

#: The ops that are instructions: how many operands each has, and of which kinds (NumPy's letters), all of one type.
#: Integers wrap. Their `div` and `rem` truncate, and take 0 for 1. A shift takes its count modulo the number of bits.
#: `muladd` may round once or twice. `constant`, `load`, `position`, `cast`, `bitcast`, `where`, `call` and `call_if`
#: are instructions too, with rules of their own. All other ops are in `functions.py`.
INSTRUCTIONS = {
    **dict.fromkeys(["add", "sub", "mul", "div"], (2, "fiu")),
    **dict.fromkeys(["rem", "shl", "shr"], (2, "iu")),
    **dict.fromkeys(["and", "or", "xor"], (2, "biu")),
    **dict.fromkeys(["less", "less_equal", "equal"], (2, "bfiu")),
    **dict.fromkeys(["neg", "abs", "sqrt", "floor", "round"], (1, "f")),
    "muladd": (3, "f"),
}
COMPARISONS = frozenset(["less", "less_equal", "equal"])
KINDS = {name: np.dtype(name).kind for name in "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()}  # noqa: SIM905
KINDS |= {"float32": "f", "float64": "f"}
#: The language's name for each of NumPy's types that it has.
NAMES = {np.dtype(name): name for name in KINDS}


@lru_cache(1024)
def number_of(bits: int, dtype: str) -> Any:
    return np.array(bits, f"u{np.dtype(dtype).itemsize}").view(dtype).item()


def bits_of(number: Any, dtype: str) -> int:
    if KINDS[dtype] in "iu":
        return int(number) % (1 << 8 * np.dtype(dtype).itemsize)
    with np.errstate(all="ignore"):
        array = np.array(number, dtype) if KINDS[dtype] == "f" else np.array(number).astype(dtype)
    return int(array.view(f"u{array.itemsize}"))


class Terms:
    """A term that is asked for twice is made once."""

    def __init__(self) -> None:
        self.items: list[Term] = []
        self._made: dict[Term, Expression] = {}

    def add(self, op: str, dtype: str, *operands: Expression, detail: Any = None) -> Expression:
        term = Term(op, dtype, tuple([x.index for x in operands]), detail)
        if (found := self._made.get(term)) is None:
            found = self._made[term] = Expression(self, len(self.items), dtype)
            self.items.append(term)
        return found

    def constant(self, number: Any, dtype: str) -> Expression:
        return self.add("constant", dtype, detail=bits_of(number, dtype))


class Expression:
    """A term of a `Terms`. A Python number beside it takes its type. `==` is identity, and `equal` compares."""

    __slots__ = ("dtype", "index", "terms")

    def __init__(self, terms: Terms, index: int, dtype: str) -> None:
        self.terms, self.index, self.dtype = terms, index, dtype

    @property
    def kind(self) -> str:
        return KINDS[self.dtype]

    @property
    def number(self) -> Any:
        """Its value if it is a constant, or else None."""
        term = self.terms.items[self.index]
        return number_of(term.detail, self.dtype) if term.op == "constant" else None

    def like(self, other: Operand) -> Expression:
        found = other if isinstance(other, Expression) else self.terms.constant(other, self.dtype)
        if found.dtype != self.dtype:
            raise TypeError(f"an op mixes {self.dtype} and {found.dtype}")
        return found

    def apply(self, op: str, *others: Operand) -> Expression:
        """An instruction or a function, with this as its first operand."""
        if op in INSTRUCTIONS and (INSTRUCTIONS[op][0] != 1 + len(others) or self.kind not in INSTRUCTIONS[op][1]):
            raise TypeError(f"{op} does not take {1 + len(others)} operands of {self.dtype}")
        return self.terms.add(op, "bool" if op in COMPARISONS else self.dtype, self, *map(self.like, others))

    def _reflected(self, op: str, other: Operand) -> Expression:
        return self.like(other).apply(op, self)

    def cast(self, dtype: str) -> Expression:
        """A float outside an integer type's range gives any number."""
        if dtype == self.dtype:
            return self
        return ~self.equal(0) if dtype == "bool" else self.terms.add("cast", dtype, self)

    def bitcast(self, dtype: str) -> Expression:
        return self.terms.add("bitcast", dtype, self)

    def call(self, name: str, *others: Operand) -> Expression:
        """A function of the C library, one number at a time."""
        return self.terms.add("call", self.dtype, self, *map(self.like, others), detail=name)

    def call_if(self, name: str, rare: Expression, usual: Expression) -> Expression:
        """`where(rare, self.call(name), usual)`, with no call where `rare` is false throughout a vector."""
        return self.terms.add("call_if", self.dtype, self, rare, usual, detail=name)

    def __neg__(self) -> Expression:
        return self.apply("neg") if self.kind == "f" else self._reflected("sub", 0)

    def __abs__(self) -> Expression:
        return self.apply("abs") if self.kind == "f" else where(self < 0, -self, self)

    def __invert__(self) -> Expression:
        return self.apply("xor", -1)

    equal, muladd = partialmethod(apply, "equal"), partialmethod(apply, "muladd")
    __add__, __radd__ = partialmethod(apply, "add"), partialmethod(_reflected, "add")
    __sub__, __rsub__ = partialmethod(apply, "sub"), partialmethod(_reflected, "sub")
    __mul__, __rmul__ = partialmethod(apply, "mul"), partialmethod(_reflected, "mul")
    __truediv__, __rtruediv__ = partialmethod(apply, "div"), partialmethod(_reflected, "div")
    __lt__, __gt__ = partialmethod(apply, "less"), partialmethod(_reflected, "less")
    __le__, __ge__ = partialmethod(apply, "less_equal"), partialmethod(_reflected, "less_equal")
    __and__, __or__, __xor__ = partialmethod(apply, "and"), partialmethod(apply, "or"), partialmethod(apply, "xor")
    __lshift__, __rshift__ = partialmethod(apply, "shl"), partialmethod(apply, "shr")


Operand: TypeAlias = Expression | float


def where(condition: Expression, if_true: Operand, if_false: Operand) -> Expression:
    typed = if_true if isinstance(if_true, Expression) else if_false
    assert isinstance(typed, Expression) and condition.dtype == "bool"
    return typed.terms.add("where", typed.dtype, condition, typed.like(if_true), typed.like(if_false))
