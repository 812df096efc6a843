"""Elementwise arithmetic as a polynomial, so that a formula is recognised however its steps are ordered.

Like terms are never added up. They may cancel, and floating point then gives something else than algebra does:
`(x + 1e9) - 1e9` is not `x`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from .values import Node, Value

#: A product of variables, each with a power other than 0.
Term: TypeAlias = frozenset[tuple[Hashable, int]]
#: The float64 coefficient of each term: a number, or an array that broadcasts.
Polynomial: TypeAlias = dict[Term, np.ndarray]

ARITHMETIC = frozenset(["Add", "Div", "Mul", "Neg", "Pow", "Reciprocal", "Sub", "Sum"])
ONE: Term = frozenset()

_MOST_TERMS = 8
#: With a larger coefficient, a step could overflow that does not in another order.
_LARGEST = 1e15
_MOST_CANCELLATION = 256


def term(*variables: Hashable, over: Hashable = None) -> Term:
    """The product of `variables`, which may repeat, divided by `over`."""
    return _multiplied([*((each, 1) for each in variables), *([] if over is None else [(over, -1)])])


def variable(name: Hashable) -> Polynomial:
    return {term(name): np.ones(())}


def constant(elements: np.ndarray | float) -> Polynomial:
    """Elements that are all alike become one number."""
    array = np.asarray(elements, np.float64)
    return {ONE: np.array(array.flat[0]) if array.size and (array == array.flat[0]).all() else array}


def numbers(polynomial: Polynomial) -> dict[Term, float]:
    """The coefficients, or none if any is an array."""
    plain = all(factor.ndim == 0 for factor in polynomial.values())
    return {key: float(factor) for key, factor in polynomial.items()} if plain else {}


def cancels(part: np.ndarray, total: np.ndarray) -> bool:
    """Whether `part` of a sum of constants is so much larger than the `total` that its rounding would show."""
    with np.errstate(all="ignore"):
        sizes = np.abs(total)
        if (np.abs(part) <= _MOST_CANCELLATION * sizes).all():  # As usual, and a median is slow.
            return False
        return not (np.abs(part) <= _MOST_CANCELLATION * (sizes + np.median(sizes))).all()


def expand(value: Value, leaf: Callable[[Value], Polynomial | None], depth: int) -> Polynomial | None:
    """`value` in terms of the values that `leaf` knows, if it is at most `depth` steps of arithmetic from them."""
    found = leaf(value)
    if found is not None or not depth or value.producer is None:
        return found
    return evaluate(value.producer, lambda operand: expand(operand, leaf, depth - 1))


def evaluate(node: Node, operand: Callable[[Value], Polynomial | None]) -> Polynomial | None:
    """The result of `node`, given each operand's polynomial. None if it has none that floating point bears out."""
    if node.op not in ARITHMETIC:
        return None
    parts = []
    for value in node.inputs:
        if value is None or (part := operand(value)) is None:
            return None
        parts.append(part)
    with np.errstate(all="ignore"):
        result = _apply(node.op, parts)
    fits = result and len(result) <= _MOST_TERMS and all((np.abs(each) < _LARGEST).all() for each in result.values())
    return result if fits else None


def _apply(op: str, parts: Sequence[Polynomial]) -> Polynomial | None:
    first, last = parts[0], parts[-1]
    if op in ("Add", "Sum"):
        return _collected(item for part in parts for item in part.items())
    if op in ("Neg", "Sub"):
        negated = {key: -factor for key, factor in last.items()}
        return negated if op == "Neg" else _apply("Add", [first, negated])
    if op in ("Reciprocal", "Div"):
        if len(last) != 1:
            return None
        inverse = {frozenset((name, -power) for name, power in key): 1 / factor for key, factor in last.items()}
        return inverse if op == "Reciprocal" else _apply("Mul", [first, inverse])
    if op == "Pow":
        power = numbers(last).get(ONE) if len(first) == len(last) == 1 else None
        if power not in (2, 3):
            return None
        return {_multiplied([*key] * int(power)): factor**power for key, factor in first.items()}
    pairs = [(left, right) for left in first for right in last]
    if any(name == other and i * j < 0 for left, right in pairs for name, i in left for other, j in right):
        return None  # x / x is not 1 at 0 or infinity.
    return _collected((_multiplied([*left, *right]), first[left] * last[right]) for left, right in pairs)


def _multiplied(factors: Iterable[tuple[Hashable, int]]) -> Term:
    powers: dict[Hashable, int] = {}
    for name, power in factors:
        powers[name] = powers.get(name, 0) + power
    return frozenset(powers.items())


def _collected(items: Iterable[tuple[Term, np.ndarray]]) -> Polynomial | None:
    """None if two terms are alike. A constant of 0, such as an unused offset, is no term."""
    total: Polynomial = {}
    for key, factor in items:
        if key == ONE and not factor.any():
            continue
        if key in total:
            return None
        total[key] = factor
    return total
