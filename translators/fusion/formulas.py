"""ONNX's elementwise ops, spelled in the steps that a chain has."""

import math
from functools import reduce
from typing import Any

from ..ir.values import Node
from ..rewrites.matching import operands, scalar
from .program import Code, Steps, Term

REDUCTIONS = {"ReduceSum": Code.TOTAL, "ReduceMax": Code.GREATEST, "ReduceMin": Code.LEAST}

_STEPS = {
    "Abs": Code.ABS,
    "Add": Code.ADD,
    "And": Code.MUL,
    "Div": Code.DIV,
    "Equal": Code.EQUAL,
    "Exp": Code.EXP,
    "Less": Code.LESS,
    "LessOrEqual": Code.LESS_OR_EQUAL,
    "Log": Code.LOG,
    "Mul": Code.MUL,
    "Neg": Code.NEG,
    "Or": Code.AT_LEAST,
    "Round": Code.ROUND,
    "Sqrt": Code.SQRT,
    "Sub": Code.SUB,
    "Tanh": Code.TANH,
    "Where": Code.WHERE,
}
_EXPONENTS = (-2, -1, 1, 2, 3, 4)


def has_formula(node: Node) -> bool:
    if node.op == "Pow":
        return scalar(operands(node)[1]) in _EXPONENTS
    return (node.op in _STEPS or node.op in _FORMULAS) and None not in node.inputs


def spell(p: Steps, node: Node, terms: list[Term]) -> Term:
    if node.op in _STEPS:
        return p.step(_STEPS[node.op], *terms)
    if node.op == "Cast":  # Loading has converted the numbers already.
        return _not(p, p.step(Code.EQUAL, terms[0], 0)) if node.outputs[0].dtype.kind == "b" else terms[0]
    return _FORMULAS[node.op](p, *terms, **node.attrs)


def _not(p: Steps, x: Term) -> Term:
    return p.step(Code.SUB, 1, x)


def _bound(p: Steps, general: Code, by_number: Code, x: Term, y: Term | float) -> Term:
    """The step that looks for no NaN in its second operand is the faster."""
    y = p.constant(y) if isinstance(y, (int, float)) else y
    if x.number is not None:
        x, y = y, x
    return p.step(general if y.number is None or math.isnan(y.number) else by_number, x, y)


def _max(p: Steps, x: Term, y: Term | float) -> Term:
    return _bound(p, Code.MAX, Code.AT_LEAST, x, y)


def _min(p: Steps, x: Term, y: Term | float) -> Term:
    return _bound(p, Code.MIN, Code.AT_MOST, x, y)


def _floor(p: Steps, x: Term) -> Term:
    nearest = p.step(Code.ROUND, x)
    return p.step(Code.SUB, nearest, p.step(Code.LESS, x, nearest))


def _power(p: Steps, x: Term, exponent: Term) -> Term:
    assert exponent.number is not None
    factor = x if exponent.number > 0 else p.step(Code.DIV, 1, x)
    return reduce(lambda left, right: p.step(Code.MUL, left, right), [factor] * int(abs(exponent.number)))


def _sign(p: Steps, x: Term) -> Term:
    return p.step(Code.WHERE, p.step(Code.LESS, 0, x), 1, p.step(Code.WHERE, p.step(Code.LESS, x, 0), -1, x))


def _below_zero(p: Steps, x: Term, negative: Term) -> Term:
    return p.step(Code.WHERE, p.step(Code.LESS, x, 0), negative, x)


def _elu(p: Steps, x: Term, alpha: float = 1.0) -> Term:
    return _below_zero(p, x, p.step(Code.MUL, p.step(Code.SUB, p.step(Code.EXP, x), 1), alpha))


def _selu(p: Steps, x: Term, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Term:
    return p.step(Code.MUL, _elu(p, x, alpha), gamma)


def _softplus(p: Steps, x: Term) -> Term:
    small = p.step(Code.EXP, p.step(Code.NEG, p.step(Code.ABS, x)))
    rounded = p.step(Code.ADD, small, 1)
    lost = p.step(Code.DIV, p.step(Code.SUB, small, p.step(Code.SUB, rounded, 1)), rounded)
    return p.step(Code.ADD, _max(p, x, 0), p.step(Code.ADD, p.step(Code.LOG, rounded), lost))


def _hard_sigmoid(p: Steps, x: Term, alpha: float = 0.2, beta: float = 0.5) -> Term:
    return _min(p, _max(p, p.step(Code.ADD, p.step(Code.MUL, x, alpha), beta), 0), 1)


def _is_infinite(p: Steps, x: Term, detect_negative: int = 1, detect_positive: int = 1) -> Term:
    ends = [end for end, wanted in ((-math.inf, detect_negative), (math.inf, detect_positive)) if wanted]
    return reduce(lambda found, end: p.step(Code.ADD, found, p.step(Code.EQUAL, x, end)), ends, p.constant(0))


def _clip(p: Steps, x: Term, low: Term | float = -math.inf, high: Term | float = math.inf) -> Term:
    return p.step(Code.AT_MOST, p.step(Code.AT_LEAST, x, low), high)  # As in ORT, a NaN bound is ignored.


_FORMULAS: dict[str, Any] = {
    "Cast": None,
    "Ceil": lambda p, x: p.step(Code.NEG, _floor(p, p.step(Code.NEG, x))),
    "Clip": _clip,
    "Elu": _elu,
    "Floor": _floor,
    "Greater": lambda p, x, y: p.step(Code.LESS, y, x),
    "GreaterOrEqual": lambda p, x, y: p.step(Code.LESS_OR_EQUAL, y, x),
    "HardSigmoid": _hard_sigmoid,
    "IsInf": _is_infinite,
    "IsNaN": lambda p, x: _not(p, p.step(Code.EQUAL, x, x)),
    "LeakyRelu": lambda p, x, alpha=0.01: _below_zero(p, x, p.step(Code.MUL, x, alpha)),
    "Max": lambda p, *xs: reduce(lambda x, y: _max(p, x, y), xs),
    "Min": lambda p, *xs: reduce(lambda x, y: _min(p, x, y), xs),
    "Not": _not,
    "Pow": _power,
    "Reciprocal": lambda p, x: p.step(Code.DIV, 1, x),
    "Relu": lambda p, x: _max(p, x, 0),
    "Selu": _selu,
    "Sigmoid": lambda p, x: p.step(Code.DIV, 1, p.step(Code.ADD, p.step(Code.EXP, p.step(Code.NEG, x)), 1)),
    "Sign": _sign,
    "Softplus": _softplus,
    "Softsign": lambda p, x: p.step(Code.DIV, x, p.step(Code.ADD, p.step(Code.ABS, x), 1)),
    "Sum": lambda p, *xs: reduce(lambda x, y: p.step(Code.ADD, x, y), xs),
    "Xor": lambda p, x, y: _not(p, p.step(Code.EQUAL, x, y)),
}
