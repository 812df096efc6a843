"""Slices and stacks of attention caches, with fewer copies.

A decoder keeps its keys and values in a tensor of rank 5 or 6. Each step takes it apart in stages and stacks it up in
stages, and in ORT every stage is a copy. These functions go straight to the source, so the stages between are unused.
"""

from collections.abc import Mapping, Sequence

from ..ir.builder import Builder
from ..ir.values import Value
from ..sizes.symbolic import Dim, same, same_shape

#: Lower ranks are left as they are written, in the forms that the rewrites look for.
STACK_RANK = 5

Spans = Mapping[int, tuple[Dim, Dim]]


def slice_at_source(b: Builder, x: Value, spans: Spans) -> Value:
    """`b.slice` with steps of 1 and no empty span. It looks through the slices, joins and new axes that made `x`."""
    spans = {a: (start, stop) for a, (start, stop) in spans.items() if not same(stop - start, x.shape[a])}
    shape = [spans[a][1] - spans[a][0] if a in spans else size for a, size in enumerate(x.shape)]
    node = x.producer
    if node is None or not spans:
        return b.slice(x, spans)
    inputs = [value for value in node.inputs if value is not None]
    if node.op == "Reshape" and (axes := _same_axes(x, inputs[0])) and axes.keys() >= spans.keys():
        return b.reshape(slice_at_source(b, inputs[0], {axes[a]: span for a, span in spans.items()}), shape)
    if node.op == "Slice" and (starts := _starts(inputs[1:])):
        whole = [(a, *spans.get(a, (0, size))) for a, size in enumerate(x.shape)]
        moved = {a: (start + starts.get(a, 0), stop + starts.get(a, 0)) for a, start, stop in whole}
        return slice_at_source(b, inputs[0], moved)
    if node.op == "Concat":
        axis = node.attrs["axis"] % x.rank
        if axis not in spans:
            return b.concat([slice_at_source(b, part, spans) for part in inputs], axis)
        start, stop = spans[axis]
        for part in inputs:
            if same(start, 0) and same(stop, part.shape[axis]):
                return slice_at_source(b, part, {**spans, axis: (start, stop)})
            start, stop = start - part.shape[axis], stop - part.shape[axis]
    return b.slice(x, spans)


def stack_at_once(b: Builder, xs: Sequence[Value], axis: int) -> Value | None:
    """A stack of tensors that were themselves joined along that axis, as one concatenation."""
    joins = [x.producer for x in xs if x.producer and x.producer.op == "Concat" and x.producer.attrs["axis"] == axis]
    if len(joins) < len(xs):
        return None
    joined = b.concat([part for join in joins for part in join.inputs if part is not None], axis)
    return b.reshape(joined, [*xs[0].shape[:axis], len(xs), *xs[0].shape[axis:]])


def _same_axes(x: Value, source: Value) -> dict[int, int]:
    """For each long axis of `x`, that of `source`, if the two differ only in axes of size 1."""
    ours, theirs = ([axis for axis, size in enumerate(each.shape) if not same(size, 1)] for each in (x, source))
    alike = same_shape([x.shape[axis] for axis in ours], [source.shape[axis] for axis in theirs])
    return dict(zip(ours, theirs)) if alike else {}


def _starts(operands: Sequence[Value]) -> dict[int, int]:
    """Where a Slice starts on each of its axes, if all of that is constant and its steps are 1."""
    known = [each.constant.tolist() for each in operands if each.constant is not None]
    if len(known) < 4 or set(known[3]) != {1} or min(known[0]) < 0:
        return {}
    return dict(zip(known[2], known[0]))
