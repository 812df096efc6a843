"""Says what crosses a cluster's boundary, and whether it is copied."""

import math
from collections.abc import Sequence

import tensorflow as tf

from ..diagnostics.printing import counted
from ..passes.analysis.context import Edge
from ..translators.lookup.probe import PartialShape
from .pbtxt import describe_type


def crossing(edges: list[Edge], on_device: Sequence[bool], leaves: bool, enters: bool) -> tuple[str, list[str]]:
    """The kind and label of a link whose tensors leave a cluster, enter one, or both."""
    frozen = [edge for edge in edges if edge.freezable and not (edge.kind == "variable" and edge.shape == ())]
    if len(frozen) == len(edges):
        return "once", [describe_edges(edges), "compiled in once"]
    if not any(on_device):
        kind, how = "shared", "shared, no copy"
    elif leaves:  # TensorFlow's copy is always current. Another cluster finds the tensor still on the device.
        kind, how = "copied", "copied back; not up again" if enters else "copied from the device"
    elif all(edge.kind == "tensor" for edge in edges):
        kind, how = "copied", "copied to the device"
    else:
        kind, how = "copied", "copied when changed"
    if any(on_device) and not all(on_device):
        how = "copied, if on a device"
    return kind, [describe_edges(edges), f"{len(frozen)} once; rest {how}" if frozen else how]


def describe_edges(edges: list[Edge]) -> str:
    what = describe_type(edges[0].dtype, edges[0].shape) if len(edges) == 1 else counted(len(edges), "tensor")
    sizes = [count_bytes(edge.dtype, edge.shape) for edge in edges]
    return what if None in sizes else f"{what} · {describe_bytes(sum(filter(None, sizes)))}"


def count_bytes(dtype: int, shape: PartialShape) -> int | None:
    if shape is None or None in shape:
        return None
    return int(math.prod(size or 0 for size in shape) * tf.as_dtype(dtype).size)


def describe_bytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count:,} B"
