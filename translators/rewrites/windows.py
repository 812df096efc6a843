"""Merges padding into convolutions and pools, and spells spatial means as pools."""

import numpy as np

from ..builder import Builder
from ..dtypes import FLOAT32
from ..ir import Node, Value
from .exposure import hidden_values
from .graph import Graph
from .matching import WINDOWED, long_axes, made_by, operands, reduced_axes, scalar, with_scalar


def merge_into_windows(graph: Graph) -> None:
    if not graph.has(*WINDOWED):
        return
    b, hidden = graph.b, hidden_values(graph)

    def rule(node: Node) -> Value | None:
        y = node.outputs[0]
        if node.op in ("Conv", "MaxPool") and len(node.outputs) == 1:
            return _absorb_padding(b, node)
        if node.op == "ReduceMean" and y.dtype == FLOAT32:
            return _global_pool(b, node)
        # The step that raises a pool's -inf to the lowest finite number. The next convolution overflows with either.
        if y in hidden and y.dtype == FLOAT32 and (floor := with_scalar(y, "Max")) and made_by(floor[0], "MaxPool"):
            return floor[0] if floor[1] == np.finfo(FLOAT32).min else None
        return None

    graph.rewrite(rule)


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
