"""Spells repeated rows and columns, which is how Keras enlarges an image, as one Resize."""

from ..basics.dtypes import FLOAT32
from ..ir.builder import Builder
from ..ir.values import Node, Value
from ..ops.resizing import REPEAT_PIXELS, enlarge
from ..sizes.symbolic import product, same
from .graph import Graph
from .matching import made_by, operands


def resize_repeats(graph: Graph) -> None:
    """Holds for factors that are powers of two, and is exact: elements, NaN and infinity included, are only copied."""
    if graph.has("Conv") and graph.has("Expand", "Tile"):
        graph.rewrite(lambda node: _resize(graph.b, node))


def _resize(b: Builder, node: Node) -> Value | None:
    y = node.outputs[0]
    if node.op != "Reshape" or y.rank != 4 or y.dtype != FLOAT32 or y.empty:
        return None
    x, shape, factors = operands(node)[0], list(y.shape), {1: 1, 2: 1}
    for _ in factors:
        source = made_by(x, "Expand") or made_by(x, "Tile")
        if not source or source[0].rank != x.rank:
            break
        grown = [axis for axis in range(x.rank) if not same(source[0].shape[axis], x.shape[axis])]
        if len(grown) != 1 or not same(source[0].shape[grown[0]], 1):
            break
        # Each run of this many elements is repeated: a pixel, or a row.
        count, run = x.shape[grown[0]], product(x.shape[grown[0] + 1 :])
        axis = next((axis for axis in factors if same(run, product(shape[axis + 1 :]))), None)
        # With a power of two, no coordinate is rounded.
        if axis is None or not isinstance(count, int) or count.bit_count() != 1:
            break
        if not same(shape[axis] // count * count, shape[axis]):
            break
        shape[axis] //= count
        factors[axis] *= count
        x = (made_by(source[0], "Reshape") or source)[0]
    if max(factors.values()) == 1:
        return None
    return enlarge(b, b.reshape(x, shape), list(factors.values()), **REPEAT_PIXELS)
