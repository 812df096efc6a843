"""Sizes that may change between calls, usable as ordinary integers.

A `Symbolic` is a polynomial over the sizes and small integer operands of a cluster's inputs. It also carries the
value that it has in the call being compiled. Arithmetic builds expressions. A comparison, or `int()`, answers from
that value and records the answer as a condition; the kernel uses a compilation only for calls that meet them all.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..basics.errors import Unsupported

Terms: TypeAlias = dict[tuple[int, ...], int]  # Sorted atom numbers -> coefficient.

RELATIONS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}
FUNCTIONS: dict[str, Callable[[int, int], int]] = {"floordiv": operator.floordiv, "min": min, "max": max}


@dataclass(frozen=True, eq=False)
class Atom:
    """A factor of a polynomial.

    `size` (input, axis) and `element` (input, flat index) come from the call; `data` is a size known only after
    a run; `floordiv`, `min` and `max` take two sizes.
    """

    kind: str
    args: tuple[Any, Any]
    hint: int | None
    minimum: int | None


class Scope:
    """The atoms of one translation, and the conditions that it has come to rely on."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.conditions: dict[tuple[str, Symbolic], str] = {}  # (relation to 0, expression) -> node that asked.
        self.preferences: set[tuple[str, Symbolic]] = set()  # Conditions that only `is_short` has asked for.
        self.node = ""
        #: While `guessing`, a question about `data` atoms is answered from these values, by the atom's number. The
        #: answer joins `checks`: expressions that the model itself tests for being at least 0.
        self.guesses: dict[int, int] = {}
        self.guessing = False
        self.checks: list[Symbolic] = []
        self._numbers: dict[tuple[str, Any, Any], int] = {}

    def atom(self, kind: str, first: Any, second: Any, hint: int | None, minimum: int | None = None) -> Symbolic:
        number = self._numbers.setdefault((kind, first, second), len(self.atoms))
        if number == len(self.atoms):
            self.atoms.append(Atom(kind, (first, second), hint, minimum))
        return Symbolic(self, {(number,): 1})

    def decide(self, relation: str, size: Dim, needed: bool = True) -> bool:
        """Whether `size relation 0` holds in this call. The answer becomes a condition unless it always holds."""
        if isinstance(size, int):
            return bool(RELATIONS[relation](size, 0))
        low, negated_high = _minimum(size), _minimum(-size)
        if low is not None and (low > 0 or (low == 0 and relation == ">=")):
            return relation != "=="
        if negated_high is not None and negated_high > 0:
            return relation == "!="
        if size.hint is None:
            return self._assume(relation, size)
        holds = bool(RELATIONS[relation](size.hint, 0))
        if not holds:
            relation, size = {"==": ("!=", size), "!=": ("==", size), ">=": (">=", -size - 1)}[relation]
        assert isinstance(size, Symbolic)
        if needed:
            self.preferences.discard((relation, size))
        elif (relation, size) not in self.conditions:
            self.preferences.add((relation, size))
        self.conditions.setdefault((relation, size), self.node)
        return holds

    def can_decide(self, size: Symbolic) -> bool:
        return size.hint is not None or (self.guessing and self.guess(size) is not None)

    def is_guessed(self, size: Dim) -> bool:
        return isinstance(size, Symbolic) and size.hint is None and self.guess(size) is not None

    def guess(self, size: Dim) -> int | None:
        """Today's value, with `guesses` for what depends on the data."""
        if not isinstance(size, Symbolic) or size.hint is not None:
            return size.hint if isinstance(size, Symbolic) else size
        terms: list[list[Any]] = [[factor, *map(self._guess_atom, atoms)] for atoms, factor in size.terms.items()]
        return None if any(None in term for term in terms) else sum(map(math.prod, terms))

    def check(self, size: Dim) -> None:
        """Have the model send a call to TensorFlow if a size that depends on the data is negative."""
        if isinstance(size, Symbolic) and not never_negative(size):
            self.checks.append(size)

    def _guess_atom(self, number: int) -> int | None:
        atom = self.atoms[number]
        if atom.hint is not None or atom.kind not in FUNCTIONS:
            return self.guesses.get(number, atom.hint)
        left, right = map(self.guess, atom.args)
        return None if left is None or right is None else FUNCTIONS[atom.kind](left, right)

    def _assume(self, relation: str, size: Symbolic) -> bool:
        guess = self.guess(size) if self.guessing else None
        if guess is None:
            raise Unsupported("needs a size that depends on the data")
        if guess < 0:
            self.check(-size - 1)
        elif relation == ">=":
            self.check(size)
        else:
            for bound in [size - 1] if guess else [size, -size]:
                self.check(bound)
        return bool(RELATIONS[relation](guess, 0))


