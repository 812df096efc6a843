"""Gives max pools TensorFlow's answer on NaN.

There a NaN never wins, and a window with nothing else gives the lowest number. In ORT's kernels it wins or wipes out
the maximum so far, depending on its position. Ours pass over it.
"""

import numpy as np

from ..basics.dtypes import FLOAT32, FLOAT64, HALVES
from ..ir.values import Node, Value
from ..ops.operands import finite_limits
from .blocked import blocked_values
from .graph import Graph
from .matching import operands, with_scalar
from .padded_blocks import has_nan

_LOWEST = {float(finite_limits(dtype)[0]) for dtype in (*HALVES, FLOAT32, FLOAT64)}


def pass_over_nan_in_pools(graph: Graph) -> None:
    """Always holds. A NaN becomes -inf if the lower limit follows, and otherwise TensorFlow answers such a call.

    The same goes for an image in ORT's blocked layout, which can be searched in place but not changed.
    """
    if not graph.has("MaxPool", "DirectMaxPool"):
        return
    b, blocked, failures = graph.b, blocked_values(graph), []

    def rule(node: Node) -> Value | None:
        x, y = (operands(node) or node.outputs)[0], node.outputs[0]
        if node.op not in ("MaxPool", "DirectMaxPool") or y.dtype.kind != "f":
            return None
        reader = graph.only_reader(y)
        limit = with_scalar(reader.outputs[0], "Max") if reader else None
        limited = limit is not None and limit[1] in _LOWEST
        if node.domain:
            failures.extend([] if limited else [b.reduce("Min", y, range(y.rank)) <= -np.inf])
        elif x in blocked or not limited:
            failures.append(has_nan(x))
        else:
            return b.op(node.op, b.Where(b.IsNaN(x), -np.inf, x), shape=y.shape, **node.attrs)
        return None

    graph.rewrite(rule)
    graph.guard(failures)
