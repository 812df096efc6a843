"""Guards: each holds something that a call read, and names it when it has changed."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from ...private import cpython
from ...private.cpython import Words

SCALARS = frozenset([type(None), bool, int, float, complex, str, bytes])
ABSENT: Any = type("Absent", (), {})()

IsTraced = Callable[[Any], bool]


class Change(NamedTuple):
    source: str  # As the program would write it, such as `block.heads[2].rate`.
    is_for_good: bool  # If not, it may be this thread's alone.


def same(one: Any, other: Any) -> bool:
    """Numbers, texts and tuples by value, and the rest by identity."""
    if one is other:
        return True
    kind = type(one)
    if kind is not type(other):
        return False
    if kind is tuple:
        return len(one) == len(other) and all(map(same, one, other))
    if kind in (float, complex) or issubclass(kind, np.number):
        return repr(one) == repr(other)
    return kind in SCALARS and bool(one == other)


class Guard:
    """While its `words` and the items of its `views` stay as they are, so does what it guards.

    One without words is asked in every call.
    """

    source: str
    words: Words = None
    views: Sequence[Iterable[Any]] = ()
    is_for_good = True

    def change(self) -> str | None:
        raise NotImplementedError

    def undo(self, is_traced: IsTraced) -> None:
        """Put back what a trace has replaced with an object of its own."""


class Fields(Guard):
    def __init__(self, source: str, read: Callable[[], Any], words: Words = None, is_for_good: bool = True) -> None:
        self.source, self.words, self.is_for_good = source, words, is_for_good
        self._read, self.held = read, read()

    def change(self) -> str | None:
        now = self._read()
        if not same(now, self.held):
            return self.source
        self.held = now  # While it lives, nothing else can take its address.
        return None


class Cell(Fields):
    def __init__(self, source: str, cell: Any) -> None:
        def read() -> Any:
            try:
                return cell.cell_contents
            except ValueError:
                return ABSENT

        super().__init__(source, read, cpython.content_of(cell))
        self._cell = cell

    def undo(self, is_traced: IsTraced) -> None:
        if is_traced(self._read()):
            self._cell.cell_contents = self.held


class Items(Fields):
    """All that a list, a dict, a set or a deque holds. `storage` is which of them it is."""

    def __init__(self, source: str, container: Any, storage: Any) -> None:
        is_dict = issubclass(storage, dict)
        views = [storage.keys(container), storage.values(container)] if is_dict else [_View(storage, container)]
        if not is_dict and type(container).__iter__ is storage.__iter__:
            views = [container]
        super().__init__(source, lambda: tuple(chain.from_iterable(views)))
        self._container, self._storage, self._is_dict = container, storage, is_dict
        version = cpython.version_of(container, True) if is_dict and storage is not OrderedDict else None
        self.words, self.views = version or cpython.length_of(container), () if version or not self.held else views

    def entries(self) -> Iterable[tuple[Any, Any]]:
        half = len(self.held) // 2
        return zip(self.held[:half], self.held[half:]) if self._is_dict else enumerate(self.held)

    def undo(self, is_traced: IsTraced) -> None:
        if self._storage is not set and is_traced(self._read()):
            self._storage.clear(self._container)
            if self._is_dict:
                self._storage.update(self._container, self.entries())
            else:
                self._storage.extend(self._container, self.held)


class _View:
    """The items that a container really has, whatever its class makes of iteration."""

    def __init__(self, storage: Any, container: Any) -> None:
        self._storage, self._container = storage, container

    def __iter__(self) -> Any:
        return self._storage.__iter__(self._container)


class Namespace(Guard):
    """The entries of an object, a class or a module that code has named, and the absence of those that it lacks."""

    def __init__(self, source: str, entries: dict[str, Any], is_of_an_instance: bool) -> None:
        self.source, self._entries, self.held = source, entries, dict(entries)
        self.globals: set[str] = set()  # The names that functions of this module have read.
        self.attributes: set[str] = set()  # Those that code has read on any object. All namespaces share the set.
        self.is_named: Callable[[Any], bool] | None = None  # In their place, where code computes the names.
        self.is_the_programs = False  # Its code can get at the attributes.
        self.words = cpython.version_of(entries, is_of_an_instance)
        if self.words is None:
            self.words, self.views = cpython.length_of(entries), (entries, entries.values())

    def _now(self) -> dict[str, Any]:
        return self._entries.copy()

    def _named(self, entries: dict[str, Any]) -> set[str]:
        named = entries.keys() & self.attributes | entries.keys() & self.globals
        return named.union(filter(self.is_named, entries)) if self.is_named else named

    def fill_in(self, names: set[str], but: set[str]) -> list[str]:
        """Hold the new values of those of these entries that were absent or None, and return their names."""
        now = self._now()
        new = [name for name in now.keys() & names if name not in but and self.held.get(name) is None]
        self.held.update({name: now[name] for name in new})
        return new

    def trim(self) -> None:
        """Let go of what no code has named."""
        self.held = {name: self.held[name] for name in self._named(self.held)}

    def change(self) -> str | None:
        now, held = self._now(), self.held
        for name in self._named(now) | self._named(held):
            if not same(now.get(name, ABSENT), held.get(name, ABSENT)):
                return self.source_of(name)
        return None

    def source_of(self, name: str) -> str:
        return f"{self.source}.{name}" if self.source else name

    def undo(self, is_traced: IsTraced) -> None:
        for name, value in self._now().items():
            if value is not self.held.get(name) and is_traced(value):
                if name in self.held:
                    self._entries[name] = self.held[name]
                else:
                    del self._entries[name]


class ThreadNamespace(Namespace):
    """A `threading.local`, as the thread at hand sees it. To Keras, None is the same as no entry."""

    is_for_good = False

    def __init__(self, source: str, local: Any, skips_none: bool) -> None:
        super().__init__(source, local.__dict__, True)
        self._local, self._skips_none, self.words, self.views = local, skips_none, None, ()
        self.held, self._agreed = self._now(), (ABSENT,)

    def _now(self) -> dict[str, Any]:
        return {name: each for name, each in self._local.__dict__.items() if each is not None or not self._skips_none}

    def change(self) -> str | None:
        entries = self._local.__dict__
        now = (*entries, *entries.values())
        if len(now) == len(self._agreed) and all(map(is_, now, self._agreed)):
            return None
        if not (source := super().change()):
            self._agreed = now
        return source


class Guards:
    """All those of one trace. A quick look, which runs in C, says which of them to ask."""

    def __init__(self, guards: Sequence[Guard]) -> None:
        self._polled = [each for each in guards if each.words is None]
        self._owners = [each for each in guards for _ in each.words or ()]
        self._read = cpython.reader([word for each in guards for word in each.words or ()])
        self._viewed = [each for each in guards if each.words and each.views]
        self._views = [view for each in self._viewed for view in each.views]
        self._words, self._items = b"", [ABSENT]

    def change(self) -> Change | None:
        words, suspects = self._read(), self._polled
        if words == self._words and all(map(is_, chain.from_iterable(self._views), self._items)):
            return _first_change(suspects)
        items = list(chain.from_iterable(self._views))
        if len(items) != len(self._items) or not all(map(is_, items, self._items)):
            suspects = suspects + self._viewed
        now, before = np.frombuffer(words, np.uint64), np.frombuffer(self._words, np.uint64)
        moved = [self._owners[at] for at in np.flatnonzero(now != before)] if self._words else self._owners
        if not (change := _first_change(dict.fromkeys(moved + suspects))):
            self._words, self._items = words, items
        return change


def _first_change(guards: Iterable[Guard]) -> Change | None:
    for guard in guards:
        if source := guard.change():
            return Change(source, guard.is_for_good)
    return None
