"""Which nodes a kernel can take, and how each reads and writes its tensors."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate
from typing import cast

from .. import tuning
from ..basics.dtypes import FLOAT32
from ..ir.builder import Builder
from ..ir.values import Node, Value
from ..kernels.terms import NAMES, Expression, where
from ..rewrites.matching import attribute, made_by, operands, reduced_axes
from ..sizes.symbolic import Dim, Shape, hint, product, same
from . import grids
from .formulas import HELD_AS, formula, has_formula
from .views import View, Views, broadcast, dense_strides, has_known_shape, in_order, part_of, slice_steps

#: The op of a node that only the fuser makes, to write a body's result where its loop or branch wants it.
COPY = "Copy"
REDUCTIONS = {"ReduceSum": "add", "ReduceProd": "mul", "ReduceMax": "max", "ReduceMin": "min"}


class Setting(enum.Enum):
    """Where a graph stands. The more often its nodes run, the more it is worth to keep them from ORT."""

    CLUSTER = enum.auto()
    BODY = enum.auto()  # Of a loop or branch that ORT runs.
    KERNEL = enum.auto()  # A body that is one kernel with its loop or branch, so that no node may be left over.


@dataclass(eq=False)
class Link:
    """Work over one grid, which a sweep can join with others. A node has one, or one for each part of its results."""

    node: Node
    grid: Shape
    reads: list[View]
    write: View
    compute: Callable[..., Expression] = lambda x: x  # From what it reads, to what it writes.
    combine: str = ""  # See `Store`.
    #: If there are any, the other reads are indices into the first: each with its count and stride, and whether it is
    #: moved into that range. If not, a negative one counts from the end.
    picks: Sequence[tuple[Dim, Dim, bool]] = ()
    counts: bool = False  # `compute` takes the position in the result too.
    #: For each read, the link that could hand it over in a register.
    feeders: list[Link | None] = field(default_factory=list)

    @property
    def result(self) -> Value:
        return self.write.base

    @property
    def size(self) -> int:
        return hint(product(self.grid))


def fixed_nodes(nodes: Sequence[Node]) -> set[Node]:
    """Those that follow from constants alone, which ORT computes as it loads the model."""
    found: set[Node] = set()
    for node in nodes:
        inputs = operands(node)
        if inputs and not node.domain and all(x.constant is not None or x.producer in found for x in inputs):
            found.add(node)
    return found


def find_links(nodes: Sequence[Node], setting: Setting, excluded: set[Node]) -> dict[Node, list[Link]]:
    views, found, complete = Views(nodes), dict[Node, list[Link]](), dict[Value, Link]()
    for node in nodes:
        if node in excluded or not (links := links_of(node, views, setting)):
            continue
        found[node] = links
        for link in links:
            link.feeders = [complete.get(read.base) if read.whole else None for read in link.reads]
            if link.write.whole:
                complete[link.result] = link
    return found


def links_of(node: Node, views: Views, setting: Setting) -> list[Link]:
    """There are none if a kernel cannot take the node, or had better not."""
    y = node.outputs[0]
    values = [y] if y in views else [*operands(node), y]
    if node.domain or not all(x.dtype in HELD_AS and has_known_shape(x) for x in values):
        return []
    if y in views:
        wanted = setting is Setting.KERNEL or (y in views.reshaped and len(node.outputs) == 1)
        links = [Link(node, z.shape, [views.of(z, z.shape)], in_order(z)) for z in node.outputs if wanted]
    elif node.op == COPY or has_formula(node):
        links = [Link(node, y.shape, [views.read(x, y.shape) for x in operands(node)], in_order(y))]
        if node.op != COPY:
            links[0].compute = formula(node)
    elif node.op in REDUCTIONS:
        links = list(_reduction(node, views))
    else:
        links = list(_OTHERS[node.op](node, views, setting)) if node.op in _OTHERS else []
    for link in links:
        _collapse(link)
    return links


def _collapse(link: Link) -> None:
    """Shifts act as strides do here: an axis that has one merges with no other."""
    views = [*link.reads, link.write]
    link.grid, found = grids.collapse(
        link.grid, [each for view in views for each in (view.strides, view.shifts) if each]
    )
    strides = iter(found)
    *link.reads, link.write = (
        View(view.base, view.offset, view.strides and next(strides), view.whole, view.shifts and next(strides))
        for view in views
    )


def _reduction(node: Node, views: Views) -> Iterator[Link]:
    x, y = operands(node)[0], node.outputs[0]
    if x.dtype in NAMES and (axes := reduced_axes(node)):
        strides = dense_strides([1 if axis in axes else size for axis, size in enumerate(x.shape)])
        yield Link(node, x.shape, [views.read(x, x.shape)], View(y, 0, strides, False), combine=REDUCTIONS[node.op])


def _concat(node: Node, views: Views, setting: Setting) -> Iterator[Link]:
    parts, whole, axis = operands(node), in_order(node.outputs[0]), node.attrs["axis"]
    if len(parts) <= tuning.MOST_FUSED_PARTS or setting is Setting.KERNEL:
        for x, start in zip(parts, accumulate((x.shape[axis] for x in parts), initial=0)):
            write = part_of(whole, start * whole.strides[axis], whole.strides, x.shape)
            yield Link(node, x.shape, [views.read(x, x.shape)], write)


def _pad(node: Node, views: Views, setting: Setting) -> Iterator[Link]:
    (x, widths, *fill), whole = operands(node), in_order(node.outputs[0])
    if node.attrs or len(fill) != 1 or widths.constant is None or (widths.constant < 0).any():
        return
    shape: list[Dim] = list(whole.base.shape)
    corner: Dim = 0
    for axis, (before, after) in enumerate(widths.constant.reshape(2, -1).T.tolist()):
        for start, width in ((0, before), (before + x.shape[axis], after)):
            if width:
                slab = (*shape[:axis], width, *shape[axis + 1 :])
                write = part_of(whole, corner + start * whole.strides[axis], whole.strides, slab)
                yield Link(node, slab, [views.of(fill[0], slab)], write)
        shape[axis], corner = x.shape[axis], corner + before * whole.strides[axis]
    yield Link(node, x.shape, [views.read(x, x.shape)], part_of(whole, corner, whole.strides, x.shape))


def _tile(node: Node, views: Views, setting: Setting) -> Iterator[Link]:
    (x, repeats), y = operands(node), node.outputs[0]
    if repeats.known is not None:
        source = views.of(x, x.shape)
        grid = tuple(size for pair in zip(repeats.known.tolist(), x.shape) for size in pair)
        read = source._replace(strides=tuple(step for stride in source.strides for step in (0, stride)), whole=False)
        yield Link(node, grid, [read], View(y, 0, dense_strides(grid), True))


def _gather(node: Node, views: Views, setting: Setting) -> Iterator[Link]:
    (x, indices), y = operands(node), node.outputs[0]
    axis, source, index = node.attrs.get("axis", 0) % x.rank, views.of(x, x.shape), views.of(indices, indices.shape)
    before, along, after = source.strides[:axis], source.strides[axis], source.strides[axis + 1 :]
    if node.op == "Gather":
        spread = (0,) * len(before) + index.strides + (0,) * len(after)
        index = index._replace(strides=spread, whole=index.whole and same(y.size, indices.size))
    data = part_of(source, source.offset, before + (0,) * (y.rank - x.rank + 1) + after, y.shape)
    yield Link(node, y.shape, [data, index], in_order(y), picks=[(x.shape[axis], along, False)])


def _moving_slice(node: Node, views: Views, setting: Setting) -> Iterator[Link]:
    """Its starts come from the data. Its translator has a guard for those that would cut it short."""
    (x, starts, *_), y, steps = operands(node), node.outputs[0], slice_steps(node)
    if starts.known is not None or not steps or min(steps.values()) < 0:
        return
    source, first = views.of(x, x.shape), views.of(starts, starts.shape)
    strides = [stride * steps.get(axis, 1) for axis, stride in enumerate(source.strides)]
    reads = [part_of(source, source.offset, strides, y.shape)]
    reads += [part_of(first, first.offset + at * first.strides[0], [0] * y.rank, y.shape) for at in range(len(steps))]
    picks = [(x.shape[axis] - (y.shape[axis] - 1) * step, source.strides[axis], True) for axis, step in steps.items()]
    yield Link(node, y.shape, reads, in_order(y), picks=picks)


def _range(node: Node, views: Views, setting: Setting) -> Iterator[Link]:
    (start, _, step), y = operands(node), node.outputs[0]
    if y.dtype.kind == "i":
        reads = [views.of(start, y.shape), views.of(step, y.shape)]
        yield Link(node, y.shape, reads, in_order(y), lambda x, by, at: x + by * at.cast(x.dtype), counts=True)


def _product(node: Node, views: Views, setting: Setting) -> Iterator[Link]:
    """Terms are added in order, and none is skipped, so NaN and infinity spread as in ORT."""
    (x, z), y = operands(node), node.outputs[0]
    if min(x.rank, z.rank) < 2 or y.dtype not in NAMES:
        return
    (*batch, rows, columns), depth = y.shape, x.shape[-1]
    short = isinstance(depth, int) and depth <= tuning.SHORTEST_PRODUCT  # It is an elementwise op then.
    if not short and not takes_product(x, y, setting):
        return
    left, right = views.of(x, (*batch, rows, depth), far=not short), views.of(z, (*batch, depth, columns))
    if hint(right.strides[-1]) not in (0, 1) and hint(rows) >= tuning.ROWS_TO_PACK and not short:
        right = broadcast(in_order(z), z, (*batch, depth, columns))
    (*by_left, down, across), (*by_right, along, beside) = left.strides, right.strides
    lefts, rights = (*by_left, down, 0), (*by_right, 0, beside)
    if short:
        reads = [part_of(left, left.offset + at * across, lefts, y.shape) for at in range(depth)]
        reads += [part_of(right, right.offset + at * along, rights, y.shape) for at in range(depth)]
        yield Link(node, y.shape, reads, in_order(y), _sum_of_products)
    else:
        grid, write = (*y.shape, depth), View(y, 0, (*dense_strides(y.shape), 0), False)
        reads = [part_of(v, v.offset, by, grid) for v, by in ((left, (*lefts, across)), (right, (*rights, along)))]
        yield Link(node, grid, reads, write, lambda a, b: a * b, "dot" if y.dtype.kind == "f" else "add")


def takes_product(x: Value, y: Value, setting: Setting) -> bool:
    """Whether a kernel computes the product `y` whose left operand is `x`, and not ORT."""
    (rows, columns), depth = y.shape[-2:], x.shape[-1]
    most = {Setting.CLUSTER: 0, Setting.BODY: tuning.PRODUCT_IN_BODY, Setting.KERNEL: tuning.PRODUCT_IN_KERNEL}[setting]
    return hint(y.size * depth) <= most or hint(rows * columns * depth) <= tuning.TINY_PRODUCT or is_narrow(x, y)


def is_narrow(x: Value, y: Value) -> bool:
    """Whether `x` is a large transpose, which ORT would copy although the product reads it only once or twice."""
    (rows, columns), (tallest, widest) = y.shape[-2:], tuning.NARROW_PRODUCT_BYTES
    if not made_by(x, "Transpose") or attribute(x, "perm")[-2:] != [x.rank - 1, x.rank - 2]:
        return False
    b = cast(Builder, y.b)
    if y.dtype != FLOAT32 or b.target.instructions == "portable" or hint(x.size) <= tuning.LARGEST_TRANSPOSE:
        return False
    if not isinstance(rows, int) or not isinstance(columns, int) or rows % 4 or columns % 16:
        return False
    return 4 * rows <= tallest and 4 * columns <= widest and bool(grids.divisor(x.shape[-1], *tuning.PRODUCT_BLOCK))


def _sum_of_products(*factors: Expression) -> Expression:
    pairs, zero = zip(factors[: len(factors) // 2], factors[len(factors) // 2 :]), factors[0].like(0)
    if zero.kind == "f":
        return reduce(lambda total, pair: pair[0].muladd(pair[1], total), pairs, zero)
    return reduce(lambda total, pair: total + pair[0] * pair[1], pairs, zero)


def picked(index: Expression, count: Expression, moved: bool) -> Expression:
    """What one of `Link.picks` makes of an index."""
    index = index.cast("int64")
    return index.apply("max", 0).apply("min", count - 1) if moved else where(index < 0, index + count, index)


_OTHERS: dict[str, Callable[[Node, Views, Setting], Iterator[Link]]] = {
    "Concat": _concat,
    "Gather": _gather,
    "GatherElements": _gather,
    "MatMul": _product,
    "Pad": _pad,
    "Range": _range,
    "Slice": _moving_slice,
    "Tile": _tile,
}
