"""Values of a function's variables, among which an export looks for calls that it does not cover yet."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..translators.sizes.evaluator import Evaluator
from ..translators.sizes.symbolic import RELATIONS, Atom, Scope, Symbolic
from .size_variables import Condition, Variable

#: The value of a variable that nothing has chosen. It suits the strides and windows of image models.
USUAL = 96
#: Every number up to this is tried.
SMALL = 8

_ROUND = [*range(-5, SMALL + 1), USUAL + 1, USUAL * 2, *(2**power + step for power in range(4, 18) for step in (0, 1))]
_RANDOM_ROWS, _MOST_ROWS = 1500, 6000  # Added at a time.

_STEPS: dict[str, Callable[[Any, Any], Any]] = {
    "const": lambda value, _: float(value),
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": lambda left, right: left // np.where(right == 0, 1, right),
    "min": np.minimum,
    "max": np.maximum,
}


class Samples:
    """A table with a row for each call and a column for each variable. `arguments` is the function's count of them."""

    def __init__(self, arguments: int) -> None:
        self._arguments, self._random = arguments, np.random.default_rng(0)
        self._columns: dict[Variable, int] = {}
        self._table = np.zeros((1, 0))  # Floats, since products of large sizes would wrap.

    def __len__(self) -> int:
        return len(self._table)

    def value(self, row: int, variable: Variable) -> int:
        return int(self._table[row, self._columns[variable]]) if variable in self._columns else USUAL

    def add(self, values: Mapping[Variable, int]) -> None:
        columns = self._places(values)
        row = np.full((1, len(self._columns)), float(USUAL))
        row[0, columns] = list(values.values())
        self._append(row)

    def vary(self, row: int, sizes: Sequence[Symbolic]) -> None:
        """Add rows like this one, with the variables of `sizes` at values where those may change their sign."""
        variables, numbers = parts(sizes)
        columns = np.array(self._places(variables), int)
        if not len(columns):
            return
        base, values = self._table[row], _telling_values(numbers)
        arguments = columns[[self.is_argument_size(each) for each in variables]]
        equal = [columns[base[columns] == value] for value in np.unique(base[columns])]
        blocks = []
        for group in [arguments, np.setdiff1d(columns, arguments), *equal, *columns[::-1, None]]:
            blocks.append(np.tile(base, (len(values), 1)))
            if len(group):
                blocks[-1][:, group] = values[np.argsort(abs(values - base[group[0]] - 0.25)), None]
        mixed, small = np.tile(base, (_RANDOM_ROWS, 1)), values[values <= SMALL]
        for choices in (values, values, small, small):
            rows = np.arange(self._random.integers(_RANDOM_ROWS // 2, _RANDOM_ROWS))
            mixed[rows, self._random.choice(columns, len(rows))] = self._random.choice(choices, len(rows))
        self._append(np.concatenate([np.concatenate(blocks)[:_MOST_ROWS], mixed]))

    def evaluator(self, scope: Scope, rows: np.ndarray) -> Callable[[Symbolic], np.ndarray]:
        def step(kind: str, first: Any, second: Any) -> Any:
            if kind in _STEPS:
                return _STEPS[kind](first, second)
            column = self._columns.get(Variable(kind, first, second))
            return np.full(len(rows), float(USUAL)) if column is None else self._table[rows, column]

        return Evaluator(scope, step)

    def first_failures(self, conditions: Sequence[Condition], rows: np.ndarray) -> np.ndarray:
        """For each row, the position of the first condition that it breaks, or else their count."""
        found = np.full(len(rows), len(conditions))
        if conditions and len(rows):
            evaluate = self.evaluator(conditions[0][1].scope, rows)
            for position, (relation, size) in reversed(list(enumerate(conditions))):
                found[~RELATIONS[relation](evaluate(size), 0)] = position
        return found

    def most_general(self, rows: np.ndarray) -> int:
        """The first of the rows with the fewest values that are 0, negative or 1, for which translators cut short."""
        table = self._table[rows]
        return int(rows[np.argmin(100 * (table <= 0).sum(1) + (table == 1).sum(1))])

    def with_a_one(self, variables: Iterable[Variable], rows: np.ndarray) -> np.ndarray:
        """Whether each row has 1 for any of these."""
        places = self._places(variables)
        return np.asarray((self._table[rows][:, places] == 1).any(1))

    def is_argument_size(self, variable: Variable) -> bool:
        return variable.kind == "size" and variable.source < self._arguments

    def _places(self, variables: Iterable[Variable]) -> list[int]:
        places = [self._columns.setdefault(variable, len(self._columns)) for variable in variables]
        if added := len(self._columns) - self._table.shape[1]:
            self._table = np.pad(self._table, [(0, 0), (0, added)], constant_values=USUAL)
        return places

    def _append(self, rows: np.ndarray) -> None:
        least = [1 if self.is_argument_size(each) else 0 if each.kind == "size" else -np.inf for each in self._columns]
        rows = rows[(rows >= least).all(1)]
        if rows.size:
            first = np.unique(rows, axis=0, return_index=True)[1]
            self._table = np.concatenate([self._table, rows[np.sort(first)]])


def parts(sizes: Iterable[Symbolic]) -> tuple[list[Variable], set[int]]:
    """The variables in these expressions, and the numbers: their constants, also divided by each factor."""
    variables, numbers, seen, pending = set(), set[int](), set[Atom](), list(sizes)
    while pending:
        size = pending.pop()
        numbers.update(abs(size.terms.get((), 0) // factor) for factor in (1, *size.terms.values()))
        for atom in {size.scope.atoms[number] for term in size.terms for number in term} - seen:
            seen.add(atom)
            if atom.kind in ("size", "element"):
                variables.add(Variable(atom.kind, *atom.args))
            else:
                pending += [arg for arg in atom.args if isinstance(arg, Symbolic)]
                numbers.update(abs(arg) for arg in atom.args if isinstance(arg, int))
    return sorted(variables), numbers


def _telling_values(numbers: set[int]) -> np.ndarray:
    values = set(_ROUND)
    for number in sorted(each for each in numbers if each < 2**26):
        divisors = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0][:32]
        values.update([number - 1, number + 1, *divisors, *(number // each for each in divisors)])
    return np.array(sorted(values), float)
