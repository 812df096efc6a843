"""TensorFlow's lists and optional values, which exist only at compile time. In the model there are only tensors.

A list is its stored rows and a log of the writes since. A write costs nothing until the whole list is needed, and a
loop hands each turn's writes out as scan outputs, so no turn copies a list.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from ..basics.dtypes import INT64
from ..basics.errors import Invalid, Unsupported
from ..ir.builder import Builder
from ..ir.values import Value
from ..ops.complex import partwise
from ..ops.indexing import scatter_rows
from ..sizes.symbolic import Dim, Shape, never_negative, same
from . import integers

#: What is known of the shape of a list's elements. None stands for an unknown rank or size.
DeclaredShape: TypeAlias = tuple[Dim | None, ...] | None


class Rows(NamedTuple):
    """`length` items of one structure.

    `steps` has an entry for each tensor of `item`. Where it is None, the tensor is a stack of all the rows' tensors.
    Elsewhere it is the first row's, and each later row's is greater by that step, which mostly is 0.
    """

    item: Item
    steps: tuple[np.ndarray | None, ...]
    length: Dim


class Put(NamedTuple):
    """A write of one element. If it `adds`, the element is increased, as in the sum of two gradients."""

    position: Dim
    item: Item
    adds: bool = False


class Span(NamedTuple):
    """Writes to `start`, `start + step` and so on."""

    start: Dim
    step: int
    rows: Rows
    adds: bool = False


class Scatter(NamedTuple):
    """Writes to any `positions`, in order. One of -1 writes nothing."""

    positions: Value
    items: Value
    adds: bool = False


Write: TypeAlias = Put | Span | Scatter


@dataclass(eq=False)
class Earlier:
    """All that a list held at the start of a loop's turn. It notes which positions the turn reads."""

    before_loop: TensorList
    recent: list[tuple[Dim, Value]] = field(default_factory=list)  # What the latest turns wrote, and where.
    reads: list[Dim | None] = field(default_factory=list)  # None stands for all.


@dataclass(frozen=True, eq=False)
class TensorList:
    """An element that was never written reads as zeros."""

    dtype: np.dtype | None  # None if its elements are lists or optional values.
    declared: DeclaredShape
    length: Dim
    stored: Rows | Earlier | None = None
    writes: tuple[Write, ...] = ()
    capacity: Dim | None = None
    popped: bool = False  # It may store elements beyond its length.


@dataclass(frozen=True, eq=False)
class Maybe:
    """An optional value, in which a branch keeps what its gradient needs.

    Two branches may keep tensors of different ranks or types in the same one. It then has a form for each, of which at
    most one is present.
    """

    present: Value
    items: tuple[Item, ...] | None
    other_form: Maybe | None = None

    def forms(self) -> list[Maybe]:
        return [self, *(self.other_form.forms() if self.other_form else ())]

    def parts(self) -> list[Item]:
        return [*(self.items or ()), *([self.other_form] if self.other_form else ())]

    def mapped(self, present: Value, change: Callable[[Item], Item]) -> Maybe:
        """With each of its `parts` changed, in their order."""
        items = self.items and tuple(map(change, self.items))
        return Maybe(present, items, self.other_form and cast(Maybe, change(self.other_form)))


Item: TypeAlias = Value | TensorList | Maybe


def stacked(x: Value) -> Rows:
    return Rows(x, (None,), x.shape[0])


def tensors_of(item: Item) -> list[Value]:
    """The tensors of an item that has been `settled`."""
    if isinstance(item, Value):
        return [item]
    if isinstance(item, Maybe):
        return [item.present, *(tensor for part in item.parts() for tensor in tensors_of(part))]
    return tensors_of(item.stored.item) if isinstance(item.stored, Rows) else []


def with_tensors(item: Item, tensors: Iterator[Value]) -> Item:
    """The same structure around other tensors."""
    if isinstance(item, Value):
        return next(tensors)
    if isinstance(item, Maybe):
        return item.mapped(next(tensors), lambda part: with_tensors(part, tensors))
    if isinstance(rows := item.stored, Rows):
        return replace(item, stored=rows._replace(item=with_tensors(rows.item, tensors)))
    return item


def sizes_of(item: Item) -> list[Dim]:
    """The sizes in the structure of an item that has been `settled`."""
    if isinstance(item, Value):
        return list(item.shape)
    if isinstance(item, Maybe):
        return [size for part in item.parts() for size in sizes_of(part)]
    own = [size for size in (item.length, item.capacity, *(item.declared or ())) if size is not None]
    return [*own, item.stored.length, *sizes_of(item.stored.item)] if isinstance(item.stored, Rows) else own


