"""Swaps the accurate expansions of sigmoid, tanh, GELU and the hard gates for ORT's kernels.

Those have a fixed absolute error, which swamps the lower tail, so they are used only where it stays hidden.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from ..builder import Builder
from ..dtypes import FLOAT32
from ..ir import Node, Value
from ..symbolic import same_shape
from .exposure import hidden_values
from .graph import Graph
from .matching import made_by, near, operands, scalar, with_scalar

_SLOPE = 2 * math.sqrt(2 / math.pi)
#: GELU is x times a gate of this polynomial in x.
_GELUS = {"normal": ("none", [0, math.sqrt(0.5)]), "logistic": ("tanh", [0, _SLOPE, 0, _SLOPE * 0.044715])}
_MOST_FACTORS = 6
_DEEPEST = 6  # Steps within a polynomial.


class _Gate(NamedTuple):
    """`height * f(slope * argument)`, where f rises from 0 to 1: (1 + erf) / 2, a sigmoid or a ramp."""

    kind: str
    argument: Value
    slope: float
    height: float


def fuse_activations(graph: Graph) -> None:
    if not graph.has("Exp", "Erf", "Tanh", "Clip"):
        return
    b, hidden = graph.b, hidden_values(graph)

    def on_hidden(node: Node) -> bool:
        return node.outputs[0] in hidden and node.outputs[0].dtype == FLOAT32

    # Products first: they are recognised by the gates in them.
    graph.rewrite(lambda node: _gated_product(graph, node) if on_hidden(node) else None)
    hidden = hidden_values(graph)
    graph.rewrite(lambda node: _kernel(b, node.outputs[0]) if on_hidden(node) else None)


def _label(y: Value) -> tuple[str, Value]:
    """The TensorFlow function of one tensor that `y` is, and that tensor."""
    if y.source is not None and len(y.source.args) == 1 and isinstance(y.source.args[0], Value):
        return y.source.op, y.source.args[0]
    return "", y


def _kernel(b: Builder, y: Value) -> Value | None:
    op, x = _label(y)
    if op in ("Sigmoid", "Tanh"):
        return b.op(op, x, shape=x.shape)
    if op == "_MklSwish":
        return x * b.Sigmoid(x)  # ORT merges the two.
    if op in ("GeluExact", "GeluApproximate"):
        return b.Gelu(x, approximate="none" if op == "GeluExact" else "tanh")
    return None


def _gated_product(graph: Graph, node: Node) -> Value | None:
    b, y = graph.b, node.outputs[0]
    reader = graph.only_reader(y)
    if not _multiplies(node) or (reader is not None and _multiplies(reader)):
        return None
    factors, number = _factors(graph, y)
    for index, factor in enumerate(factors):
        gate = _gate(factor) if graph.only_reader(factor) else None
        others = factors[:index] + factors[index + 1 :]
        if gate is not None and (fused := _fuse(b, gate, others)):
            result, number = reduce(b.Mul, fused), number * gate.height
            result = result if near(number, 1) else result * number
            return result if same_shape(result.shape, y.shape) and 1e-6 < abs(number) < 1e6 else None
    return None


def _multiplies(node: Node) -> bool:
    return node.op == "Mul" or (node.op == "Div" and bool(scalar(operands(node)[1])))


def _factors(graph: Graph, y: Value) -> tuple[list[Value], float]:
    """A product's tensors, and the product of its numbers."""
    factors, number, pending = [], 1.0, [y]
    for value in pending:
        node = value.producer
        opens = len(pending) < 2 * _MOST_FACTORS and (value is y or graph.only_reader(value) is not None)
        if (constant := scalar(value)) is not None:
            number *= constant
        elif node is None or not opens or not _multiplies(node):
            factors.append(value)
        elif node.op == "Mul":
            pending += operands(node)
        else:
            pending.append(operands(node)[0])
            number /= scalar(operands(node)[1]) or 1
    return factors, number


def _gate(y: Value) -> _Gate | None:
    op, x = _label(y)
    if op == "Sigmoid":
        return _Gate("logistic", x, 1, 1)
    if op == "Erfc":
        return _Gate("normal", x, -1, 2)
    if (clip := made_by(y, "Clip")) and [scalar(bound) for bound in clip[1:]] == [0, 6]:
        shifted = with_scalar(clip[0], "Add")
        return _Gate("ramp", shifted[0], 1, 6) if shifted and shifted[1] == 3 else None
    if raised := with_scalar(y, "Add"):  # h/2 + h/2 * f(x)
        wave, half = with_scalar(raised[0], "Mul") or (raised[0], 1)
        op, x = _label(wave)
        if op in ("Erf", "Tanh") and half == raised[1]:
            return _Gate("normal", x, 1, 2 * half) if op == "Erf" else _Gate("logistic", x, 2, 2 * half)
    return None


def _fuse(b: Builder, gate: _Gate, others: list[Value]) -> list[Value]:
    """Factors whose product is that of `others` and a gate of height 1, or none if there is no kernel for it."""
    if gate.kind == "ramp":
        ramp = b.HardSigmoid(gate.argument, alpha=1 / 6, beta=0.5)
        return sorted([ramp, *others], key=lambda factor: factor is not gate.argument)
    approximate, wanted = _GELUS[gate.kind]
    for index, x in enumerate(others):
        found = _polynomial(gate.argument, x, _DEEPEST)
        if found is not None and len(found) == len(wanted) and all(map(near, found * gate.slope, wanted)):
            return [b.Gelu(x, approximate=approximate), *others[:index], *others[index + 1 :]]
    return []


def _polynomial(y: Value, x: Value, depth: int) -> np.ndarray | None:
    """The coefficients of `y` as a polynomial in `x`."""
    if y is x:
        return np.array([0.0, 1.0])
    if (number := scalar(y)) is not None:
        return np.array([number])
    node = y.producer
    if node is None or not depth or node.op not in ("Add", "Div", "Mul", "Neg", "Pow", "Sub"):
        return None
    parts = [part for value in operands(node) if (part := _polynomial(value, x, depth - 1)) is not None]
    if len(parts) < len(node.inputs):
        return None
    if node.op == "Neg":
        return -parts[0]
    left, right = parts
    if node.op == "Div":
        return left / right[0] if len(right) == 1 and right[0] else None
    if node.op == "Pow":
        return polynomial.polypow(left, int(right[0])) if len(right) == 1 and right[0] in (2, 3) else None
    return {"Add": polynomial.polyadd, "Sub": polynomial.polysub, "Mul": polynomial.polymul}[node.op](left, right)
