"""Words in CPython's objects that change whenever the object does. Reading hundreds of them takes a microsecond.

Each function gives their addresses, or None where this Python has no such word. The caller keeps the object alive.
"""

import ctypes
import gc
import sys
from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any, cast

import numpy as np

Words = list[int] | None

_WORD = 8
_TYPE, _FIRST_FIELD, _DICT_VERSION, _SET_SIZE, _MANAGED_DICT = 8, 16, 24, 24, -24  # Offsets.
_HEAP_TYPE, _IMMUTABLE_TYPE, _HAS_MANAGED_DICT = 1 << 9, 1 << 8, 1 << 4  # Flags of a class.


def _at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _offset(sample: Any, field: Any, size: int) -> int | None:
    return next((at for at in range(0, size, _WORD) if _at(id(sample) + at) == id(field)), None)


def _is_laid_out_as_expected() -> bool:
    if sys.implementation.name != "cpython" or object.__basicsize__ != _FIRST_FIELD or sys.maxsize < 2**32:
        return False
    cell, items, members, entries = CellType(sys), [1, 2, 3], {1, 2, 3}, {1: 2}
    members.pop()
    fields = [_at(id(each) + _FIRST_FIELD) for each in (cell, items, entries)]
    return fields == [id(sys), 3, 1] and _at(id(members) + _SET_SIZE) == 2 and _at(id(cell) + _TYPE) == id(CellType)


def _dicts_have_versions() -> bool:
    entries = {1: 2}
    before = _at(id(entries) + _DICT_VERSION)
    entries[1] = 3
    return sys.version_info < (3, 14) and _at(id(entries) + _DICT_VERSION) != before


def _sample(a: int = 1, *, b: int = 2) -> None: ...


_KNOWN = _is_laid_out_as_expected()
_VERSIONS = _KNOWN and _dicts_have_versions()
_FUNCTION_FIELDS = [
    _offset(_sample, field, FunctionType.__basicsize__) if _KNOWN else None
    for field in (_sample.__code__, _sample.__defaults__, _sample.__kwdefaults__)
]
_MRO = _offset(bool, bool.__mro__, type.__basicsize__ // 2) if _KNOWN else None


def _words(item: Any, *offsets: int | None) -> Words:
    return [id(item) + cast(int, each) for each in offsets] if _KNOWN and None not in offsets else None


def version_of(entries: dict[Any, Any], is_of_an_instance: bool = False) -> Words:
    """From 3.13 on, an instance writes to its dict without telling it."""
    works = _VERSIONS and not (is_of_an_instance and sys.version_info >= (3, 13))
    return _words(entries, _DICT_VERSION) if works else None


def length_of(container: Any) -> Words:
    """Of a list, a dict, a set or a deque."""
    return _words(container, _SET_SIZE if issubclass(type(container), set) else _FIRST_FIELD)


def content_of(cell: CellType) -> Words:
    return _words(cell, _FIRST_FIELD)


def code_and_defaults_of(function: FunctionType) -> Words:
    return _words(function, *_FUNCTION_FIELDS)


def bases_of(kind: type) -> Words:
    return _words(kind, _MRO)


def class_and_dict_of(instance: Any, attributes: dict[str, Any]) -> Words:
    kind = type(instance)
    offset = _MANAGED_DICT if kind.__flags__ & _HAS_MANAGED_DICT else max(kind.__dictoffset__, 0)
    return _words(instance, _TYPE, offset) if _KNOWN and _at(id(instance) + offset) == id(attributes) else None


def reader(addresses: Sequence[int]) -> Callable[[], bytes]:
    """A function that gives the words at these addresses."""
    if not addresses:
        return bytes
    start, end = min(addresses), max(addresses) + _WORD
    memory = {"version": 3, "typestr": "<u8", "shape": ((end - start) // _WORD,), "data": (start, True)}
    words = np.asarray(type("Memory", (), {"__array_interface__": memory})())
    indices = (np.array(addresses) - start) // _WORD
    return lambda: words[indices].tobytes()


def class_dict(kind: type) -> dict[str, Any] | None:
    """The dict behind `vars(kind)`, or None for a class that cannot be changed."""
    if not kind.__flags__ & _HEAP_TYPE or kind.__flags__ & _IMMUTABLE_TYPE:
        return None
    return cast(dict[str, Any], gc.get_referents(type.__dict__["__dict__"].__get__(kind))[0])


def own_bytes(kind: type) -> int:
    """What an instance holds beyond one of its base class, less its dict and its list of weak references."""

    def size(each: type) -> int:
        return (
            each.__basicsize__ + each.__itemsize__ - _WORD * ((each.__dictoffset__ > 0) + (each.__weakrefoffset__ > 0))
        )

    if kind.__base__ is None:
        return 0
    trailing_dict = bool(kind.__itemsize__ and kind.__dictoffset__ and not kind.__base__.__dictoffset__)
    return 0 if trailing_dict else size(kind) - size(kind.__base__)


def proxied(proxy: Any) -> Any:
    """The mapping behind a `MappingProxyType`."""
    return gc.get_referents(proxy)[0]


def cached_by(function: Any) -> list[Any]:
    """The function behind an `lru_cache`, with all that it has been given and has returned."""
    is_bounded = function.cache_info().maxsize is not None  # Its dict then holds only the links of a list.
    found = [each for each in gc.get_referents(function) if each is not vars(function) and not isinstance(each, type)]
    return [
        each
        for each in found
        if not (is_bounded and type(each) is dict and "_lru_list_elem" in repr({*map(type, each.values())}))
    ]
