"""Keeps the parts of a stack apart, if the stack only goes through elementwise ops to be taken apart again.

That is how an integrator treats a system of equations: it stacks their derivatives, steps, and unstacks. With the parts
apart, the whole step is one sweep of a kernel. Each element goes through the same ops, so no value changes.
"""

from itertools import accumulate
from typing import NamedTuple

from networkx.utils import UnionFind

from .. import tuning
from ..ir.elementwise import OPS
from ..ir.values import Node, Value
from ..rewrites import Graph
from ..rewrites.matching import operands
from ..sizes.symbolic import Dim, same, same_shape


class _Cut(NamedTuple):
    axis: int  # Counted from the end, as broadcasting does.
    sizes: tuple[int, ...]

    @property
    def spans(self) -> list[tuple[int, int]]:
        stops = list(accumulate(self.sizes))
        return list(zip([0, *stops], stops))


def split_stacks(graph: Graph) -> None:
    b, cuts = graph.b, _worthwhile_cuts(graph)
    parts: dict[Value, list[Value]] = {}
    stacks: dict[Value, _Cut] = {}

    def parts_of(x: Value, cut: _Cut) -> list[Value]:
        if x.rank < -cut.axis or same(x.shape[cut.axis], 1):
            return [x] * len(cut.sizes)
        return parts[x] if stacks.get(x) == cut else [b.slice(x, {cut.axis: span}) for span in cut.spans]

    def rule(node: Node) -> Value | list[Value] | None:
        inputs, result = operands(node), node.outputs[0]
        if inputs and inputs[0] in stacks and (taken := _taken(node, stacks[inputs[0]])) is not None:
            return [parts[inputs[0]][position] for position in taken]
        if result not in cuts:
            return None
        cut, pieces = cuts[result], inputs
        if node.op != "Concat":
            columns = zip(cut.sizes, zip(*(parts_of(x, cut) for x in inputs)))
            pieces = [
                b.op(node.op, *xs, shape=_resized(result, cut.axis, size), dtype=result.dtype, **node.attrs)
                for size, xs in columns
            ]
            result = b.concat(pieces, cut.axis % result.rank)
        parts[result], stacks[result] = pieces, cut
        return result

    if cuts:
        graph.rewrite(rule)


def _resized(x: Value, axis: int, size: int) -> list[Dim]:
    return [size if at == axis % x.rank else each for at, each in enumerate(x.shape)]


def _worthwhile_cuts(graph: Graph) -> dict[Value, _Cut]:
    """The stacks, and the elementwise results of them, that are joined to one that is taken apart."""
    cuts: dict[Value, _Cut] = {}
    families, taken_apart = UnionFind(), []
    for node in graph.nodes:
        inputs, result = operands(node), node.outputs[0]
        stacked = [x for x in inputs if x in cuts]
        if node.op == "Concat" and len(inputs) <= tuning.MOST_STACK_PARTS and result.dtype.kind == "f":
            axis = node.attrs["axis"] % result.rank - result.rank
            sizes = tuple(size for x in inputs if isinstance(size := x.shape[axis], int))
            if len(sizes) == len(inputs):
                cuts[result] = _Cut(axis, sizes)
        elif stacked and node.op in OPS and not node.domain and len(inputs) == len(node.inputs):
            if all(cuts[x] == cuts[stacked[0]] and same_shape(x.shape, result.shape) for x in stacked):
                cuts[result] = cuts[stacked[0]]
                families.union(result, *stacked)
        elif stacked and inputs[0] in cuts and _taken(node, cuts[inputs[0]]) is not None:
            taken_apart.append(inputs[0])
    wanted = {families[value] for value in taken_apart}
    return {value: cut for value, cut in cuts.items() if families[value] in wanted}


def _taken(node: Node, cut: _Cut) -> list[int] | None:
    """Which of the parts the node's outputs are, if they are whole parts."""
    x, *others = operands(node)
    if node.op not in ("Slice", "Split") or any(each.constant is None for each in others):
        return None
    numbers, axis = [each.constant.tolist() for each in others if each.constant is not None], cut.axis % x.rank
    if node.op == "Split":
        fits = node.attrs["axis"] % x.rank == axis and numbers == [list(cut.sizes)]
        return list(range(len(cut.sizes))) if fits else None
    return next(([at] for at, (start, stop) in enumerate(cut.spans) if numbers == [[start], [stop], [axis], [1]]), None)