def merged(b: Builder, declared: DeclaredShape, other: DeclaredShape) -> DeclaredShape:
    if declared is None or other is None:
        return other if declared is None else declared
    pairs = [(left, right) for left, right in zip(declared, other) if left is not None and right is not None]
    if len(declared) != len(other) or not integers.agree(b, [pair[0] for pair in pairs], [pair[1] for pair in pairs]):
        raise Invalid(f"a list of elements of shape {list(declared)} cannot hold shape {list(other)}")
    return tuple(right if left is None else left for left, right in zip(declared, other))


def complete(declared: DeclaredShape) -> Shape | None:
    sizes = [size for size in declared or () if size is not None]
    return tuple(sizes) if declared is not None and len(sizes) == len(declared) else None


def element_shape(elements: TensorList) -> Shape | None:
    """The shape of the list's tensors, if it has any or declares one."""
    for part in (*elements.writes, elements.stored):
        part = part.rows if isinstance(part, Span) else part
        if isinstance(part, Earlier) and (shape := element_shape(part.before_loop)) is not None:
            return shape
        if isinstance(part, Scatter):
            return part.items.shape[1:]
        if isinstance(part, (Put, Rows)) and isinstance(part.item, Value):
            return part.item.shape[isinstance(part, Rows) and part.steps[0] is None :]
    return complete(elements.declared)


def read(b: Builder, elements: TensorList, position: Dim, declared: DeclaredShape) -> Item:
    """The element at a position that has been checked."""
    stored = elements.stored
    for write in reversed(elements.writes):
        if isinstance(write, Put) and isinstance(position - write.position, int):
            if not same(position, write.position):
                continue
            if not write.adds:
                return write.item
        stored = _applied(b, elements)
        break
    if isinstance(stored, Earlier):
        for at, item in stored.recent:
            if same(at, position):
                return item
        stored.reads.append(position)
        return read(b, stored.before_loop, position, declared)
    if stored is None:
        return _zeros(b, elements, [], declared)
    if integers.from_data(beyond := stored.length - position - 1):
        b.scope.check(beyond)
    elif beyond < 0:
        raise Unsupported("reads an element that a list gained without a write")
    pairs = zip(tensors_of(stored.item), stored.steps)
    return with_tensors(stored.item, iter([_row(b, tensor, step, position) for tensor, step in pairs]))


def settled(b: Builder, item: Item) -> Item:
    """The same item with no log in any of its lists."""
    if isinstance(item, Maybe):
        return item.mapped(item.present, lambda part: settled(b, part))
    return item if isinstance(item, Value) else flushed(b, item)


def flushed(b: Builder, elements: TensorList) -> TensorList:
    return replace(elements, stored=_applied(b, elements), writes=())


def as_tensor(b: Builder, elements: TensorList, declared: DeclaredShape = None) -> Value:
    """The stack of all elements."""
    rows = _applied(b, elements)
    if rows is None:
        return _zeros(b, elements, [elements.length], declared)
    if elements.popped:
        integers.check(b, rows.length - elements.length, "a list is longer than its rows")
        return _first_rows(b, dense(b, rows), elements.length)
    return _padded(b, dense(b, rows), elements.length)


def dense(b: Builder, rows: Rows) -> Value:
    x, step = rows.item, rows.steps[0] if rows.steps else None
    if not isinstance(x, Value):
        raise Unsupported("a list of lists is written other than by pushing")
    if step is None:
        return x
    if step.any():
        numbers = integers.reshape(b, b.arange(rows.length, x.dtype), [rows.length, *[1] * x.rank])
        return numbers * b.const(step, x.dtype) + x
    return b.expand(b.unsqueeze(x, 0), [rows.length, *x.shape])


def as_scatter(b: Builder, write: Write) -> Scatter:
    if isinstance(write, Put):
        return Scatter(b.dims([write.position]), dense(b, _one_row(write.item)), write.adds)
    if isinstance(write, Span):
        return Scatter(b.arange(write.rows.length) * write.step + write.start, dense(b, write.rows), write.adds)
    return write


def joined(b: Builder, parts: Sequence[Value]) -> Value:
    if not all(integers.agree(b, part.shape[1:], parts[0].shape[1:]) for part in parts):
        raise Unsupported("the elements of a list differ in shape")
    return b.concat(parts, 0)


