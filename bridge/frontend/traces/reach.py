"""All that a call's code can have read, with a guard for each part.

Code gets at an object only from its arguments, its globals and its closure, by way of items and of attributes that it
names. So the walk follows a name from every object that has it, just before code uses that name for the first time.
Each guard therefore holds its value from before the call could change it, and a change afterwards is an effect.
"""

import _thread
import functools
import re
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

import numpy as np
import tensorflow as tf
import wrapt
import xxhash

from ...private import cpython, graph_mode, keras
from . import origins, purity
from .guards import ABSENT, SCALARS, Cell, Fields, Guard, Items, Namespace, ThreadNamespace
from .origins import Origin

_MOST_OBJECTS = 100_000

#: Python uses these without naming them.
_PROTOCOLS = frozenset(
    {name for kind in (np.ndarray, dict, float, property) for name in dir(kind) if name.startswith("__")}
    | {f"__{name}__" for name in ("call", "getattr", "enter", "exit", "next", "missing", "instancecheck", "tf_tensor")}
)
_INTERPRETERS = re.compile(
    "__(dict|weakref|doc|class|module|builtins|globals|spec|loader|path|annotations|slotnames|warningregistry)__|_abc_impl"
    "|_tfbridge_.*"
)
_SELF_CONTAINED = ("inspect", "logging", "weakref", "numpy")  # What libraries keep in their objects decides no answer.
_PROXY = getattr(wrapt, "BaseObjectProxy", wrapt.ObjectProxy)
_CACHE = type(functools.cache(len))

#: Built-in objects that only pass a call on, with the attributes that say where to.
_FORWARDERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.MethodWrapperType: ("__self__",),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.partial: ("func", "args", "keywords"),
}


class Refusal(Exception):
    """Why no trace can stand in for a call."""


@functools.lru_cache(maxsize=8192)
def _matters(name: object) -> bool:
    return type(name) is str and not (keras.BOOKKEEPING.fullmatch(name) or _INTERPRETERS.fullmatch(name))


