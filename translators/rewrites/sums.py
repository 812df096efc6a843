"""Moves the shift of a residual sum next to the convolution that can take it as its bias.

Grappler regroups `(conv * scale + shift) + shortcut`, so that the shift may follow the residual sum or the shortcut.
"""

import numpy as np

from ..basics.dtypes import FLOAT32
from ..ir.values import Node, Value
from ..sizes.symbolic import same_shape
from .affine import has_weights
from .graph import Graph
from .layer_inputs import layer_inputs
from .matching import along, made_by, operands

_MOST_STEPS = 8
#: Batch norm's shifts are far smaller. A mask's constant is far larger, and is meant to cancel or to swamp a term.
_LARGEST_SHIFT = 128


def regroup_sums(graph: Graph) -> None:
    """Holds for a convolution, one other image and small per-channel constants, unless rounding is magnified.

    The two images are never reordered, and the constants are finite, so NaN and infinity arise as before. The sum is
    rounded at the size of a constant, which is also what happens when oneDNN or ORT merge it into the convolution. So
    it may go into further layers and into results, but not straight into a logarithm, a divisor or a comparison.
    """
    if not graph.has("Conv", "ConvTranspose"):
        return
    inner = layer_inputs(graph, or_results=True)

    def rule(node: Node) -> Value | None:
        y = node.outputs[0]
        if node.op != "Add" or y.dtype != FLOAT32 or y not in inner:
            return None
        terms, shifts = _terms(graph, y)
        if not shifts or len(terms) != 2 or not all(same_shape(term.shape, y.shape) for term in terms):
            return None
        for taker, other in (terms, terms[::-1]):
            if _takes_bias(graph, taker):
                return sum(shifts, taker) + other
        return None

    graph.rewrite(rule)


def _terms(graph: Graph, y: Value) -> tuple[list[Value], list[Value]]:
    """The terms of a sum, split only as far as its shifts, and those. A term that already has its bias stays whole."""
    shifts: list[Value] = []

    def bare(value: Value) -> Value:
        while len(shifts) < _MOST_STEPS and (
            value is y or (graph.only_reader(value) and not _takes_bias(graph, value))
        ):
            pair = sorted(made_by(value, "Add"), key=lambda each: _is_shift(each, y))
            if not pair or not _is_shift(pair[1], y):
                break
            value = pair[0]
            shifts.append(pair[1])
        return value

    total = bare(y)
    pair = made_by(total, "Add") if graph.only_reader(total) or total is y else []
    return [bare(term) for term in pair if term.constant is None], shifts


def _is_shift(value: Value, y: Value) -> bool:
    array = value.constant
    if array is None or y.rank < 3 or not (np.abs(array) <= _LARGEST_SHIFT).all():
        return False
    return along(array, y.shape, 1, 2) is not None


def _takes_bias(graph: Graph, x: Value) -> bool:
    for _ in range(_MOST_STEPS):
        node = x.producer
        if node is None or graph.only_reader(x) is None or node.op not in ("Add", "Div", "Mul", "Sub"):
            break
        variables = [value for value in operands(node) if value.known is None]
        if len(variables) != 1:
            break
        x = variables[0]
    return has_weights(graph, x) and not made_by(x, "MatMul")