class Symbolic:
    """An integer expression. See the module's docstring."""

    __slots__ = ("_hash", "hint", "scope", "terms")

    def __init__(self, scope: Scope, terms: Terms) -> None:
        self.scope, self.terms = scope, terms
        self._hash: int | None = None
        hints: list[list[Any]] = [[factor, *(scope.atoms[n].hint for n in atoms)] for atoms, factor in terms.items()]
        self.hint: int | None = None if any(None in term for term in hints) else sum(map(math.prod, hints))

    def _make(self, terms: Iterable[tuple[tuple[int, ...], int]]) -> Dim:
        total: Terms = {}
        for atoms, factor in terms:
            total[atoms] = total.get(atoms, 0) + factor
        total = {atoms: factor for atoms, factor in total.items() if factor}
        return Symbolic(self.scope, total) if any(total) else total.get((), 0)

    def __add__(self, other: Dim) -> Dim:
        if not _is_size(other):
            return NotImplemented
        return self._make([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        if not _is_size(other):
            return NotImplemented
        return self._make(
            (tuple(sorted(left + right)), f * g) for left, f in self.terms.items() for right, g in _terms(other).items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        if other == 0:
            raise ZeroDivisionError("a size is divided by zero")
        if same(self, other):
            return 1
        whole, rest = [], []
        if len(_terms(other)) == 1:
            ((divisor_atoms, divisor),) = _terms(other).items()
            for atoms, factor in self.terms.items():
                left = _without(atoms, divisor_atoms)
                if left is not None and factor % divisor == 0:
                    whole.append((left, factor // divisor))
                else:
                    rest.append((atoms, factor))
        remainder = self._make(rest) if whole else self
        return self._make(whole) + (0 if same(remainder, 0) else _apply("floordiv", remainder, other))

    def __rfloordiv__(self, other: Dim) -> Dim:
        if self == 0:
            raise ZeroDivisionError("a size is divided by zero")
        return 0 if other == 0 else _apply("floordiv", other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __abs__(self) -> Dim:
        return maximum(self, -self)

    def __eq__(self, other: Any) -> bool:
        if not _is_size(other):
            return False
        difference = self - other
        # Translators compare a size with 0, 1 or -1 to find a special case, and with any other to find an error.
        if _is_guessed(difference) and (isinstance(other, Symbolic) or other > 1):
            self.scope.check(difference)
            self.scope.check(-difference)
            return True
        return self.scope.decide("==", difference)

    def __ne__(self, other: Any) -> bool:
        return not self == other

    def __ge__(self, other: Dim) -> bool:
        return self.scope.decide(">=", self - other)

    def __gt__(self, other: Dim) -> bool:
        return self >= other + 1

    def __le__(self, other: Dim) -> bool:
        return not self > other

    def __lt__(self, other: Dim) -> bool:
        return not self >= other

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """Today's value, to which the compilation is then tied."""
        if self.hint is None:
            raise Unsupported("needs a size that depends on the data")
        self.scope.decide("==", self - self.hint)
        return self.hint

    def __hash__(self) -> int:
        # A dict compares keys of equal hash with `==`, which here records a condition, so two expressions must not
        # share a hash. Those of integers collide too easily (-1 and -2; 4 and 2**63), so this hashes the text.
        if self._hash is None:
            self._hash = hash(self.label)
        return self._hash

    def __repr__(self) -> str:
        return "?" if self.hint is None else str(self.hint)

    @property
    def label(self) -> str:
        """A name that two sizes share only if they are the same expression."""
        terms = sorted(self.terms.items())
        return "+".join("*".join([str(f)] * (f != 1 or not atoms) + [f"s{n}" for n in atoms]) for atoms, f in terms)


Dim: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Dim, ...]


def same(left: Dim, right: Dim) -> bool:
    """Whether two sizes are equal in every call. Unlike `==` it records no condition: use it for short cuts."""
    return left == right if type(left) is type(right) is int else _terms(left) == _terms(right)


def same_shape(left: Iterable[Dim], right: Iterable[Dim]) -> bool:
    left, right = tuple(left), tuple(right)
    return len(left) == len(right) and all(map(same, left, right))


def minimum(left: Dim, right: Dim) -> Dim:
    """`min`, without a condition on which is smaller."""
    if never_negative(right - left):
        return left
    if _is_guessed(left - right):
        return left if left <= right else right
    return right if never_negative(left - right) else _apply("min", left, right)


def maximum(left: Dim, right: Dim) -> Dim:
    """`max`, without a condition on which is larger."""
    if never_negative(left - right):
        return left
    if _is_guessed(left - right):
        return left if left >= right else right
    return right if never_negative(right - left) else _apply("max", left, right)


def is_short(size: Dim, limit: int) -> bool:
    """`size <= limit`, to choose between forms that differ in rounding or speed alone. An export may keep either."""
    return size.scope.decide(">=", limit - size, needed=False) if isinstance(size, Symbolic) else size <= limit


def ceil_div(size: Dim, divisor: Dim) -> Dim:
    return (size + divisor - 1) // divisor


def product(sizes: Iterable[Dim]) -> Dim:
    return math.prod(sizes)


def hint(size: Dim) -> int:
    """Today's value with no condition, for estimates that cannot change a result."""
    return (size.hint or 1) if isinstance(size, Symbolic) else size


def _is_size(value: object) -> bool:
    return hasattr(value, "__index__") and getattr(value, "ndim", 0) == 0


def _terms(size: Dim) -> Terms:
    return size.terms if isinstance(size, Symbolic) else {(): int(size)}


def _without(atoms: tuple[int, ...], removed: tuple[int, ...]) -> tuple[int, ...] | None:
    left = list(atoms)
    for number in removed:
        if number not in left:
            return None
        left.remove(number)
    return tuple(left)


def _minimum(size: Dim) -> int | None:
    """A lower bound, where one is plain to see."""
    if not isinstance(size, Symbolic):
        return int(size)
    total = 0
    for atoms, factor in size.terms.items():
        lows: list[Any] = [size.scope.atoms[n].minimum for n in atoms]
        if atoms and (factor < 0 or None in lows):
            return None
        total += factor * math.prod(lows)
    return total


def never_negative(size: Dim) -> bool:
    """Whether that is plain to see, with no condition."""
    low = _minimum(size)
    return low is not None and low >= 0


def _is_guessed(size: Dim) -> bool:
    return isinstance(size, Symbolic) and size.hint is None and size.scope.can_decide(size)


def _apply(kind: str, left: Dim, right: Dim) -> Dim:
    if kind == "floordiv" and _is_guessed(right):
        if right < 1:
            raise Unsupported("divides by a negative size that depends on the data")
        right = _apply("max", right, 1)  # The model runs on after a check has failed, and must not trap.
    sizes = [size if isinstance(size, Symbolic) else int(size) for size in (left, right)]
    hints: list[Any] = [size.hint if isinstance(size, Symbolic) else size for size in sizes]
    value = None if None in hints else FUNCTIONS[kind](*hints)
    scope = next((size.scope for size in sizes if isinstance(size, Symbolic)), None)
    if scope is None:
        assert value is not None
        return value
    lows = [low for low in map(_minimum, sizes) if low is not None and low >= 0]
    if kind == "max":
        low = max(lows, default=None)
    elif len(lows) < 2:
        low = None
    else:
        low = min(lows) if kind == "min" else lows[0] // lows[1] if isinstance(sizes[1], int) else 0
    return scope.atom(kind, sizes[0], sizes[1], value, low)
