"""Replaces the arithmetic of a loop's body on tiny tensors, such as a Kalman filter's, with `Tiny` nodes.

Such a node costs far more to start than to run, and a chain would end at each product, sum or stack. Elementwise steps
round as in a chain. Products and sums add their terms in order, so NaN and infinity spread as in the separate nodes.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ..basics.dtypes import BOOL
from ..ir.values import Node, Value
from ..rewrites import Graph
from ..rewrites.matching import operands, reduced_axes
from .formulas import REDUCTIONS, has_formula, spell
from .links import FLOATS, fixed_nodes
from .program import Code
from .tiny_program import TinyProgram
from .views import only_number

_MOST_ELEMENTS, _FEWEST_NODES = 36, 4
_PRODUCTS = frozenset(["FusedMatMul", "Gemm", "MatMul"])


def _slice(x: np.ndarray, starts: Any, stops: Any, axes: Any, steps: Any) -> np.ndarray:
    spans = {int(axis): slice(*map(int, span)) for axis, *span in zip(axes, starts, stops, steps)}
    return x[tuple(spans.get(axis, slice(None)) for axis in range(x.ndim))]


#: Each takes the result's shape, the cells of the first operand, the other operands' constants, and the attributes.
_MOVES: dict[str, Callable[..., Any]] = {
    "Expand": lambda shape, x, _: np.broadcast_to(x, shape),
    "Gather": lambda _, x, indices, axis=0: np.take(x, indices, axis),
    "Identity": lambda _, x: x,
    "Reshape": lambda shape, x, _, allowzero=0: x.reshape(shape),
    "Slice": lambda _, *arguments: _slice(*arguments),
    "Split": lambda _, x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "Tile": lambda _, x, repeats: np.tile(x, repeats),
    "Transpose": lambda _, x, perm: x.transpose(perm),
}


def fuse_tiny_tensors(graph: Graph) -> None:
    replaced: dict[Value, Value] = {}
    for (_, dtype), group in sorted(_groups(graph).items(), key=lambda item: item[0][0]):
        if not _pays(graph, group):
            continue
        p, cells, inside = TinyProgram(dtype), dict[Value, np.ndarray](), set(group)
        for node in group:
            results = _run(p, node, [cells[x] if x in cells else p.load(x) for x in _data(node)])
            cells.update(zip(node.outputs, results if node.op == "Split" else [results]))
        wanted = {y: each for y, each in cells.items() if not inside.issuperset(graph.readers(y))}
        graph.b.scope.node = group[-1].origin
        replaced.update(zip(wanted, p.emit(graph.b, wanted, replaced)))
    graph.rewrite(lambda node: [replaced.get(y, y) for y in node.outputs])


def _groups(graph: Graph) -> dict[tuple[int, np.dtype], list[Node]]:
    """By stage and type. A path that leaves a group leads to a later stage, so no group needs its own results."""
    groups, fixed = defaultdict(list), fixed_nodes(graph)
    stages, types = dict[Node, int](), dict[Node, np.dtype]()
    for node in graph.nodes:
        sources = [x.producer for x in operands(node) if x.producer in stages]
        if node not in fixed and _fits(node):
            floats = [x.dtype for x in (*_data(node), *node.outputs) if x.dtype != BOOL]
            if found := floats or [types[source] for source in sources if source in types]:
                types[node] = found[0]
        leaving = {each for each in sources if each in types and (node not in types or types[each] != types[node])}
        stages[node] = max((stages[source] + (source in leaving) for source in sources), default=0)
        if node in types:
            groups[stages[node], types[node]].append(node)
    return groups


def _pays(graph: Graph, group: list[Node]) -> bool:
    """One chain does as well, unless it would have to end before the group does."""
    inside = set(group)
    ends = [node for node in group if node.op in REDUCTIONS or node.op in ("Concat", "Gather", "Transpose")]
    cut = any(reader in inside for node in ends for reader in graph.readers(node.outputs[0]))
    return len(group) >= _FEWEST_NODES and (cut or any(node.op in _PRODUCTS for node in group))


def _data(node: Node) -> list[Value]:
    return operands(node)[:1] if node.op in _MOVES or node.op in REDUCTIONS else operands(node)


def _fits(node: Node) -> bool:
    if node.op in _MOVES:
        rest = [x.constant for x in operands(node)[1:]]
        known = all(each is not None for each in rest) and (node.op != "Slice" or len(rest) == 4)
        if not known or (node.op == "Gather" and not _in_range(node)):
            return False
    elif node.op in REDUCTIONS:
        if not reduced_axes(node):
            return False
    elif node.op in _PRODUCTS:
        if not node.attrs.keys() <= {"alpha", "transA", "transB"} or min(x.rank for x in operands(node)[:2]) < 2:
            return False
    elif node.domain or not (node.op == "Concat" or has_formula(node)):
        return False
    values = [*_data(node), *node.outputs]
    small = all(isinstance(x.size, int) and 0 < x.size <= _MOST_ELEMENTS for x in values)
    return small and any({x.dtype for x in values} <= {BOOL, each} for each in FLOATS)


def _in_range(gather: Node) -> bool:
    x, indices = operands(gather)
    size = x.shape[gather.attrs.get("axis", 0)]
    assert indices.constant is not None
    return isinstance(size, int) and all(-size <= index < size for index in indices.constant.flat)


def _run(p: TinyProgram, node: Node, inputs: list[np.ndarray]) -> Any:
    shape = [int(size) for size in node.outputs[0].shape]
    if node.op in _MOVES:
        return _MOVES[node.op](shape, inputs[0], *(x.constant for x in operands(node)[1:]), **node.attrs)
    if node.op == "Concat":
        return np.concatenate(inputs, node.attrs["axis"])
    if node.op in REDUCTIONS:
        axes = reduced_axes(node)
        return p.apply(REDUCTIONS[node.op], *np.moveaxis(inputs[0], axes, range(len(axes))).reshape(-1, *shape))
    if node.op in _PRODUCTS:
        return _product(p, *inputs, **node.attrs)
    terms = [p.term(cells, only_number(x)) for x, cells in zip(operands(node), inputs)]
    return np.broadcast_to(p.cells(spell(p, node, terms)), shape)


def _product(p: TinyProgram, left: np.ndarray, right: np.ndarray, *bias: np.ndarray, **attrs: float) -> np.ndarray:
    left = left.swapaxes(-1, -2) if attrs.get("transA") else left
    right = right.swapaxes(-1, -2) if attrs.get("transB") else right
    terms = np.moveaxis(p.apply(Code.MUL, left[..., None], right[..., None, :, :]), -2, 0)
    total = terms[0] if len(terms) == 1 else p.apply(Code.TOTAL, *terms)
    if "alpha" in attrs:
        total = p.apply(Code.MUL, total, p.numbers(attrs["alpha"]))
    return p.apply(Code.ADD, total, *bias) if bias else total
