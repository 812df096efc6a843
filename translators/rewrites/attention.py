"""Fuses scaled dot-product attention, or at least its scale.

These forms are fused. A fully masked row gives what TensorFlow gives: the mean of the values, zeros, or NaN.

- Heads on an axis of their own, or folded into the batch, as in Whisper and BART. Not one head alone, nor keys that are
  shared by broadcasting.
- A scale on the scores or on the queries, but not after the mask.
- An additive mask of one term, in any shape that broadcasts. Not two terms added in turn, which may cancel.
- `where(mask, scores, fill)` with a fill of -1e9 or less, and Keras's second `where` on the shares. Not with few
  queries, where the guard costs more than it gains.
- GPT-2's `scores * mask - 1e4 * (1 - mask)`, for one query and a cache of fixed length. Otherwise a row of padding
  would get other shares.
- Keys and values of the same sequence, another one, or a cache. With a mask, not queries that were changed head by
  head, as by a rotary embedding.
"""

from typing import NamedTuple

from .. import tuning
from ..basics.dtypes import FLOAT32
from ..ir.builder import Builder
from ..ir.values import Node, Value
from ..sizes.symbolic import Dim, hint, same
from .graph import Graph
from .matching import MICROSOFT, attribute, made_by, operands
from .scores import Scores, additive_mask, largest, read_scores, unscaled, with_four_axes

_SWAP_HEADS = [0, 2, 1, 3]  # Between [batch, heads, tokens, depth] and [batch, tokens, heads, depth].


class _Heads(NamedTuple):
    batch: Dim
    number: int


def fuse_attention(graph: Graph) -> None:
    """Holds for float32, where nothing else reads the scores or the shares. `scores.py` says which masks it takes.

    The scale may move from the queries to the scores, and the sums are rounded in another order. An additive mask is
    added as before, so NaN, infinity and a fully masked row come out alike. A boolean mask becomes an additive one,
    which is the same for scores that are finite and far smaller than its constant: a guard checks that.
    """
    failures: list[Value] = []
    bounds: dict[Value, Value] = {}

    def rule(node: Node) -> Value | None:
        y = node.outputs[0]
        scores = read_scores(graph, operands(node)[0]) if node.op == "MatMul" and y.dtype == FLOAT32 else None
        if scores is None or (scores.selection and hint(y.shape[-2]) < tuning.FEWEST_MASKED_QUERIES):
            return None
        result = _attention(graph.b, scores, operands(node)[1], y)
        if result is not None and scores.selection:
            queries, keys = (largest(x, bounds) for x in (scores.queries, scores.keys))
            size = queries * keys * abs(scores.scale * hint(y.shape[-1]))
            failures.append(~(size < scores.selection.largest_score))
        return result

    if graph.has("Softmax") and _has_kernel(graph.b):
        graph.rewrite(rule)
        graph.guard(failures)
    if graph.has("MatMul"):
        graph.rewrite(lambda node: _scaled_product(graph, node.outputs[0]))


def _has_kernel(b: Builder) -> bool:
    x = b.value(FLOAT32, [1, 1, 1])
    return b.target.runs(
        Node("MultiHeadAttention", [x] * 3, {"num_heads": 1}, MICROSOFT, outputs=[b.value(FLOAT32, x.shape)])
    )


def _scaled_product(graph: Graph, y: Value) -> Value | None:
    product, factor = unscaled(y)
    pair = made_by(product, "MatMul")
    if product is y or not pair or graph.only_reader(product) is None:
        return None
    return graph.b.op("FusedMatMul", *pair, shape=y.shape, domain=MICROSOFT, alpha=factor)


def _attention(b: Builder, scores: Scores, values: Value, y: Value) -> Value | None:
    matrices = [scores.queries, scores.keys, values]
    heads, (tokens, depth) = _heads(y, matrices), y.shape[-2:]
    if heads is None or not isinstance(depth, int) or not same(scores.queries.shape[-1], depth):
        return None
    if not all(_has_heads(x, heads) for x in (*matrices, y)):
        return None
    queries, keys, values = (_with_heads(b, x, heads) for x in matrices)
    keys = b.transpose(keys, [0, 1, 3, 2])
    mask = additive_mask(b, scores, [*heads, tokens, keys.shape[2]])
    inputs = [_tokens_first(b, x) for x in (queries, keys, values)]
    moved = [bool(made_by((made_by(x, "Reshape") or [x])[0], "Transpose")) for x in inputs]
    if moved[0] and mask is not None:  # The kernel would move the queries back, and with a mask it gains too little.
        return None
    if any(moved[1:]):  # The kernel also takes them as a cache keeps them.
        inputs[1:] = keys, values
    merged = b.op(
        "MultiHeadAttention",
        *inputs,
        *([] if mask is None else [None, None, mask]),
        shape=[heads.batch, tokens, heads.number * depth],
        domain=MICROSOFT,
        num_heads=heads.number,
        scale=scores.scale,
    )
    split = b.reshape(merged, [heads.batch, tokens, heads.number, depth])
    if scores.selection and scores.selection.clears:
        kept = b.cast(with_four_axes(b, scores.selection.kept(), heads), FLOAT32)
        split = split * b.transpose(b.reduce("Max", kept, [3], keepdims=True), _SWAP_HEADS)
    return b.reshape(b.transpose(split, _SWAP_HEADS), y.shape)


def _heads(y: Value, matrices: list[Value]) -> _Heads | None:
    """Where heads are folded into the batch, an operand still has them before its reshape."""
    sources = [
        x
        for each in matrices
        for x in made_by(each, "Reshape")[:1]
        if x.rank == 4 and same(x.shape[3], y.shape[-1]) and x.shape[2:] == each.shape[1:]
    ]
    found = next((x.shape for x in (y, *sources) if x.rank == 4), None)
    # The kernel shares its work among threads by heads.
    return _Heads(found[0], found[1]) if found and isinstance(found[1], int) and found[1] > 1 else None


def _has_heads(x: Value, heads: _Heads) -> bool:
    return x.shape[:-2] == (heads if x.rank == 4 else (heads.batch * heads.number,))


def _with_heads(b: Builder, x: Value, heads: _Heads) -> Value:
    if made_by(x, "Transpose") and attribute(x, "perm") == [0, 2, 1]:
        return b.transpose(_with_heads(b, made_by(x, "Transpose")[0], heads), [0, 1, 3, 2])
    shape = (*heads, *x.shape[-2:])
    found = next((each for each in (x, *made_by(x, "Reshape")[:1]) if each.rank == 4 and each.shape == shape), None)
    return found or b.reshape(x, shape)


def _tokens_first(b: Builder, x: Value) -> Value:
    """[batch, tokens, heads × depth]."""
    batch, heads, tokens, depth = x.shape
    swapped = b.transpose(x, _SWAP_HEADS)
    return b.reshape(
        x if same(tokens, 1) and made_by(swapped, "Transpose") else swapped, [batch, tokens, heads * depth]
    )
