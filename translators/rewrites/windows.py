"""Merges padding into convolutions and pools, and spells spatial means as pools."""

import numpy as np

from ..basics.dtypes import FLOAT32
from ..ir.builder import Builder
from ..ir.values import Node, Value
from .graph import Graph
from .matching import WINDOWED, long_axes, made_by, operands, reduced_axes, scalar, with_scalar


def merge_into_windows(graph: Graph) -> None:
    """Padding holds for zeros that cannot win a maximum, and changes no sum. A pool reorders a mean's terms.

    NaN and infinity spread as before, except that an infinite weight over merged padding may give no NaN.
    """
    if not graph.has(*WINDOWED):
        return
    b = graph.b

    def rule(node: Node) -> Value | None:
        y = node.outputs[0]
        if node.op in ("Conv", "MaxPool") and len(node.outputs) == 1:
            return _absorb_padding(b, node)
        if node.op == "ReduceMean" and y.dtype == FLOAT32:
            return _global_pool(b, node)
        if (pooled := unfloored(y)) is not None and (reader := graph.only_reader(y)) and _raises_lowest(reader):
            return pooled
        return None

    graph.rewrite(rule)


def unfloored(y: Value) -> Value | None:
    """The max pool, if `y` is the step that raises its -inf to the lowest finite number, as TensorFlow's pool does."""
    floor = with_scalar(y, "Max") if y.dtype == FLOAT32 else None
    return floor[0] if floor and made_by(floor[0], "MaxPool") and floor[1] == np.finfo(FLOAT32).min else None


def _raises_lowest(node: Node) -> bool:
    """Whether the node gives the same for -inf and for the lowest finite number."""
    low = scalar(node.inputs[1]) if node.op == "Clip" and node.inputs[1] else None
    return node.op == "Relu" or (low is not None and low > -np.inf)


def _absorb_padding(b: Builder, node: Node) -> Value | None:
    padded, *rest = operands(node)
    pad = made_by(padded, "Pad")
    if len(pad) != 3 or padded.producer is None or padded.producer.attrs or "pads" not in node.attrs:
        return None
    x, widths, fill = pad
    if widths.constant is None or scalar(fill) != 0 or (node.op == "MaxPool" and not _never_negative(x)):
        return None
    sides = widths.constant.reshape(2, x.rank)
    pads = sides[:, 2:] + np.reshape(node.attrs["pads"], (2, -1))
    # Every window must still touch the image.
    if sides[:, :2].any() or (sides < 0).any() or (pads >= node.attrs["kernel_shape"]).any():
        return None
    return b.op(node.op, x, *rest, shape=node.outputs[0].shape, **{**node.attrs, "pads": pads.ravel().tolist()})


def _never_negative(x: Value) -> bool:
    bounds = [scalar(bound) for bound in made_by(x, "Clip")[1:]]
    return bool(made_by(x, "Relu")) or (len(bounds) == 2 and all(n is not None and n >= 0 for n in bounds))


def _global_pool(b: Builder, node: Node) -> Value | None:
    x, axes = operands(node)[0], reduced_axes(node)
    if x.rank < 4 or not axes or axes[0] < 2 or any(axis >= 2 and axis not in axes for axis in long_axes(x.shape)):
        return None
    pooled = b.op("GlobalAveragePool", x, shape=[*x.shape[:2], *[1] * (x.rank - 2)])
    return b.reshape(pooled, node.outputs[0].shape)
