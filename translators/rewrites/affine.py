"""Folds constant per-channel arithmetic, such as a batch norm or a bias, into the weights before it.

A whole chain is first reduced to one scale and one shift, so that each weight is copied once.
"""

from typing import NamedTuple

import numpy as np

from ..basics.dtypes import FLOAT32
from ..basics.errors import Unsupported
from ..ir.builder import Builder
from ..ir.model import row_major_copy
from ..ir.polynomials import cancels
from ..ir.values import Node, Value
from ..sizes.symbolic import product, same, same_shape
from .blocked import blocked_values, scale_channels
from .graph import Graph
from .matching import along, made_by, operands

#: A larger factor could make a weight overflow where the result does not.
_LARGEST = 1e15
#: A larger shift is meant to round or to swamp what it is added to, so it stays in its place.
_LARGEST_SHIFT = 1e4
#: Scaled weights stay this far from overflow, and their inverse from underflow.
_LARGEST_WEIGHT = 1e25


class _Chain(NamedTuple):
    """`base * scale + shift`, with a float64 element for each channel, perhaps reshaped."""

    base: Value
    scale: np.ndarray
    shift: np.ndarray  # With a convolution's own bias.
    peak: np.ndarray  # The largest size that the shift has had on the way, scaled like it.
    origin: str = ""  # Of the last arithmetic. A reshape may be part of any op, which is then no layer.


def fold_affine(graph: Graph) -> None:
    """Holds for float32 and finite constants of moderate size.

    Each weight is rounded once more, and the result less often. A chain ends where its shifts are large or
    cancel, since `(y + 1e9) - 1e9` rounds `y`. Weights keep their signs and zeros, so NaN and infinity spread as
    before.
    """
    if not graph.has("Conv", "ConvTranspose", "MatMul"):
        return
    b, blocked = graph.b, blocked_values(graph)
    chains: dict[Value, _Chain] = {}
    starts: dict[Value, Node] = {}  # For the end of each chain, its first step, whose input may yet be replaced.
    for node in graph.nodes:
        y = node.outputs[0]
        variables = [x for x in operands(node) if x.constant is None]
        if y.dtype != FLOAT32 or not variables or (len(variables) > 1 and node.op != "Reshape"):
            continue
        x = variables[0]
        continues = x in chains and graph.only_reader(x) is node
        chain = chains[x] if continues else _start(graph, x, x in blocked)
        if chain is not None and (longer := _extend(chain, node, x)) is not None:
            chains[y] = longer
            starts[y] = starts.pop(x) if continues else node

    def rule(node: Node) -> Value | None:
        y = node.outputs[0]
        if y not in starts:
            return None
        base = next(x for x in operands(starts[y]) if x.constant is None)
        first, scale, shift, _, origin = chains[y]
        if (scale == 1).all() and (shift == _own_bias(graph, first)).all():
            return b.reshape(base, y.shape)
        b.scope.node = origin
        if made_by(first, "MatMul"):
            return b.reshape(_into_matmul(graph, base, scale, shift), y.shape)
        if has_weights(graph, first):  # Not `base`, which may be what an earlier chain ended in, for a reason.
            return _into_convolution(b, base, scale, shift)
        return scale_channels(b, base, scale, shift)

    graph.rewrite(rule)


def has_weights(graph: Graph, x: Value) -> bool:
    """Whether `x` has one reader, and comes from constant weights that a scale and a shift can go into."""
    node = x.producer
    if node is None or node.op not in ("Conv", "ConvTranspose", "MatMul") or graph.only_reader(x) is None:
        return False
    weights = operands(node)[1:]
    plain = weights[0].rank == 2 if node.op == "MatMul" else node.op == "Conv" or node.attrs.get("group", 1) == 1
    return plain and all(weight.constant is not None for weight in weights)


def _start(graph: Graph, x: Value, blocked: bool) -> _Chain | None:
    if not blocked and not has_weights(graph, x):
        return None
    channels = x.shape[-1 if made_by(x, "MatMul") else 1]
    if not isinstance(channels, int):
        return None
    shift = np.zeros(channels) + _own_bias(graph, x)
    return _Chain(x, np.ones(channels), shift, np.abs(shift))


