"""Which nodes a chain can take, and how each reads and writes its tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..basics.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8
from ..ir.values import Node, Value
from ..rewrites import Graph
from ..rewrites.blocked import blocked_values
from ..rewrites.matching import operands, reduced_axes
from ..sizes.symbolic import Dim, Shape, same_shape
from . import grids
from .formulas import REDUCTIONS, has_formula
from .views import View, Views, dense_strides, has_known_shape

FLOATS = (FLOAT32, FLOAT64)
_LOADABLE = (*FLOATS, BOOL, INT32, INT64, UINT8)
_MOST_OPERANDS = 16


class Write(NamedTuple):
    offset: Dim
    strides: Shape


@dataclass(eq=False)
class Link:
    """A node that can be part of a chain. All strides are over `grid`."""

    node: Node
    dtype: np.dtype  # What it computes in.
    grid: Shape
    reads: list[View]
    writes: list[Write]  # One, but for a Concat, which has one for each operand.
    feeders: list[Link | None]  # For each read, the link that could hand it over in a register.

    @property
    def result(self) -> Value:
        return self.node.outputs[0]

    @property
    def ends_chain(self) -> bool:
        """Its result is not one element for each point of the grid."""
        return self.node.op in REDUCTIONS or self.node.op == "Concat"


def fixed_nodes(graph: Graph) -> set[Node]:
    """Those that follow from constants alone, which ORT computes as it loads the model."""
    found: set[Node] = set()
    for node in graph.nodes:
        inputs = operands(node)
        if inputs and not node.domain and all(x.constant is not None or x.producer in found for x in inputs):
            found.add(node)
    return found


def left_to_ort(graph: Graph) -> set[Node]:
    """The fixed nodes, and those that ORT runs in the blocked layout of its convolutions."""
    blocked = blocked_values(graph)
    return fixed_nodes(graph) | {
        node
        for node in graph.nodes
        if node.outputs[0] in blocked or (node.op == "ReduceMean" and node.inputs[0] in blocked)
    }


def find_links(graph: Graph) -> dict[Node, Link]:
    views, excluded, links = Views(graph.nodes), left_to_ort(graph), dict[Node, Link]()
    for node in graph.nodes:
        if node not in excluded and (link := as_link(node, views, links)):
            links[node] = link
    return links


def as_link(node: Node, views: Views, earlier: dict[Node, Link]) -> Link | None:
    if node.domain or not (node.op in REDUCTIONS or node.op == "Concat" or has_formula(node)):
        return None
    y, inputs = node.outputs[0], operands(node)[:1] if node.op in REDUCTIONS else operands(node)
    if len(inputs) > _MOST_OPERANDS or not all(map(has_known_shape, (*inputs, y))) or not _has_types(node, inputs):
        return None
    if not (placed := _place(node, inputs)):
        return None
    shape, writes = placed
    reads = [views.read(x, shape) for x in inputs]
    grid, strides = grids.collapse(shape, [*(read.strides for read in reads), *(write.strides for write in writes)])
    if not grids.is_efficient(grid):
        return None
    sources = [earlier.get(read.base.producer) if read.whole and read.base.producer else None for read in reads]
    types = [value.dtype for value in (y, *inputs) if value.dtype in FLOATS]
    dtype = [*types, *(source.dtype for source in sources if source), FLOAT32][0]
    return Link(
        node,
        dtype,
        grid,
        [read._replace(strides=each) for read, each in zip(reads, strides)],
        [write._replace(strides=each) for write, each in zip(writes, strides[len(reads) :])],
        [source if source and source.dtype == dtype and not source.ends_chain else None for source in sources],
    )


def _has_types(node: Node, inputs: list[Value]) -> bool:
    y = node.outputs[0]
    if node.op == "Cast":
        return inputs[0].dtype in (_LOADABLE if y.dtype in FLOATS else FLOATS if y.dtype == BOOL else ())
    types = {value.dtype for value in (*inputs, y)}
    if node.op in REDUCTIONS:
        return y.dtype in FLOATS
    return types <= {BOOL, FLOAT32} or types <= {BOOL, FLOAT64}


def _place(node: Node, inputs: list[Value]) -> tuple[Shape, list[Write]] | None:
    """The shape that the node runs over, and where its results go."""
    x, y = inputs[0], node.outputs[0]
    if node.op in REDUCTIONS:
        axes = reduced_axes(node)
        kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return (x.shape, [Write(0, dense_strides(kept))]) if axes else None
    strides = dense_strides(y.shape)
    if node.op != "Concat":
        return y.shape, [Write(0, strides)]
    if not all(same_shape(part.shape, x.shape) for part in inputs):
        return None
    axis = node.attrs["axis"]
    return x.shape, [Write(index * x.shape[axis] * strides[axis], strides) for index in range(len(inputs))]
