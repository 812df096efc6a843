"""Wraps the eager calls of `tf.function`s, concrete functions and loaded signatures."""

import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

import tensorflow as tf

from ... import logs, private
from ...native.direct import plans
from ...runtime import background
from ..graphs import plugin
from . import eager, shortcuts
from .dispatcher import Dispatcher
from .shortcuts import Rehearsed, Shortcuts

_ATTRIBUTE = "_tfbridge_dispatcher"  # On a traced function. None if it is left as it is.

_shortcuts: WeakKeyDictionary[Any, Shortcuts] = WeakKeyDictionary()
_traced_before: frozenset[str] = frozenset()


@cache
def install() -> bool:
    """Once, and for good: with the bridge off, the wrappers pass calls on. Returns whether they are in place."""
    global _traced_before
    try:
        private.check_call_internals()
        plans.bind()
        _traced_before = private.function_names()
    except Exception as error:
        logs.warn_once(f"calls of tf.function stay unwrapped, since TensorFlow {tf.__version__} has changed: {error!r}")
        return False
    private.wrap_flat_calls(_call_flat)
    for kind in private.function_classes():
        kind.__call__ = _with_shortcuts(kind.__call__)
    return True


def are_wrapped() -> bool:
    settings = plugin.current()
    return settings is not None and settings.wrap_calls


def _call_flat(function: Any, /, *inputs: Any) -> Any:
    """Every call of a traced function ends here, with its captured tensors among its inputs."""
    dispatcher = function.__dict__.get(_ATTRIBUTE, ...)
    if shortcuts.rehearsing and threading.get_ident() in shortcuts.rehearsing:
        raise Rehearsed(function, dispatcher if isinstance(dispatcher, Dispatcher) else None, inputs)
    if dispatcher is None or not private.is_eager():
        return private.call_flat(function, *inputs)
    if dispatcher is ...:
        dispatcher = function.__dict__.setdefault(_ATTRIBUTE, _new_dispatcher(function))
    if dispatcher is None or dispatcher.is_idle:
        function.__dict__[_ATTRIBUTE] = None
        return private.call_flat(function, *inputs)
    return dispatcher.call(function, inputs)


def _new_dispatcher(function: Any) -> Dispatcher | None:
    if (settings := plugin.current()) and settings.wrap_calls:
        with background.contained():
            return Dispatcher(function, settings, private.definition(function).signature.name not in _traced_before)
    return None


def _with_shortcuts(call: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call)
    def wrapper(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        known = _shortcuts.get(function)
        if known and are_wrapped() and eager.is_ordinary() and (result := known.call(function, args, kwargs)):
            return result[0]
        chosen_calls = eager.chosen_calls
        result = call(function, *args, **kwargs)
        if eager.chosen_calls != chosen_calls and eager.is_ordinary():
            with background.contained():
                _shortcuts.setdefault(function, Shortcuts()).learn(function, call, args, kwargs)
        return result

    return wrapper