def _applied(b: Builder, elements: TensorList) -> Rows | None:
    """The rows after all writes. There may be fewer than the list's length, and the others are zeros."""
    rows, length = elements.stored, elements.length
    if isinstance(rows, Earlier):
        rows.reads.append(None)
        rows = _applied(b, rows.before_loop)
    if elements.writes and elements.popped:
        raise Unsupported("a list is both written to and popped")
    for write in elements.writes:
        span = (
            Span(write.position, 1, _one_row(settled(b, write.item)), write.adds) if isinstance(write, Put) else write
        )
        if isinstance(span, Span) and span.step == -1:
            span = Span(span.start - span.rows.length + 1, 1, stacked(_reversed(b, dense(b, span.rows))), span.adds)
        if isinstance(span, Span) and span.step == 1:
            if same(span.start, 0) and (rows is None or (same(span.rows.length, length) and not span.adds)):
                rows = span.rows
                continue
            if rows is not None and same(span.start, rows.length):
                rows = stacked(joined(b, [dense(b, rows), dense(b, span.rows)]))
                continue
        scatter = as_scatter(b, write)
        whole = b.full([0, *scatter.items.shape[1:]], 0, scatter.items.dtype) if rows is None else dense(b, rows)
        rows = stacked(_scattered(b, whole, scatter, length, spare=not isinstance(write, Put)))
    if rows is not None and isinstance(rows.item, Value) and not elements.popped and not same(rows.length, length):
        rows = stacked(_padded(b, dense(b, rows), length))
    return rows


def _scattered(b: Builder, whole: Value, scatter: Scatter, length: Dim, spare: bool) -> Value:
    """With a `spare` row at the end, a write to -1 does no harm, and one such keeps the scatter from being empty."""
    positions, items, adds = scatter
    if not integers.agree(b, whole.shape[1:], items.shape[1:]):
        raise Unsupported("the elements of a list differ in shape")
    if spare and not never_negative(positions.size - 1):
        positions, items = b.concat([positions, b.dims([-1])], 0), _padded(b, items, items.shape[0] + 1)
    result = scatter_rows(b, _padded(b, whole, length + spare), positions, items, "add" if adds else "none")
    return _first_rows(b, result, length)


def _one_row(item: Item) -> Rows:
    return Rows(item, tuple(np.zeros((), np.int64) for _ in tensors_of(item)), 1)


def _row(b: Builder, tensor: Value, step: np.ndarray | None, position: Dim) -> Value:
    if step is None:
        return b.reshape(tensor, tensor.shape[1:]) if same(tensor.shape[0], 1) else _gathered(b, tensor, position)
    if not step.any():
        return tensor
    if tensor.known is None:
        return tensor + b.const(_times(step, position), tensor.dtype)
    return b.const(tensor.known.astype(object) + _times(step, position), tensor.dtype)


def _gathered(b: Builder, tensor: Value, position: Dim) -> Value:
    if tensor.empty:
        return b.full(tensor.shape[1:], 0, tensor.dtype)
    return b.gather(tensor, b.const(position, INT64))


def _times(step: np.ndarray, factor: Dim) -> np.ndarray:
    return np.array([each * factor for each in step.ravel().tolist()], object).reshape(step.shape)


def _zeros(b: Builder, elements: TensorList, leading: Iterable[Dim], declared: DeclaredShape) -> Value:
    shape = complete(merged(b, elements.declared, declared))
    if shape is None or elements.dtype is None:
        raise Unsupported("reads an element that was never written, and whose shape is unknown")
    return b.full([*leading, *shape], 0, elements.dtype)


def _padded(b: Builder, x: Value, length: Dim) -> Value:
    if same(x.shape[0], length):
        return x
    return b.concat([x, b.full([length - x.shape[0], *x.shape[1:]], 0, x.dtype)], 0)


def _first_rows(b: Builder, x: Value, count: Dim) -> Value:
    if same(x.shape[0], count):
        return x
    bounds = [b.dims([each]) for each in (0, count, 0)]
    return partwise(b, lambda rows: b.op("Slice", rows, *bounds, shape=[count, *rows.shape[1:]]), x)


def _reversed(b: Builder, x: Value) -> Value:
    bounds = [b.dims([each]) for each in (-1, -(2**62), 0, -1)]
    return partwise(b, lambda rows: b.op("Slice", rows, *bounds, shape=rows.shape), x)
