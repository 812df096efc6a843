"""Adds whole rows at once, where ORT would take an index for every element. The order of the additions is kept."""

import numpy as np

from ..basics.dtypes import FLOAT32, INT64
from ..ir.own_nodes import own_node
from ..ir.values import Node, Value
from ..rewrites import Graph
from ..rewrites.matching import made_by, operands
from ..sizes.symbolic import same
from .views import Views, has_known_shape, only_number


def add_rows(graph: Graph) -> None:
    if not graph.has("ScatterElements"):
        return
    views = Views(graph.nodes)

    def rule(node: Node) -> list[Value] | None:
        y = node.outputs[0]
        if node.op != "ScatterElements" or node.attrs.get("reduction") != "add" or y.dtype != FLOAT32 or y.rank != 1:
            return None
        x, positions, updates = operands(node)
        parts = made_by((made_by(positions, "Reshape") or [positions])[0], "Add")
        if not parts or not all(map(has_known_shape, (y, positions))):
            return None
        places, columns = parts
        if places.dtype != INT64 or places.rank != 2 or not same(places.shape[1], 1) or columns.constant is None:
            return None
        if not np.array_equal(columns.constant, np.arange(columns.constant.size)):
            return None
        from_zero = only_number(views.of(x, x.shape).base) == 0
        inputs = [places, updates] if from_zero else [places, updates, x]
        sizes = [y.size, places.size, columns.size, from_zero]
        return own_node(graph.b, "AddRows", inputs, [(y.shape, FLOAT32)], sizes=sizes)

    graph.rewrite(rule)
