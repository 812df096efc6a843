"""Finds the values in which a tiny absolute error cannot be seen.

A convolution or a matrix product adds many terms, so its rounding is relative to the largest and swamps such an error.
"""

from ..ir import Node, Value
from .graph import Graph

_HIDDEN, _VISIBLE, _MAGNIFIED = range(3)

_MIXING = frozenset(["Conv", "ConvTranspose", "Gemm", "MatMul", "LayerNormalization"])
_CARRYING = frozenset(
    """Add AveragePool BatchNormalization Clip Concat Expand Gather GlobalAveragePool LeakyRelu Max MaxPool Min Mul Neg
    Pad ReduceMean ReduceSum Relu Reshape Resize Slice Split Sub Sum Tile Transpose Where""".split()  # noqa: SIM905
)


def hidden_values(graph: Graph) -> set[Value]:
    """The values that only go, through moves, sums, pools and products, into an op that mixes them."""
    levels: dict[Value, int] = dict.fromkeys(graph.outputs.values(), _VISIBLE)
    for node in reversed(graph.nodes):
        after = max(levels.get(value, _HIDDEN) for value in node.outputs)
        for position, value in enumerate(node.inputs):
            if value is not None:
                levels[value] = max(levels.get(value, _HIDDEN), _level(node, position, after))
    return {value for value, level in levels.items() if level == _HIDDEN}


def _level(node: Node, position: int, after: int) -> int:
    if node.op in _MIXING:
        # The logarithm of a weighted sum of probabilities still shows the smallest of them.
        return max(after - 1, _HIDDEN)
    if node.op in _CARRYING or (node.op == "Div" and position == 0):
        return after
    return _MAGNIFIED if node.op in ("Div", "Log", "Reciprocal") else _VISIBLE
