"""Merges the products that make an attention's queries, keys and values into the attention itself.

One wide product and a `Split` would be slower than three products, so that form is not used.
"""

import numpy as np

from .. import tuning
from ..basics.dtypes import FLOAT32
from ..ir.values import Node, Value
from ..sizes.symbolic import hint, same
from .graph import Graph
from .matching import MICROSOFT, made_by, operands


def merge_projections(graph: Graph) -> None:
    """Holds for self-attention whose three products have constant weights, and no other reader.

    The kernel writes each head's part of a product where it needs it. The sums have the same terms as before, so only
    their rounding may change, and no NaN or infinity does.
    """
    if graph.has("MultiHeadAttention"):
        graph.rewrite(lambda node: _merged(graph, node) if node.op == "MultiHeadAttention" else None)


def _merged(graph: Graph, node: Node) -> Value | None:
    b, y, mask = graph.b, node.outputs[0], operands(node)[3:]
    if not mask and hint(y.shape[1]) > tuning.MOST_TOKENS_UNMASKED:
        return None
    parts = [part for x in operands(node)[:3] if x.rank == 3 and (part := _projection(graph, x))]
    if len(parts) < 3 or any(part[0] is not parts[0][0] for part in parts):
        return None
    (x, *_), weights, biases = zip(*parts)
    return b.op(
        "Attention",
        b.reshape(x, [*y.shape[:2], weights[0].shape[0]]),
        b.const(np.concatenate(weights, 1)),
        b.const(np.concatenate(biases)),
        *([None, None, *mask] if mask else []),
        shape=y.shape,
        domain=MICROSOFT,
        qkv_hidden_sizes=[y.shape[2]] * 3,
        **node.attrs,
    )


def _projection(graph: Graph, y: Value) -> tuple[Value, np.ndarray, np.ndarray] | None:
    """The input, weights and bias of the product that `y` is a reshape of."""
    product = _before_reshape(y)
    node = product.producer
    if node is None or node.op not in ("Gemm", "MatMul") or node.attrs or not all(map(graph.only_reader, (y, product))):
        return None
    x, *rest = operands(node)
    weights, bias = rest[0].constant, rest[1].constant if rest[1:] else np.zeros(int(y.shape[2]), FLOAT32)
    if weights is None or bias is None or weights.shape[1:] != bias.shape or not same(bias.size, y.shape[2]):
        return None
    # A matrix that several layers use would be copied for each.
    return (_before_reshape(x), weights, bias) if graph.only_reader(rest[0]) else None


def _before_reshape(x: Value) -> Value:
    return (made_by(x, "Reshape") or [x])[0]
