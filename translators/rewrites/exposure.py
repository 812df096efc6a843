"""Finds where in a graph a small error can be seen, and where the rounding of a later sum is larger."""

import math
from collections import defaultdict

import numpy as np

from ..ir.values import Node, Value
from .graph import Graph
from .matching import made_by, operands, scalar

#: The share of a layer's bias that an error may come to. The bias is the least that the layer's terms can be, so the
#: share is reached only where all its inputs vanish. More is allowed where further layers mix the result again.
_SHARE, _INNER_SHARE = 2e-5, 5e-4
_EXPONENT_ERROR = 1e-4

_LAYERS = frozenset(["Conv", "ConvTranspose", "Gemm", "MatMul"])
#: An absolute error in an operand of these is no larger in the result.
_CARRYING = frozenset(
    """Add AveragePool Clip Concat Expand Gather GlobalAveragePool HardSigmoid Max MaxPool Min Neg Pad ReduceMean Relu
    Reshape Resize Slice Split Sub Tanh Tile Transpose Where""".split()  # noqa: SIM905
)
_SCALING = frozenset(["BatchNormalization", "Gelu", "LeakyRelu", "Mul", "ReduceSum", "Sigmoid", "Sum"])
_STEEPEST = 1.13  # GELU's and SiLU's slope is at most this.
_SAMPLE = 1 << 15  # Weights that are looked at in each layer.


def layer_inputs(graph: Graph, or_results: bool = False) -> set[Value]:
    """The values that go, through moves, sums, pools and products, only into convolutions and matrix products."""
    shown = set() if or_results else set(graph.outputs.values())
    for node in reversed(graph.nodes):
        passes = (
            node.op in _CARRYING or node.op in _SCALING or (node.op == "Div" and operands(node)[1].known is not None)
        )
        if node.op not in _LAYERS and not (passes and shown.isdisjoint(node.outputs)):
            shown.update(operands(node))
    return {value for node in graph.nodes for value in node.outputs} - shown


def hidden_errors(graph: Graph) -> dict[Value, float]:
    """For each value, the absolute error that is lost in the rounding of what is made from it, whatever the inputs.

    A layer's bias is one of the terms of its sums, whose rounding is never less than its own. An exponential turns an
    absolute error into a relative one. Nothing else hides any: not a result, a logarithm or an unknown factor.
    """
    hidden: dict[Value, float] = defaultdict(lambda: math.inf, dict.fromkeys(graph.outputs.values(), 0.0))
    inner = layer_inputs(graph)
    for node in reversed(graph.nodes):
        after = min(hidden[value] for value in node.outputs)
        for value in operands(node):
            if value.constant is None:
                hidden[value] = min(hidden[value], _before(node, value, after, node.outputs[0] in inner))
    return hidden


def silu_input(node: Node) -> Value | None:
    """`x`, if the node is `x * Sigmoid(x)`."""
    pair = operands(node) if node.op == "Mul" else []
    return next((x for x, gate in zip(pair, reversed(pair)) if made_by(gate, "Sigmoid") == [x]), None)


def weight_rows(node: Node) -> np.ndarray | None:
    """A layer's constant weights, with a row for each channel of its result."""
    weights = operands(node)[1].constant if node.op in _LAYERS else None
    if weights is None or not weights.size or node.attrs.keys() & {"alpha", "beta", "transA", "transB"}:
        return None
    if node.op == "Conv":
        return weights.reshape(len(weights), -1)
    if node.op == "ConvTranspose":
        return weights.swapaxes(0, 1).reshape(weights.shape[1], -1) if node.attrs.get("group", 1) == 1 else None
    return weights.T if weights.ndim == 2 else None


def mixes(rows: np.ndarray) -> bool:
    """Whether most weights of a row count, unlike those of a matrix that selects or of one made of blocks."""
    sizes = np.abs(rows[:: max(rows.size // _SAMPLE, 1)])
    shares = (sizes >= sizes.max(1, keepdims=True) * 1e-3).mean(1)
    return rows.shape[1] > 1 and bool(np.median(shares) > 0.6)


def _before(node: Node, x: Value, after: float, inner: bool) -> float:
    """The error that `node` hides in its operand `x`, if `after` is hidden in its result."""
    others = [value for value in operands(node) if value is not x]
    if node.op in _CARRYING:
        return after
    if node.op in ("Exp", "Sigmoid", "Softmax"):
        return math.inf if node.op == "Sigmoid" and after == math.inf else _EXPONENT_ERROR
    if node.op == "Gelu" or silu_input(node) is x:
        return after / _STEEPEST
    if node.op == "LeakyRelu":
        return after / max(abs(node.attrs["alpha"]), 1)
    if node.op == "Mul" and others:
        return math.inf if silu_input(node) else _divided(after, _largest(others[0]))
    if node.op == "BatchNormalization" and all(value.constant is not None for value in others):
        scale, _, _, variance = (np.asarray(value.constant, np.float64) for value in others)
        return _divided(after, float(np.abs(scale / np.sqrt(variance + node.attrs["epsilon"])).max()))
    if x is node.inputs[0] and (rows := weight_rows(node)) is not None:
        return _before_layer(rows, others[1].constant if len(others) > 1 else None, after, inner)
    return 0.0


def _before_layer(rows: np.ndarray, bias: np.ndarray | None, after: float, inner: bool) -> float:
    """Errors of unrelated elements add up as squares. Where later layers mix the channels, the typical one counts."""
    with np.errstate(all="ignore"):
        gains = np.sqrt(np.einsum("ij,ij->i", rows, rows)).astype(np.float64)
        floors = np.zeros(len(rows)) if bias is None or bias.shape != gains.shape else np.abs(bias)
        if inner:
            return _divided(max(after, float(np.median(floors)) * _INNER_SHARE), math.sqrt(np.mean(gains**2)))
        errors = np.maximum(floors * _SHARE, after) / gains
        return float(np.nan_to_num(errors[gains != 0]).min(initial=math.inf))


def _divided(error: float, gain: float) -> float:
    return math.inf if gain == 0 else error / gain if gain < math.inf else 0.0


def _largest(x: Value) -> float:
    """A bound on the size of `x`, which is known for a constant and for a gate."""
    if x.constant is not None:
        return float(np.abs(x.constant).max(initial=0))
    while moved := made_by(x, "Reshape") or made_by(x, "Transpose"):
        x = moved[0]
    pair = made_by(inverse[0], "Add") if (inverse := made_by(x, "Reciprocal")) else []
    is_sigmoid = pair and made_by(pair[0], "Exp") and scalar(pair[1]) == 1
    return 1.0 if is_sigmoid or made_by(x, "HardSigmoid") else math.inf
