"""Swaps the expansions of GELU, SiLU, tanh and the hard gates for ORT's kernels."""

import math
from typing import NamedTuple

from ..basics.dtypes import FLOAT32
from ..ir import polynomials
from ..ir.builder import Builder
from ..ir.polynomials import Polynomial, term
from ..ir.values import Node, Value
from ..sizes.symbolic import same_shape
from .graph import Graph
from .layer_inputs import layer_inputs
from .matching import made_by, near, operands, scalar, with_scalar

_SLOPE = 2 * math.sqrt(2 / math.pi)
#: GELU is x times a gate of this polynomial in x.
_GELUS = {
    "normal": ("none", {term("x"): math.sqrt(0.5)}),
    "logistic": ("tanh", {term("x"): _SLOPE, term("x", "x", "x"): _SLOPE * 0.044715}),
}
_MOST_FACTORS = 6
_DEEPEST = 6  # Steps within a polynomial.
_LARGEST_NUMBER = 1e6


class _Gate(NamedTuple):
    """`height * f(slope * argument)`, where f rises from 0 to 1: (1 + erf) / 2, a sigmoid or a ramp."""

    kind: str
    argument: Value
    slope: float
    height: float
    has_tail: bool = False  # TensorFlow computes its small values accurately.


def fuse_activations(graph: Graph) -> None:
    """Holds for float32. The kernels treat NaN and infinity as the formulas do, but have an absolute error.

    - A GELU written with `1 + erf` or `1 + tanh` has that error in TensorFlow too, and is always swapped.
    - SiLU and the other GELUs have not. They are swapped only to be known by later stages: `restore_tails` takes back
      each one that no kernel of our own has taken. A lone sigmoid is never swapped.
    - Tanh may pass 1 by a rounding, and a hard gate rounds as if its input had moved by one. Those two are swapped
      where only further layers read them.
    """
    if not graph.has("Exp", "Erf", "Tanh", "Clip"):
        return
    b, convolves = graph.b, graph.has("Conv")
    inner = layer_inputs(graph)

    def product(node: Node) -> Value | None:
        y = node.outputs[0]
        op, x = _label(y)
        if y.dtype != FLOAT32:
            return None
        if op in ("GeluExact", "GeluApproximate"):  # oneDNN's kernels, which add 1 to erf or tanh.
            return b.Gelu(x, approximate="none" if op == "GeluExact" else "tanh")
        if op == "_MklSwish":
            return _silu(b, x) if convolves else None
        return _gated_product(graph, node, y in inner, convolves)

    def bare_tanh(node: Node) -> Value | None:
        op, x = _label(y := node.outputs[0])
        return b.Tanh(x) if op == "Tanh" and y.dtype == FLOAT32 and y in inner else None

    graph.rewrite(product)  # First, since products are recognised by the gates in them.
    inner = layer_inputs(graph)
    graph.rewrite(bare_tanh)


def _label(y: Value) -> tuple[str, Value]:
    """The TensorFlow function of one tensor that `y` is, and that tensor."""
    if y.source is not None and len(y.source.args) == 1 and isinstance(y.source.args[0], Value):
        return y.source.op, y.source.args[0]
    return "", y


def _silu(b: Builder, x: Value) -> Value:
    """The form in which the kernel of a convolution can take it in."""
    return x * b.Sigmoid(x)


def _gated_product(graph: Graph, node: Node, inner: bool, convolves: bool) -> Value | None:
    """A gate times numbers and at most one tensor. More tensors stay in their order, in which they may not overflow."""
    b, y = graph.b, node.outputs[0]
    reader = graph.only_reader(y)
    if not _multiplies(node) or (reader and _multiplies(reader) and any(map(_is_number, operands(reader)))):
        return None
    factors, number = _factors(graph, y)
    for index, factor in enumerate(factors if len(factors) <= 2 else ()):
        gate = _gate(factor) if graph.only_reader(factor) else None
        x = factors[1 - index] if len(factors) == 2 else None
        if gate is None:
            continue
        if gate.kind == "ramp" and inner:
            ramp = b.HardSigmoid(gate.argument, alpha=1 / 6, beta=0.5)
            result = ramp if x is None else x * ramp
        elif x is not None and (gelu := _gelu(b, gate, x)) is not None:
            graph.with_tails.update([node.origin] * gate.has_tail)
            result = gelu
        elif x is not None and convolves and gate == ("logistic", x, 1, 1, True):
            result = _silu(b, x)
        else:
            continue
        number *= gate.height
        result = result if near(number, 1) else result * number
        return result if same_shape(result.shape, y.shape) else None
    return None


def _is_number(value: Value) -> bool:
    """A constant that may change its place in a product."""
    return 1 / _LARGEST_NUMBER < abs(scalar(value) or 0) < _LARGEST_NUMBER


def _multiplies(node: Node) -> bool:
    return node.op == "Mul" or (node.op == "Div" and _is_number(operands(node)[1]))


def _factors(graph: Graph, y: Value) -> tuple[list[Value], float]:
    """A product's tensors, and the product of its numbers."""
    factors, number, pending = [], 1.0, [y]
    for value in pending:
        node = value.producer
        opens = len(pending) < 2 * _MOST_FACTORS and (value is y or graph.only_reader(value) is not None)
        if _is_number(value):
            number *= scalar(value) or 1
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
        return _Gate("logistic", x, 1, 1, has_tail=True)
    if op == "Erfc":
        return _Gate("normal", x, -1, 2, has_tail=True)
    if (clip := made_by(y, "Clip")) and [scalar(bound) for bound in clip[1:]] == [0, 6]:
        shifted = with_scalar(clip[0], "Add")
        return _Gate("ramp", shifted[0], 1, 6) if shifted and shifted[1] == 3 else None
    if raised := with_scalar(y, "Add"):  # h/2 + h/2 * f(x)
        wave, half = with_scalar(raised[0], "Mul") or (raised[0], 1)
        op, x = _label(wave)
        if op in ("Erf", "Tanh") and half == raised[1]:
            return _Gate("normal", x, 1, 2 * half) if op == "Erf" else _Gate("logistic", x, 2, 2 * half)
    return None


def _gelu(b: Builder, gate: _Gate, x: Value) -> Value | None:
    """The product of `x` and a gate of height 1, if that is a GELU."""

    def leaf(value: Value) -> Polynomial | None:
        if value is x:
            return polynomials.variable("x")
        return None if (number := scalar(value)) is None else polynomials.constant(number)

    if gate.kind not in _GELUS or (gate.has_tail and gate.kind != "normal"):
        return None
    approximate, wanted = _GELUS[gate.kind]
    found = polynomials.numbers(polynomials.expand(gate.argument, leaf, _DEEPEST) or {})
    fits = found.keys() == wanted.keys() and all(near(found[key] * gate.slope, wanted[key]) for key in wanted)
    return b.Gelu(x, approximate=approximate) if fits else None
