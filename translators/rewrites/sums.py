"""Moves the constants of a sum next to the term that can take them as its bias.

Grappler regroups `(conv * scale + shift) + shortcut`, so that the shift may follow the residual sum or the shortcut.
"""

from functools import reduce

from ..dtypes import FLOAT32
from ..ir import Node, Value
from ..symbolic import same_shape
from .affine import has_weights
from .graph import Graph
from .matching import made_by, operands

_MOST_STEPS = 8


def regroup_sums(graph: Graph) -> None:
    def rule(node: Node) -> Value | None:
        y = node.outputs[0]
        reader = graph.only_reader(y)
        if node.op != "Add" or y.dtype != FLOAT32 or (reader is not None and reader.op == "Add"):
            return None
        terms, constants = _terms(graph, y)
        taker = next((term for term in terms if same_shape(term.shape, y.shape) and _takes_bias(graph, term)), None)
        if not constants or len(terms) < 2 or taker is None:
            return None
        terms.remove(taker)
        return reduce(graph.b.Add, [taker, *constants, *terms])

    if graph.has("Conv", "ConvTranspose", "MatMul"):
        graph.rewrite(rule)


def _terms(graph: Graph, y: Value) -> tuple[list[Value], list[Value]]:
    """The terms of a sum that vary, and those that do not. A term that already has its bias stays whole."""
    terms, constants, pending = [], [], made_by(y, "Add")
    for value in pending:
        pair = made_by(value, "Add")
        if value.constant is not None:
            constants.append(value)
        elif pair and len(pending) < _MOST_STEPS and graph.only_reader(value) and not _takes_bias(graph, value):
            pending += pair
        else:
            terms.append(value)
    return terms, constants


def _takes_bias(graph: Graph, x: Value) -> bool:
    for _ in range(_MOST_STEPS):
        node = x.producer
        if node is None or graph.only_reader(x) is None or node.op not in ("Add", "Div", "Mul", "Reshape", "Sub"):
            break
        variables = [value for value in operands(node) if value.known is None]
        if len(variables) != 1:
            break
        x = variables[0]
    return has_weights(graph, x)
