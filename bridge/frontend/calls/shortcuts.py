"""Skips TensorFlow's Python code too, for a call like an earlier one, whichever path then answers it.

To find the trace for some arguments and to flatten them takes TensorFlow far longer than a small model takes to run. A
shortcut remembers what it found, by the arguments' structure, dtypes and shapes.
"""

import threading
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import tensorflow as tf

from ... import private
from ...native.direct import plans
from ...translators.basics.dtypes import ONNX_TYPES, PARTS
from .dispatcher import Dispatcher

_MOST_SHORTCUTS = 512  # For one function.
_PYTHON_VALUES = frozenset([type(None), bool, int, float, str])
_ARRAY_TYPES = {dtype: dtype.name for dtype in (*ONNX_TYPES, *PARTS)}

#: The threads on which a call is only to show its flat inputs, by raising `Rehearsed`.
rehearsing: set[int] = set()


class Rehearsed(Exception):
    """Its arguments are the traced function, its dispatcher and its flat inputs."""


class _Unrecognised(Exception):
    pass


@dataclass(frozen=True)
class _Shortcut:
    traced: weakref.ref[Any]  # It leads back to the function, which would then never go.
    dispatcher: Dispatcher
    order: list[int]  # The leaves that are the function's first inputs.
    captured: list[Any]  # The rest of its inputs.
    pack: Callable[[list[Any]], Any]
    traces: int  # A later trace may fit these arguments better.


class Shortcuts:
    """Those of one `tf.function` or concrete function."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Shortcut | None] = {}  # None where there can be none.
        self._seen_once: set[Hashable] = set()

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any] | None:
        """The result, in a tuple; or None if TensorFlow has to take the call."""
        leaves: list[Any] = []
        shortcut = self._known.get(signature(args, kwargs, leaves))
        if shortcut is None or shortcut.traces != private.trace_count(function):
            return None
        inputs = [leaves[at] for at in shortcut.order]
        outputs = shortcut.dispatcher.call_directly(inputs + shortcut.captured)
        if outputs is None:
            if (traced := shortcut.traced()) is None:
                return None
            tensors = [tf.convert_to_tensor(each) if type(each) is np.ndarray else each for each in inputs]
            outputs = shortcut.dispatcher.call(traced, tensors + shortcut.captured)
        return (shortcut.pack(outputs),)

    def learn(self, function: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """After a call with these arguments. `call` is TensorFlow's way to call the function."""
        leaves: list[Any] = []
        key, traces = signature(args, kwargs, leaves), private.trace_count(function)
        known = self._known.get(key, ...)
        if key is None or known is None or (known is not ... and known.traces == traces):
            return
        if len(self._known) + len(self._seen_once) >= _MOST_SHORTCUTS:
            self._known, self._seen_once = {}, set()
        if self._known and key not in self._seen_once:  # Shapes that never recur must not cost a rehearsal each.
            self._seen_once.add(key)
        else:
            self._known[key] = _rehearse(function, call, args, kwargs, leaves, traces)


def signature(args: tuple[Any, ...], kwargs: dict[str, Any], leaves: list[Any], sizes: bool = True) -> Hashable:
    """What decides the trace, or None for arguments of another kind. The tensors and arrays are added to `leaves`.

    Without `sizes`, it has their ranks in place of their shapes.
    """
    try:
        return _describe(args, leaves, sizes), _describe(kwargs, leaves, sizes) if kwargs else None
    except _Unrecognised:
        return None


def is_numeric(value: Any) -> bool:
    if type(value) is private.EagerTensor:
        return value.dtype.is_numpy_compatible and np.dtype(value.dtype.as_numpy_dtype) in _ARRAY_TYPES
    return type(value) is np.ndarray and value.dtype in _ARRAY_TYPES


def _describe(value: Any, leaves: list[Any], sizes: bool) -> Any:
    kind = type(value)
    if kind is private.EagerTensor:
        leaves.append(value)
        return private.dtype_number(value), private.shape_tuple(value) if sizes else value.ndim
    if kind is np.ndarray and value.dtype in _ARRAY_TYPES:
        leaves.append(value)
        return _ARRAY_TYPES[value.dtype], value.shape if sizes else value.ndim
    if kind is tuple or kind is list:
        return kind, *[_describe(item, leaves, sizes) for item in value]
    if kind is dict:
        return kind, *[(key, _describe(item, leaves, sizes)) for key, item in value.items()]
    if kind in _PYTHON_VALUES:
        return kind, repr(value) if kind is float else value
    raise _Unrecognised


def replaced(value: Any, tensors: Any) -> Any:
    """The structure with the next of `tensors` in place of each leaf, in the order of `signature`."""
    if type(value) is dict:
        return {key: replaced(item, tensors) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(replaced(item, tensors) for item in value)
    return value if type(value) in _PYTHON_VALUES else next(tensors)


def _rehearse(
    function: Any, call: Callable[..., Any], args: Any, kwargs: Any, leaves: list[Any], traces: int
) -> _Shortcut | None:
    """Lets TensorFlow flatten distinct tensors, and stops it before anything runs."""
    if any(leaf.dtype in (tf.resource, tf.variant) for leaf in leaves if type(leaf) is private.EagerTensor):
        return None  # What such a tensor holds decides the trace too.
    tensors = [plans.host_tensor(leaf) if isinstance(leaf, np.ndarray) else tf.identity(leaf) for leaf in leaves]
    args, kwargs = replaced((args, kwargs), iter(tensors))
    rehearsing.add(threading.get_ident())
    start = perf_counter()
    try:
        call(function, *args, **kwargs)
    except Rehearsed as shown:
        seconds, (traced, dispatcher, inputs) = perf_counter() - start, shown.args
    except (TypeError, ValueError):  # An array is cast to the dtype of a signature, and a tensor is not.
        return None
    finally:
        rehearsing.discard(threading.get_ident())
    places, count = {id(tensor): at for at, tensor in enumerate(tensors)}, private.explicit_input_count(traced)
    if dispatcher is None or count is None or any(id(each) not in places for each in inputs[:count]):
        return None
    chooser = dispatcher.chooser
    chooser.shortcut_saves = min(chooser.shortcut_saves or seconds, seconds)
    order = [places[id(each)] for each in inputs[:count]]
    return _Shortcut(
        weakref.ref(traced), dispatcher, order, list(inputs[count:]), private.output_packer(traced), traces
    )
