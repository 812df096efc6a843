"""Takes arguments and results apart into their tensors and a layout, and puts them together again.

A layout is hashable. Objects are put together without running any of their classes' code, as pickle does it.
"""

import dataclasses
from collections import OrderedDict, UserDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from ...private import graph_mode, keras
from . import purity
from .guards import SCALARS
from .reach import Refusal

Layout = tuple[Any, ...]  # It starts with the function that builds the value.

_EAGER, _SYMBOLIC = graph_mode.EagerTensor, graph_mode.SymbolicTensor
_HANDLES = (tf.resource, tf.variant)
_STORAGES = (object, dict, OrderedDict, list, tuple)


class Held:
    """An object that stands for itself."""

    __slots__ = ("item",)

    def __init__(self, item: Any) -> None:
        self.item = item

    def __hash__(self) -> int:
        return id(self.item)

    def __eq__(self, other: object) -> bool:
        return type(other) is Held and other.item is self.item


class _Parts:
    def __init__(self) -> None:
        self.leaves: list[Any] = []
        self.objects: list[Any] = []  # Those that stand for themselves, and the classes of the others.
        self._places: dict[int, int] = {}

    def layout(self, value: Any) -> Layout:
        kind = type(value)
        if kind is _EAGER or kind is np.ndarray or kind is _SYMBOLIC:
            at = self._places.setdefault(id(value), len(self.leaves))
            if at < len(self.leaves):
                return _leaf, at, ()
            self.leaves.append(value)
            attributes = kind is not np.ndarray and value.__dict__
            return _leaf, at, self._tensor_attributes(attributes) if attributes else ()
        if kind is tuple or kind is list:
            return _sequence, kind, *map(self.layout, value)
        if kind is dict:
            return _dict, *[(self.layout(key), self.layout(item)) for key, item in value.items()]
        if kind in SCALARS:
            return (_float, value.hex()) if kind is float else (_scalar, value, kind)
        if issubclass(kind, (np.number, np.bool_)):
            return _number, value.dtype, value.tobytes()
        return self._other(value)

    def _other(self, value: Any) -> Layout:
        raise NotImplementedError

    def _tensor_attributes(self, attributes: dict[str, Any]) -> Layout:
        kept = [each for each in attributes.items() if each[0] in keras.TENSOR_ATTRIBUTES or each[0][0] != "_"]
        return tuple((name, self.layout(item)) for name, item in sorted(kept) if item is not None)

    def _record(self, value: Any, attributes: dict[str, Any]) -> Layout | None:
        kind = type(value)
        storage: Any = purity.storage_of(kind)
        if storage not in _STORAGES or hasattr(kind, "__del__"):
            return None
        self.objects.append(kind)
        items = (
            None
            if storage is object
            else dict(storage.items(value))
            if issubclass(storage, dict)
            else [*storage.__iter__(value)]
        )
        slots = []
        for slot in purity.slots_of(kind):
            with suppress(AttributeError):
                slots.append((slot, self.layout(slot.__get__(value))))
        return _record, kind, storage, self.layout(items), self.layout(attributes), tuple(slots)


class Arguments(_Parts):
    """Records, such as dataclasses and named tuples, are taken apart. Any other object stands for itself."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.leaves, self.objects, self._places = [], [], {}
        self.whole = self.layout(args), self.layout(kwargs) if kwargs else None

    def _other(self, value: Any) -> Layout:
        kind, attributes = type(value), _attributes(value)
        if issubclass(kind, (tf.__internal__.CompositeTensor, np.ndarray)) and not issubclass(kind, tf.Variable):
            raise Refusal(f"it was given a {kind.__name__}")
        if kind.__name__ == "KerasTensor":
            raise Refusal
        if issubclass(
            kind, UserDict
        ):  # A tokenizer's has objects that are new each time. A trace that reads one fails.
            attributes = {name: each for name, each in attributes.items() if name == "data" or type(each) in SCALARS}
        is_record = issubclass(kind, (tuple, list, dict, UserDict, SimpleNamespace)) or dataclasses.is_dataclass(kind)
        if is_record and not callable(value) and (layout := self._record(value, attributes)):
            return layout
        self.objects.append(value)
        return _held, Held(value)


class Results(_Parts):
    """What was there before the call stands for itself, and all else is taken apart."""

    def __init__(self, value: Any, is_old: Callable[[Any], bool], settled: Callable[[Any], Any] = lambda x: x) -> None:
        super().__init__()
        self._is_old, self._settled = is_old, settled
        self.whole = self.layout(value)

    def layout(self, value: Any) -> Layout:
        value = self._settled(value)
        if self._is_old(value) and type(value) is not tuple:
            return _held, Held(value)
        if type(value) is np.ndarray or issubclass(type(value), np.generic):
            raise Refusal("it returns one of NumPy's values")
        if type(value) in (_EAGER, _SYMBOLIC) and value.dtype in _HANDLES:
            raise Refusal("it returns a handle")
        return super().layout(value)

    def _other(self, value: Any) -> Layout:
        kind = type(value)
        if kind is tf.DType:
            return _held, Held(value)
        if kind.__module__.startswith(("tensorflow.", "keras.", "tf_keras.")) or not (
            layout := self._record(value, _attributes(value))
        ):
            raise Refusal(f"it returns a {kind.__name__}")
        return layout


def _attributes(value: Any) -> dict[str, Any]:
    return dict(object.__getattribute__(value, "__dict__")) if type(value).__dictoffset__ else {}


def build(layout: Layout, leaves: Sequence[Any]) -> Any:
    return layout[0](layout, leaves)


def _leaf(layout: Layout, leaves: Sequence[Any]) -> Any:
    leaf = leaves[layout[1]]
    for name, item in layout[2]:
        setattr(leaf, name, build(item, leaves))
    return leaf


def _sequence(layout: Layout, leaves: Sequence[Any]) -> Any:
    return layout[1]([each[0](each, leaves) for each in layout[2:]])


def _dict(layout: Layout, leaves: Sequence[Any]) -> Any:
    return {build(key, leaves): build(item, leaves) for key, item in layout[1:]}


def _scalar(layout: Layout, _: Sequence[Any]) -> Any:
    return layout[1]


def _float(layout: Layout, _: Sequence[Any]) -> Any:
    return float.fromhex(layout[1])


def _number(layout: Layout, _: Sequence[Any]) -> Any:
    return np.frombuffer(layout[2], layout[1])[0]


def _held(layout: Layout, _: Sequence[Any]) -> Any:
    return layout[1].item


def _record(layout: Layout, leaves: Sequence[Any]) -> Any:
    _, kind, storage, items, attributes, slots = layout
    items = build(items, leaves)
    maker = SimpleNamespace if issubclass(kind, SimpleNamespace) else storage
    record = tuple.__new__(kind, items) if storage is tuple else maker.__new__(kind)
    if storage is list:
        list.extend(record, items)
    for key, item in items.items() if issubclass(storage, dict) else ():
        storage.__setitem__(record, key, item)
    if len(attributes) > 1:
        object.__getattribute__(record, "__dict__").update(build(attributes, leaves))
    for slot, item in slots:
        slot.__set__(record, build(item, leaves))
    return record