class Reach:
    """Where a method takes `strict`, that is true for the program's code: all that it gets at must be understood."""

    def __init__(self) -> None:
        self.guards: list[Guard] = []
        self.arrays: list[np.ndarray] = []
        self.has_retracing_function = False
        self._names = set(filter(_matters, _PROTOCOLS)) | {graph_mode.WRAPPED_ITEMS}
        self._strict_names = {graph_mode.WRAPPED_ITEMS}
        self._seen: dict[int, tuple[Any, bool]] = {}
        self._todo: deque[tuple[Any, str, bool]] = deque()
        self._namespaces: dict[int, Namespace] = {}  # By their dicts.
        self._parts: dict[int, Any] = {}  # The guard of each object's attributes, and of each container's items.
        self._items: dict[int, Items] = {}
        self._origins: dict[Namespace, Origin | None] = {}  # Of those that are read by attribute. None for an instance.
        self._holders: dict[str, list[Namespace]] = defaultdict(list)
        self._functions: dict[int, list[Any]] = defaultdict(list)  # By their code.
        self._running: set[int] = set()
        self._opened: set[int] = set()
        self._settings: list[Namespace] = []
        self._all_names = False

    def has(self, item: Any) -> bool:
        """Whether it is known to have been there before the call."""
        return id(item) in self._seen

    def has_function(self, code: types.CodeType) -> bool:
        return id(code) in self._functions

    def add(self, item: Any, source: str, strict: bool) -> None:
        self._push(item, source, strict)
        self._walk()

    def add_thread_settings(self, local: Any) -> None:
        self._seen[id(local)] = local, True
        self._settings.append(self._keep(ThreadNamespace("Keras's settings", local, True)))

    def add_setting(self, name: str) -> None:
        for namespace in self._settings if _matters(name) else ():
            namespace.globals.add(name)

    def add_names(self, names: Iterable[Any], strict: bool) -> None:
        known = self._strict_names if strict else self._names
        for name in names:
            if name not in known and _matters(name):
                known.add(name), self._names.add(name)  # type: ignore[func-returns-value]
                for namespace in self._holders.get(name, ()):
                    self._follow(namespace, name)
        self._walk()

    def add_globals(self, frame: types.FrameType, names: Iterable[str], strict: bool) -> None:
        module = self._module(frame.f_globals)
        for name in filter(_matters, names):
            namespace = module if name in module.held or not strict else self._module(frame.f_builtins)
            module.globals.add(name), namespace.globals.add(name)  # type: ignore[func-returns-value]
            self._push(namespace.held.get(name), namespace.source_of(name), strict)
        self._walk()

    def add_surface(self, entries: dict[str, Any], names: Iterable[str]) -> None:
        """Guard a function's globals, and what it takes from those that are modules, but nothing deeper."""
        module, names = self._module(entries), set(filter(_matters, names))
        module.globals |= names
        for name in names & entries.keys():
            if type(entries[name]) is types.ModuleType and not names.isdisjoint(vars(entries[name])):
                self._module(vars(entries[name])).globals |= names & vars(entries[name]).keys()

    def add_code(self, code: types.CodeType) -> None:
        """It is about to run for the first time."""
        self._running.add(id(code))
        for function in self._functions.get(id(code), ()):
            self._open(function)
        self._walk()

    def add_all_names(self, item: Any = ABSENT) -> None:
        """Code computes the names of the attributes that it reads: of this object, or else of any."""
        if item is ABSENT:
            self._all_names, namespaces = True, list(self._origins)
        else:
            self.add(type(item), type(item).__name__, False)
            owners = [item, *(item if issubclass(type(item), type) else type(item)).__mro__]
            namespaces = [self._parts[id(each)] for each in owners if id(each) in self._parts]
        for namespace in namespaces:
            self._name_all(namespace)
        self._walk()

    def accept_first_uses(self) -> None:
        """Keras fills in some attributes when it first needs them. That is no effect: it would not do so again."""
        for namespace, origin in list(self._origins.items()):
            if origin in (None, Origin.KERAS, Origin.TENSORFLOW) and namespace.is_named is None:
                for name in namespace.fill_in(self._names, self._strict_names):
                    self._follow(namespace, name)
        self._walk()

    def finish(self) -> list[Guard]:
        for guard in self.guards:
            if isinstance(guard, Namespace):
                guard.trim()
        return self.guards

    def attributes_of_instances(self) -> list[dict[str, Any]]:
        return [namespace.held for namespace, origin in self._origins.items() if origin is None]

    def _push(self, item: Any, source: str, strict: bool) -> None:
        if type(item) not in SCALARS:
            self._todo.append((item, source, strict))

    def _walk(self) -> None:
        while self._todo:
            item, source, strict = self._todo.popleft()
            seen = self._seen.get(id(item))
            if seen is None or (strict and not seen[1]):
                self._seen[id(item)] = item, strict
                self._visit(item, source, strict, seen is None)
        if len(self._seen) > _MOST_OBJECTS:
            raise Refusal(f"can read more than {_MOST_OBJECTS} objects")

    def _keep(self, guard: Any) -> Any:
        self.guards.append(guard)
        return guard

    def _visit(self, item: Any, source: str, strict: bool, is_new: bool) -> None:
        kind = type(item)
        if kind is types.FunctionType:
            self._visit_function(item, source, strict, is_new)
        elif issubclass(kind, types.ModuleType):
            origin = origins.of_module(vars(item).get("__name__"))
            if strict or origin not in (Origin.SYSTEM, Origin.BRIDGE):
                self._parts[id(item)] = self._by_attribute(self._module(vars(item)), origin, strict)
                self._push(kind, kind.__name__, False)
        elif issubclass(kind, type):
            self._visit_class(item, source, strict, is_new)
        elif issubclass(kind, _PROXY):
            self._push(item.__wrapped__, source, strict)
        elif kind is types.BuiltinFunctionType:
            if item.__self__ is None or issubclass(type(item.__self__), (types.ModuleType, type)):
                self._require(not strict or purity.is_pure(item), source)
            self._push(None if type(item.__self__) is types.ModuleType else item.__self__, source, strict)
        elif not issubclass(kind, tf.Tensor):
            self._require(not strict or not issubclass(kind, purity.KEEP_PYTHON_STATE), source)
            self.has_retracing_function |= purity.retraces(item)
            self._visit_content(item, source, strict, is_new)
            self._visit_attributes(item, source, strict)

    def _visit_function(self, function: Any, source: str, strict: bool, is_new: bool) -> None:
        origin = origins.of_code(function.__code__)
        if strict and str(function.__module__).startswith("numpy"):
            self._require(purity.is_pure(function), source)
        if is_new:
            self._functions[id(function.__code__)].append(function)
            if origin is Origin.PROGRAM:
                self._parts[id(function)] = self._instance(function, function.__dict__, function.__name__)
            if id(function.__code__) in self._running:
                self._open(function)

    def _open(self, function: Any) -> None:
        if id(function) in self._opened:
            return
        self._opened.add(id(function))
        name, origin = function.__qualname__, origins.of_code(function.__code__)
        strict = origin is Origin.PROGRAM
        read = functools.partial(attrgetter("__code__", "__defaults__", "__kwdefaults__"), function)
        if origin not in (Origin.BRIDGE, Origin.TENSORFLOW):
            self._keep(Fields(f"the code or the defaults of {name}", read, cpython.code_and_defaults_of(function)))
            self._push(read()[1:], f"the defaults of {name}", strict)
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            guard = Cell(variable, cell)
            if origin not in (Origin.BRIDGE, Origin.TENSORFLOW):
                self._push(self._keep(guard).held, variable, strict)
            elif callable(guard.held):  # A decorator's.
                self._push(guard.held, variable, False)

    def _visit_class(self, kind: type, source: str, strict: bool, is_new: bool) -> None:
        self._require(not strict or purity.is_pure(kind), source)
        if is_new and (entries := cpython.class_dict(kind)) is not None and kind is not graph_mode.SymbolicTensor:
            origin, name = origins.of_module(entries.get("__module__")), kind.__qualname__
            if origin not in (Origin.BRIDGE, Origin.PURE):
                namespace = self._namespace(entries, name, False)
                self._parts[id(kind)] = self._by_attribute(namespace, origin, origin is not Origin.TENSORFLOW)
                self._keep(Fields(f"the bases of {name}", lambda: kind.__mro__, cpython.bases_of(kind)))
                for each in (*kind.__mro__[1:], type(kind)):
                    self._push(each, each.__qualname__, False)

    def _visit_content(self, item: Any, source: str, strict: bool, is_new: bool) -> None:
        """What it holds as an instance of a built-in class."""
        kind = type(item)
        storage = next((each for each in (OrderedDict, dict, list, set, deque) if issubclass(kind, each)), None)
        if storage:
            if is_new:
                self._items[id(item)] = self._keep(Items(source, item, storage))
            for key, value in self._items[id(item)].entries():
                self._push(key, source, strict)
                self._push(value, f"{source}[{key!r}]" if type(key) in SCALARS else f"{source}[...]", strict)
            if issubclass(kind, defaultdict):
                self._push(item.default_factory, source, strict)
        elif issubclass(kind, (tuple, frozenset)):
            for at, value in enumerate((tuple if issubclass(kind, tuple) else frozenset).__iter__(item)):
                self._push(value, f"{source}[{at}]", strict)
        elif issubclass(kind, np.ndarray):
            if item.dtype.hasobject or kind is not np.ndarray:
                raise Refusal(f"reads {source}, which is no plain array")
            if is_new:
                self.arrays.append(item)
                self._keep(Fields(source, lambda: _fingerprint(item)))
        elif forwarder := next((each for each in kind.__mro__ if each in _FORWARDERS), None):
            for name in _FORWARDERS[forwarder]:
                self._push(getattr(item, name), source, strict and name != "__func__")
        elif kind is types.MappingProxyType:
            self._push(cpython.proxied(item), source, strict)
        elif strict and kind is _CACHE:
            self._keep(Fields(f"the cache of {source}", lambda: tuple(sorted(cpython.cached_by(item), key=id))))
            self._push(cpython.cached_by(item), source, True)
        elif strict and issubclass(kind, _thread._local):
            self._parts[id(item)] = self._by_attribute(self._keep(ThreadNamespace(source, item, False)), None, True)
        elif strict:
            is_numpys = callable(item) and str(getattr(item, "__module__", "")).startswith("numpy")
            self._require(purity.is_pure(item) if is_numpys else purity.is_constant(kind), source)

    def _visit_attributes(self, item: Any, source: str, strict: bool) -> None:
        kind = type(item)
        self._push(kind, kind.__qualname__, False)
        origin = origins.of_module(kind.__module__)
        is_of_no_concern = origin in (Origin.TENSORFLOW, Origin.BRIDGE) or kind.__module__ in _SELF_CONTAINED
        if origin is Origin.TENSORFLOW and callable(item) and not issubclass(kind, purity.TF_FUNCTION):
            for value in filter(callable, getattr(item, "__dict__", {}).values()):  # A decorator's.
                self._push(value, source, False)
        if issubclass(kind, _thread._local) or (is_of_no_concern and not strict and not issubclass(kind, list)):
            return
        if id(item) not in self._parts and kind.__dictoffset__ and kind is not _CACHE:
            entries = object.__getattribute__(item, "__dict__")
            namespace = self._parts[id(item)] = self._instance(item, entries, keras.layer_name(entries) or source)
            if kind is types.SimpleNamespace:  # It is compared and printed in C.
                self._name_all(namespace)
        if not is_of_no_concern and (slots := purity.slots_of(kind)):
            guard = self._keep(Fields(source, lambda: tuple(_slot(each, item) for each in slots)))
            for slot, value in zip(slots, guard.held):
                self._push(value, f"{source}.{slot.__name__}", strict)

    def _instance(self, item: Any, entries: dict[str, Any], source: str) -> Namespace:
        read: Callable[[], Any] = lambda: (type(item), object.__getattribute__(item, "__dict__"))  # noqa: E731
        self._keep(Fields(f"the class of {source}", read, cpython.class_and_dict_of(item, entries)))
        return self._by_attribute(self._namespace(entries, source, True), None, True)

    def _module(self, entries: dict[str, Any]) -> Namespace:
        name = entries.get("__name__", "")
        return self._namespace(entries, "" if name in ("__main__", "builtins") else name, False)

    def _namespace(self, entries: dict[str, Any], source: str, is_of_an_instance: bool) -> Namespace:
        if id(entries) not in self._namespaces:
            self._namespaces[id(entries)] = self._keep(Namespace(source, entries, is_of_an_instance))
        return self._namespaces[id(entries)]

    def _by_attribute(self, namespace: Namespace, origin: Origin | None, is_the_programs: bool) -> Namespace:
        if namespace not in self._origins:
            self._origins[namespace], namespace.attributes = origin, self._names
            for name, value in namespace.held.items():
                if type(value) not in SCALARS:
                    self._holders[name].append(namespace)
        namespace.is_the_programs |= is_the_programs
        for name in namespace.held.keys() & self._names:
            self._follow(namespace, name)
        if self._all_names:
            self._name_all(namespace)
        return namespace

    def _follow(self, namespace: Namespace, name: str) -> None:
        value = namespace.held[name]
        strict = namespace.is_the_programs and name in self._strict_names
        if self._origins[namespace] is None and type(value) in (types.BuiltinFunctionType, functools.partial):
            strict = True  # Keras would call it unseen.
        self._push(value, namespace.source_of(name), strict)

    def _name_all(self, namespace: Namespace) -> None:
        origin = self._origins[namespace]
        if namespace.is_named is None and namespace.is_the_programs:
            namespace.is_named = _matters
            for name in filter(_matters, namespace.held) if origin in (None, Origin.PROGRAM, Origin.SYSTEM) else ():
                self._push(namespace.held[name], namespace.source_of(name), not name.startswith("__"))

    def _require(self, is_understood: bool, source: str) -> None:
        if not is_understood:
            raise Refusal(f"uses {source}, which may have an effect or a state of its own")


def _slot(slot: Any, item: Any) -> Any:
    try:
        return slot.__get__(item)
    except AttributeError:
        return ABSENT


def _fingerprint(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, array.dtype, xxhash.xxh3_128_digest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