def _own_bias(graph: Graph, x: Value) -> np.ndarray | float:
    bias = operands(x.producer)[2:] if x.producer and has_weights(graph, x) else []
    return bias[0].constant if bias and bias[0].constant is not None else 0.0


def _extend(chain: _Chain, node: Node, x: Value) -> _Chain | None:
    (base, scale, shift, peak, origin), y = chain, node.outputs[0]
    columns = bool(made_by(base, "MatMul"))
    if node.op == "Reshape":
        return chain if columns else None
    if node.op == "Neg":  # It may be the first step of an activation, which is no layer either.
        layer = base.producer.origin if base.producer else ""
        return _Chain(base, -scale, -shift, peak, origin or layer) if origin or made_by(base, "Conv") else None
    if node.op not in ("Add", "Sub", "Mul", "Div") or not same_shape(x.shape, y.shape):
        return None
    leading = node.inputs[0] is x
    array = operands(node)[leading].constant
    assert array is not None
    vector: np.ndarray | None
    if array.size == 1:
        vector = array.ravel()
    elif columns:  # A reshape may have split them, as into attention heads.
        start = next((axis for axis in range(y.rank) if same(product(y.shape[axis:]), scale.size)), None)
        vector = None if start is None else along(array, y.shape, start, y.rank)
    else:
        vector = along(array, y.shape, 1, 2)
    if vector is None or (node.op == "Div" and not leading):
        return None
    with np.errstate(all="ignore"):
        if node.op in ("Mul", "Div"):
            factor = vector if node.op == "Mul" else 1 / vector.astype(np.float64)
            scale, shift, peak = scale * factor, shift * factor, peak * np.abs(factor)
        elif node.op == "Add":
            shift = shift + vector
        else:
            scale, shift = (scale, shift - vector) if leading else (-scale, vector - shift)
    sizes = np.abs(scale)
    tame = ((sizes < _LARGEST) & ((sizes > 1 / _LARGEST) | (sizes == 0)) & (np.abs(shift) < _LARGEST_SHIFT)).all()
    peak = np.maximum(peak, np.abs(shift))
    return _Chain(base, scale, shift, peak, node.origin) if tame and not cancels(peak, shift) else None


def _scaled(b: Builder, weights: Value, scale: np.ndarray, axis: int) -> Value:
    if (scale == 1).all():
        return weights
    assert weights.constant is not None
    factors = scale.astype(FLOAT32).reshape([-1] + [1] * (weights.rank - 1 - axis))
    with np.errstate(all="ignore"):
        scaled = row_major_copy(weights.constant)
        scaled *= factors
    largest = max(scaled.max(), -scaled.min())
    if not 1 / _LARGEST_WEIGHT < largest < _LARGEST_WEIGHT and scale.any() and weights.constant.any():
        raise Unsupported("the scaled weights could overflow or underflow")
    return b.const(scaled)


def _into_convolution(b: Builder, y: Value, scale: np.ndarray, shift: np.ndarray) -> Value:
    node = y.producer
    assert node is not None
    x, weights = operands(node)[:2]
    weights = _scaled(b, weights, scale, int(node.op == "ConvTranspose"))
    return b.op(node.op, x, weights, b.const(shift, FLOAT32), shape=y.shape, **node.attrs)


def _into_matmul(graph: Graph, y: Value, scale: np.ndarray, shift: np.ndarray) -> Value:
    b, (x, weights) = graph.b, made_by(y, "MatMul")
    if graph.only_reader(weights) is None and not (scale == 1).all():  # Each reader would get a copy of its own.
        return y * scale + shift
    weights = _scaled(b, weights, scale, 1)
    if not shift.any():
        return b.matmul(x, weights)
    rows = b.reshape(x, [product(x.shape[:-1]), x.shape[-1]])
    return b.op("Gemm", rows, weights, b.const(shift, FLOAT32), shape=[rows.shape[0], y.shape[-1]])
