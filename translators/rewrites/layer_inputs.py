"""Finds the values whose last bit cannot show, since they only become terms of a layer's sums."""

from ..ir.values import Value
from .graph import Graph
from .matching import operands

_LAYERS = frozenset(["Conv", "ConvTranspose", "Gemm", "MatMul"])
#: An absolute error in an operand of these is no larger in the result.
_CARRYING = frozenset(
    """Add AveragePool Clip Concat Expand Gather GlobalAveragePool HardSigmoid Max MaxPool Min Neg Pad ReduceMean Relu
    Reshape Resize Slice Split Sub Tanh Tile Transpose Where""".split()  # noqa: SIM905
)
_SCALING = frozenset(["BatchNormalization", "Gelu", "LeakyRelu", "Mul", "ReduceSum", "Sigmoid", "Sum"])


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
