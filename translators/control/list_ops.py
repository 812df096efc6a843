"""The ops on lists and optional values. Each takes the builder, its node, and the node's operands."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from ..basics.dtypes import BOOL, FLOAT32, HALVES, INT32, INT64, from_tensorflow
from ..basics.errors import Unsupported, require
from ..graphdef import nodes
from ..graphdef.nodes import NodeDef
from ..ir.builder import Builder
from ..ir.values import Value
from ..ops.indexing import checked
from ..sizes.symbolic import Dim, maximum, never_negative, same
from . import integers, lists
from .integers import check
from .lists import DeclaredShape, Earlier, Item, Maybe, Put, Scatter, Span, TensorList

VARIANT = tf.variant.as_datatype_enum

LIST_OPS: dict[str, Callable[..., Item | list[Item]]] = {}

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")


def is_list_op(node: NodeDef) -> bool:
    return node.op in LIST_OPS and VARIANT in (*nodes.input_types(node), *nodes.output_types(node))


def _handles(*ops: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        LIST_OPS.update(dict.fromkeys(ops, function))
        return function

    return register


def _expect(item: Item, kind: type[_T]) -> _T:
    if not isinstance(item, kind):
        raise Unsupported(f"needs a {kind.__name__}, got a {type(item).__name__}")
    return item


def _held_as(dtype: int) -> np.dtype | None:
    if dtype == VARIANT:
        return None
    result = from_tensorflow(dtype)
    return FLOAT32 if result in HALVES else result


def _list(node: NodeDef, item: Item) -> TensorList:
    elements = _expect(item, TensorList)
    if "element_dtype" in node.attr:
        require(_held_as(node.attr["element_dtype"].type) is elements.dtype, "the list has another type")
    return elements


def _declared(b: Builder, shape: Value) -> DeclaredShape:
    if shape.rank == 0:
        require(integers.agree(b, [integers.scalar(b, shape)], [-1]), "a scalar that stands for a shape must be -1")
        return None
    require(shape.rank == 1, f"a shape must be a vector, got shape {list(shape.shape)}")
    sizes: list[Any] = integers.elements(b, shape).tolist()
    sizes = [None if not integers.from_data(size) and size == -1 else size for size in sizes]
    for size in sizes:
        if size is not None:
            check(b, size, f"a list's elements cannot have shape {sizes}")
    return tuple(sizes)


def _length(b: Builder, count: Value) -> Dim:
    length = integers.scalar(b, count)
    check(b, length, f"a list cannot have {length} elements")
    return maximum(length, 0) if integers.from_data(length) else length


def _position(b: Builder, index: Value, length: Dim | None) -> Dim:
    position = integers.scalar(b, index)
    for bound in [position] if length is None else [position, length - position - 1]:
        check(b, bound, f"position {position} is outside a list of {length} elements")
    return position


def _fitting(b: Builder, elements: TensorList, item: Item, declared: DeclaredShape = None) -> Item:
    """The item, once its shape is known to suit the list."""
    lists.merged(b, lists.merged(b, elements.declared, declared), item.shape if isinstance(item, Value) else ())
    return item


def _written(elements: TensorList, write: lists.Write, length: Dim) -> TensorList:
    return replace(elements, writes=(*elements.writes, write), length=length)


@_handles("TensorListReserve")
def reserve(b: Builder, node: NodeDef, shape: Value, count: Value) -> Item:
    return TensorList(_held_as(node.attr["element_dtype"].type), _declared(b, shape), _length(b, count))


@_handles("EmptyTensorList")
def empty(b: Builder, node: NodeDef, shape: Value, most: Value) -> Item:
    capacity = integers.scalar(b, most)
    unlimited = not integers.from_data(capacity) and capacity == -1
    dtype = _held_as(node.attr["element_dtype"].type)
    return TensorList(dtype, _declared(b, shape), 0, capacity=None if unlimited else capacity)


@_handles("TensorListFromTensor")
def from_tensor(b: Builder, node: NodeDef, x: Item, shape: Value) -> Item:
    x = _expect(x, Value)
    require(x.rank, "needs rank 1 or more, got a scalar")
    declared = _declared(b, shape)
    lists.merged(b, declared, x.shape[1:])
    return TensorList(_held_as(node.attr["element_dtype"].type), declared, x.shape[0], lists.stacked(x))


@_handles("TensorListLength")
def length_of(b: Builder, node: NodeDef, handle: Item) -> Item:
    return b.const(_list(node, handle).length, INT32)


@_handles("TensorListElementShape")
def element_shape(b: Builder, node: NodeDef, handle: Item) -> Item:
    declared, dtype = _list(node, handle).declared, from_tensorflow(node.attr["shape_type"].type)
    return b.const(-1 if declared is None else [-1 if size is None else size for size in declared], dtype)


@_handles("TensorListGetItem")
def get_item(b: Builder, node: NodeDef, handle: Item, index: Value, shape: Value) -> Item:
    elements, declared = _list(node, handle), _declared(b, shape)
    return _fitting(b, elements, lists.read(b, elements, _position(b, index, elements.length), declared), declared)


@_handles("TensorListSetItem")
def set_item(b: Builder, node: NodeDef, handle: Item, index: Value, item: Item) -> Item:
    elements = _list(node, handle)
    grows = "resize_if_index_out_of_bounds" in node.attr and node.attr["resize_if_index_out_of_bounds"].b
    if grows and elements.popped:
        raise Unsupported("a list grows after it was popped")
    position = _position(b, index, None if grows else elements.length)
    length = maximum(elements.length, position + 1) if grows else elements.length
    return _written(elements, Put(position, _fitting(b, elements, item)), length)


@_handles("TensorListPushBack")
def push_back(b: Builder, node: NodeDef, handle: Item, item: Item) -> Item:
    elements = _list(node, handle)
    if elements.capacity is not None:
        check(b, elements.capacity - elements.length - 1, f"a list of at most {elements.capacity} elements is full")
    return _written(elements, Put(elements.length, _fitting(b, elements, item)), elements.length + 1)


@_handles("TensorListPopBack")
def pop_back(b: Builder, node: NodeDef, handle: Item, shape: Value) -> list[Item]:
    elements = _list(node, handle)
    last = elements.length - 1
    check(b, last, "pops from an empty list")
    if elements.writes and not isinstance(elements.stored, Earlier):
        elements = lists.flushed(b, elements)
    return [replace(elements, length=last, popped=True), lists.read(b, elements, last, _declared(b, shape))]


@_handles("TensorListStack")
def stack(b: Builder, node: NodeDef, handle: Item, shape: Value) -> Item:
    elements, count = _list(node, handle), nodes.attribute(node, "num_elements").i
    require(count == -1 or integers.agree(b, [count], [elements.length]), f"a list does not have {count} elements")
    return _whole(b, elements, _declared(b, shape))


def _whole(b: Builder, elements: TensorList, declared: DeclaredShape) -> Value:
    declared = lists.merged(b, elements.declared, declared)
    if lists.complete(declared) is None:  # TensorFlow takes the shape from an element, and raises if there is none.
        check(b, elements.length - 1, "the shape of an empty list's elements is unknown")
        first = elements.writes[0] if elements.writes and elements.stored is None else None
        if isinstance(first, Span):
            check(b, first.rows.length - 1, "the shape of a list's elements is unknown")
        elif isinstance(first, Scatter) and all(isinstance(write, Scatter) for write in elements.writes):
            positions = b.concat([lists.as_scatter(b, write).positions for write in elements.writes], 0)
            b.guard(b.reduce("Sum", b.cast(positions >= 0, FLOAT32), [0]) > 0)
    result = lists.as_tensor(b, elements, declared)
    lists.merged(b, declared, result.shape[1:])
    return result


@_handles("TensorListConcatV2")
def concatenate(b: Builder, node: NodeDef, handle: Item, shape: Value, leading: Value) -> list[Item]:
    elements, declared = _list(node, handle), _declared(b, shape)
    if not leading.empty:
        raise Unsupported("joins a list by given lengths")
    require(declared is None or declared, "cannot join scalars")
    # An element that was never written counts as no rows, or raises.
    pending = elements.writes[0] if len(elements.writes) == 1 and elements.stored is None else None
    rows = pending.rows if isinstance(pending, Span) else None if elements.writes else elements.stored
    if not isinstance(rows, lists.Rows) or not integers.agree(b, [rows.length], [elements.length]):
        raise Unsupported("joins a list that may have elements that were never written")
    check(b, elements.length - 1, "joins an empty list")
    whole = _whole(b, elements, declared and (None, *declared[1:]))
    require(whole.rank > 1, "cannot join scalars")
    count, size, *rest = whole.shape
    return [integers.reshape(b, whole, [count * size, *rest]), b.full([count], size, INT64)]


@_handles("TensorListGather")
def gather(b: Builder, node: NodeDef, handle: Item, indices: Value, shape: Value) -> Item:
    elements = _list(node, handle)
    if indices.rank != 1 or indices.empty:
        raise Unsupported(f"needs a vector of positions, got shape {list(indices.shape)}")
    whole = _whole(b, elements, _declared(b, shape))
    with integers.guessing(b):
        return b.gather(whole, checked(b, indices, elements.length))


@_handles("TensorListScatterIntoExistingList")
def scatter_into(b: Builder, node: NodeDef, handle: Item, x: Item, indices: Value) -> Item:
    elements, x = _list(node, handle), _expect(x, Value)
    require(x.rank and integers.agree(b, indices.shape, x.shape[:1]), "needs a position for each row")
    lists.merged(b, elements.declared, x.shape[1:])
    length = elements.length
    if indices.constant is not None and not elements.popped:
        length = maximum(length, int(indices.constant.max(initial=-1)) + 1)
    with integers.guessing(b):  # A position from the data that would lengthen the list is left to TensorFlow.
        return _written(elements, Scatter(b.cast(checked(b, indices, length), INT64), x), length)


@_handles("TensorListScatterV2")
def scatter(b: Builder, node: NodeDef, x: Item, indices: Value, shape: Value, count: Value) -> Item:
    length = integers.scalar(b, count)
    unknown = not integers.from_data(length) and length == -1
    if unknown and indices.constant is None:
        raise Unsupported("the length of a list depends on the positions written")
    blank = TensorList(
        _held_as(node.attr["element_dtype"].type), _declared(b, shape), 0 if unknown else _length(b, count)
    )
    result = _expect(scatter_into(b, node, blank, x, indices), TensorList)
    require(unknown or integers.agree(b, [result.length], [blank.length]), "a position is outside the list")
    return result


@_handles("TensorListResize")
def resize(b: Builder, node: NodeDef, handle: Item, count: Value) -> Item:
    elements, length = _list(node, handle), integers.scalar(b, count)
    check(b, length, f"a list cannot have {length} elements")
    if same(length, elements.length):
        return elements
    if never_negative(length - elements.length) and not elements.popped:
        return replace(elements, length=length)
    if integers.from_data(elements.length - length):
        b.scope.check(elements.length - length)
    elif length > elements.length:
        raise Unsupported("a list grows after it was popped")
    writes = tuple(w for w in elements.writes if not (isinstance(w, Put) and never_negative(w.position - length)))
    elements = replace(elements, writes=writes)
    if not isinstance(elements.stored, Earlier):
        elements = lists.flushed(b, elements)
    return replace(elements, length=length, popped=True)


@_handles("Identity", "Snapshot", "StopGradient")
def identity(b: Builder, node: NodeDef, item: Item) -> Item:
    return item


@_handles("IdentityN")
def identities(b: Builder, node: NodeDef, *items: Item) -> list[Item]:
    return list(items)


@_handles("ZerosLike")
def zeros_like(b: Builder, node: NodeDef, item: Item) -> Item:
    if isinstance(item, Maybe):
        return item.mapped(item.present, lambda part: zeros_like(b, node, part))
    if isinstance(item, Value):
        return b.full(item.shape, 0, item.dtype)
    if item.dtype is None:
        raise Unsupported("makes zeros like a list of lists")
    shape = lists.element_shape(item)
    zeros = None
    if shape is not None and lists.complete(item.declared) is None:  # The zeros still know their shape.
        zeros = lists.Rows(b.full(shape, 0, item.dtype), (np.zeros((), np.int64),), item.length)
    return TensorList(item.dtype, item.declared, item.length, zeros)


@_handles("AddN")
def add_n(b: Builder, node: NodeDef, *items: Item) -> Item:
    return reduce(lambda left, right: _sum(b, _expect(left, TensorList), _expect(right, TensorList)), items)


def _sum(b: Builder, left: TensorList, right: TensorList) -> TensorList:
    """The gradient of a read is a list with one element. Adding it to another is one more write to that."""
    require(left.dtype is right.dtype and integers.agree(b, [left.length], [right.length]), "two lists do not match")
    declared = lists.merged(b, left.declared, right.declared)
    for total, part in ((left, right), (right, left)):
        if part.stored is None and not part.popped and _only_adds(part.writes):
            return replace(
                total, declared=declared, writes=(*total.writes, *(w._replace(adds=True) for w in part.writes))
            )
    one, other = (lists.as_tensor(b, each, declared) for each in (left, right))
    require(integers.agree(b, one.shape, other.shape), "the elements of two lists differ in shape")
    return TensorList(left.dtype, declared, left.length, lists.stacked(one + other))


def _only_adds(writes: tuple[lists.Write, ...]) -> bool:
    """Whether these writes to a list of zeros give the same if each adds."""
    first = [w for w in writes[:1] if not isinstance(w, Scatter) or same(w.positions.size, 1)]
    return all(write.adds for write in writes[len(first) :])


@_handles("OptionalNone")
def optional_none(b: Builder, node: NodeDef) -> Item:
    return Maybe(b.const(False, BOOL), None)


@_handles("OptionalFromValue")
def optional_from_value(b: Builder, node: NodeDef, *items: Item) -> Item:
    return Maybe(b.const(True, BOOL), items)


@_handles("OptionalHasValue")
def optional_has_value(b: Builder, node: NodeDef, optional: Item) -> Item:
    return reduce(operator.or_, [form.present for form in _expect(optional, Maybe).forms()])


@_handles("OptionalGetValue")
def optional_get_value(b: Builder, node: NodeDef, optional: Item) -> list[Item]:
    forms, shapes = _expect(optional, Maybe).forms(), nodes.decode(node.attr["output_shapes"])

    def fits(item: Item, shape: Sequence[int] | None, dtype: int) -> bool:
        if not isinstance(item, Value):
            return _held_as(dtype) is None
        return _held_as(dtype) is item.dtype and (shape is None or len(shape) == item.rank)

    types = nodes.output_types(node)
    maybe = next((form for form in forms if all(map(fits, form.items or (), shapes, types))), forms[0])
    require(maybe.items is not None and len(maybe.items) == len(shapes), "the optional value is missing")
    for item, shape, dtype in zip(maybe.items or (), shapes, types):
        require(_held_as(dtype) is (item.dtype if isinstance(item, Value) else None), "the value has another type")
        if isinstance(item, Value) and shape is not None:
            lists.merged(b, tuple(None if size < 0 else size for size in shape), item.shape)
    b.guard(maybe.present)
    return list(maybe.items or ())
