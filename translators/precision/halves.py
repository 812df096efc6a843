"""float16 and bfloat16: products and convolutions compute in that type, and so do the simple ops between them.

Reductions, averages, softmax and normalisation are in neither list below, so they stay float32.
"""

import ml_dtypes
import numpy as np

from ..basics.dtypes import FLOAT32
from ..ir.values import Node, Value
from ..rewrites import Graph
from ..rewrites.matching import operands
from .selection import Selection

_PRODUCTS = frozenset(["Conv", "ConvTranspose", "FusedMatMul", "Gemm", "MatMul"])
_FOLLOWERS = frozenset(
    """Add Clip Concat Gelu HardSigmoid HardSwish LeakyRelu MaxPool Mul Pad QuickGelu Relu Reshape Sigmoid Slice Split
    Sub Tanh Transpose""".split()  # noqa: SIM905
)


def has_weighted_layers(graph: Graph, selection: Selection) -> bool:
    """Whether some float32 product has weights that are compiled in."""
    layers = (node for node in graph.nodes if node.op in _PRODUCTS and selection.is_layer(node))
    return any(x.dtype == FLOAT32 and x.constant is not None for node in layers for x in operands(node)[:2])


def compute_in_half(graph: Graph, selection: Selection, dtype: np.dtype) -> bool:
    """Returns whether any node now does."""
    b, largest = graph.b, float(ml_dtypes.finfo(dtype).max)
    halves: dict[Value, Value] = {}
    results: set[Value] = set()

    def half(x: Value | None) -> Value | None:
        if x is None or x.dtype != FLOAT32:
            return x
        if x not in halves:
            halves[x] = b.cast(x, dtype)
        return halves[x]

    def rule(node: Node) -> list[Value] | None:
        floats = [x for x in operands(node) if x.dtype == FLOAT32]
        variables = [x for x in floats if x.constant is None]
        starts = node.op in _PRODUCTS and selection.is_layer(node)
        follows = node.op in _FOLLOWERS and selection.allows(node) and results.issuperset(variables)
        if not variables or not (starts or follows) or any(y.dtype != FLOAT32 for y in node.outputs):
            return None
        if not all(np.abs(x.constant).max(initial=0) <= largest for x in floats if x.constant is not None):
            return None
        narrow = Node(node.op, list(map(half, node.inputs)), node.attrs, node.domain, node.origin)
        narrow.outputs = [b.value(dtype, y.shape, producer=narrow) for y in node.outputs]
        if not b.target.runs(narrow):
            return None
        restored = [b.cast(y, FLOAT32) for y in narrow.outputs]
        halves.update(zip(restored, narrow.outputs))
        results.update(restored)
        return restored

    graph.rewrite(rule)
    return bool(results)
