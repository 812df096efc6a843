"""Rewrites for providers other than the CPU's, whose kernels are careless of NaN and of small results.

Their Relu, Clip, Max and the like drop a NaN, so none may reach them. The kernel leaves a call with a NaN or an
infinity among its inputs to TensorFlow; `keep_nans_out` sees to the weights, and to those made on the way.
"""

import math
from collections.abc import Collection

import numpy as np

from ..translators import Unsupported
from ..translators.basics.dtypes import FLOAT32
from ..translators.ir.elementwise import PREDICATES
from ..translators.ir.values import Node, Value
from ..translators.rewrites import Graph

#: From finite numbers, these can make a NaN, or an infinity that then turns into one.
_MAKERS = frozenset(["Acos", "Acosh", "Asin", "Atanh", "Div", "Log", "Mod", "Pow", "Reciprocal", "Sqrt"])
#: So can these, with an infinite weight.
_PRODUCTS = frozenset(["Conv", "ConvTranspose", "Gemm", "MatMul", "Mul"])
#: These treat a NaN as TensorFlow does.
_FAITHFUL = PREDICATES | frozenset(
    """Abs Add Concat Conv Div Expand Gather Gemm Identity MatMul Mul Neg Pad Reciprocal ReduceMean ReduceSum Reshape
    Slice Split Sqrt Sub Transpose Where""".split()  # noqa: SIM905
)

#: The Taylor coefficients of x, x³ and x⁵. Below `_SMALL`, the next term is under float32's rounding.
_SERIES = {
    "Tanh": (1, -1 / 3, 2 / 15),
    "Erf": tuple(2 / math.sqrt(math.pi) * term for term in (1, -1 / 3, 1 / 10)),
}
_SMALL = 0.1


def keep_nans_out(graph: Graph) -> None:
    b, at_risk, sums = graph.b, set[Value](), []
    for node in reversed(graph.nodes):
        result = node.outputs[0]
        if node.op in _FAITHFUL and at_risk.isdisjoint(node.outputs):
            continue
        floats = [value for value in node.inputs if value is not None and value.dtype.kind == "f"]
        if any(value.constant is not None and np.isnan(value.constant).any() for value in floats):
            raise Unsupported(f"{node.origin}: backend {b.target.name} would lose a NaN that is among the weights")
        at_risk.update(floats)
        if result in at_risk and _may_make_nan(node):
            total = b.reduce("Sum", result, range(result.rank), keepdims=True)
            sums.append(b.cast(b.reshape(total, [1]), FLOAT32))
    if sums:
        graph.guard([~(b.Abs(b.concat(sums, 0)) < np.inf)])


def _may_make_nan(node: Node) -> bool:
    last = node.inputs[-1]
    if node.op in _PRODUCTS:
        return any(x is not None and x.constant is not None and np.isinf(x.constant).any() for x in node.inputs)
    if node.op not in _MAKERS or last is None:
        return False
    if node.op == "Div":
        return last.constant is None or not last.constant.all()
    if node.op == "Pow" and last.constant is not None:
        return not np.all((last.constant >= 0) & (last.constant % 1 == 0))
    return True


def check_pass_through(graph: Graph) -> None:
    """An output that is an input or a constant gets an Identity when the model is written, with no one asking."""
    b = graph.b
    for value in graph.outputs.values():
        if value.producer is None:
            like = [b.value(value.dtype, value.shape) for _ in range(2)]
            if not b.target.runs(Node("Identity", [like[0]], {}, outputs=[like[1]])):
                raise Unsupported(f"backend {b.target.name} has no Identity kernel for {value.dtype}")


def refine_near_zero(ops: Collection[str], graph: Graph) -> None:
    """The kernels of `ops` have a fixed absolute error. Take small results from a series."""
    if not graph.has(*ops):
        return
    b = graph.b

    def refined(node: Node) -> Value | None:
        x = node.inputs[0]
        if node.op not in ops or x is None:
            return None
        (first, third, fifth), square = _SERIES[node.op], x * x
        series = x * (first + square * (third + square * fifth))
        return b.Where(square < _SMALL**2, series, b.op(node.op, x, shape=x.shape))

    graph.rewrite(refined)
