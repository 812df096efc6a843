"""Fuses scaled dot-product attention, or at least its scale."""

from ..dtypes import FLOAT32
from ..ir import Node, Value
from ..symbolic import same, same_shape
from .graph import Graph
from .matching import MICROSOFT, made_by, operands, scalar, with_scalar

_SWAP_HEADS = [0, 2, 1, 3]  # Between [batch, heads, tokens, depth] and [batch, tokens, heads, depth].


def fuse_attention(graph: Graph) -> None:
    if graph.has("Softmax"):
        graph.rewrite(lambda node: _attention(graph, node))
    if graph.has("MatMul"):
        graph.rewrite(lambda node: _scaled_product(graph, node.outputs[0]))


def _unscaled(y: Value) -> tuple[Value, float]:
    """`y` as a float32 tensor times a moderate number."""
    x, factor = with_scalar(y, "Mul") or (y, 1.0)
    if (pair := made_by(y, "Div")) and (divisor := scalar(pair[1])) and pair[0].rank == y.rank:
        x, factor = pair[0], 1 / divisor
    return (x, factor) if y.dtype == FLOAT32 and 1e-9 < abs(factor) < 1e9 else (y, 1.0)


def _scaled_product(graph: Graph, y: Value) -> Value | None:
    product, factor = _unscaled(y)
    pair = made_by(product, "MatMul")
    if product is y or not pair or graph.only_reader(product) is None:
        return None
    return graph.b.op("FusedMatMul", *pair, shape=y.shape, domain=MICROSOFT, alpha=factor)


def _attention(graph: Graph, node: Node) -> Value | None:
    """Only without a mask is ORT's kernel the faster: it then works in tiles, and never stores the scores."""
    b, y = graph.b, node.outputs[0]
    if node.op != "MatMul" or y.dtype != FLOAT32 or y.rank != 4:
        return None
    shares, values = operands(node)
    logits = made_by(shares, "Softmax")
    if not logits or shares.producer is None or shares.producer.attrs.get("axis", -1) not in (-1, 3):
        return None
    scores, scale = _unscaled(logits[0])
    pair = made_by(scores, "MatMul")
    if not pair or any(graph.only_reader(step) is None for step in (scores, logits[0], shares)):
        return None
    queries, keys = pair
    (batch, heads, tokens, depth), fits = y.shape, all(x.rank == 4 for x in (queries, keys, values))
    if not fits or not all(same_shape(x.shape[:2], y.shape[:2]) for x in (queries, keys, values)):
        return None
    if not isinstance(heads, int) or not isinstance(depth, int) or not same(queries.shape[3], depth):
        return None
    split = [b.transpose(x, _SWAP_HEADS) for x in (queries, b.transpose(keys, [0, 1, 3, 2]), values)]
    if any(made_by(x, "Transpose") for x in split):  # As with cached keys, which the kernel would only transpose back.
        return None
    inputs = [b.reshape(x, [*x.shape[:2], heads * depth]) for x in split]
    merged = b.op(
        "MultiHeadAttention",
        *inputs,
        shape=[batch, tokens, heads * depth],
        domain=MICROSOFT,
        num_heads=heads,
        scale=scale,
    )
    return b.transpose(b.reshape(merged, [batch, tokens, heads, depth]), _SWAP_HEADS)
