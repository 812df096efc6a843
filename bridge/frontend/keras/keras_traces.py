"""The traced functions that stand in for one Keras model's calls."""

import re
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from ... import private, records
from ...records import FunctionRecord
from ..calls import functions, shortcuts
from .keras_models import STATE, Snapshot

_MOST_TRACES = 8  # Of one model as it is.
_MOST_REASONS = 200

Shapes = list[tuple[int | None, ...]]

_explained: set[tuple[str, str]] = set()


def explain(model: Any, reason: str) -> None:
    """Put in `report()` why a call took Keras's own path."""
    if (model.name, reason) not in _explained and len(_explained) < _MOST_REASONS:
        _explained.add((model.name, reason))
        records.remember_function(FunctionRecord(model.name, reason=f"it took Keras's own path, since {reason}"))


@dataclass
class _Family:
    """Calls that differ in their sizes alone."""

    traces: list[tuple[Shapes, Any]] = field(default_factory=list)
    accepted: Shapes | None = None  # What Keras has accepted, with None where that has varied.
    calls: int = 0  # That no trace fitted.
    obstacle: str | None = None


class Traces:
    """It is an attribute of its model, so that the two are collected together. Copies of the model do without it."""

    def __init__(self, model: Any, layer_types: tuple[type, ...]) -> None:
        self._model, self._layer_types = model, layer_types
        self._snapshot: Snapshot | None = None
        self._families: dict[Hashable, _Family] = {}
        self._changes = 0
        self._tracing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    @classmethod
    def of(cls, model: Any, layer_types: tuple[type, ...]) -> "Traces":
        traces = model.__dict__.get(STATE)
        if traces is None or traces._model is not model:
            traces = model.__dict__[STATE] = cls(model, layer_types)
        return traces

    def find(self, family: Hashable, shapes: Shapes) -> Any:
        """The concrete function for such a call of the model as it is now, or None."""
        if self._snapshot and not self._snapshot.is_current():
            self._snapshot, self._families = None, {}
            self._changes += 1
        for traced, function in self._families[family].traces if family in self._families else ():
            if traced == shapes or _merged(traced, shapes) == traced:
                return function
        return None

    def is_untraced(self, family: Hashable) -> bool:
        known = self._families.get(family)
        return not self._changes and (known is None or not (known.traces or known.obstacle))

    def note_accepted(self, family: Hashable, shapes: Shapes, calls_to_trace: int) -> bool:
        """Count a call that is known to be valid, and return whether tracing is now worth it.

        Each trace, and each change of the model, doubles the calls that the next trace takes.
        """
        known = self._families.setdefault(family, _Family())
        known.accepted, known.calls = _merged(known.accepted or shapes, shapes), known.calls + 1
        needed = calls_to_trace << min(self._changes + len(known.traces), 12)
        return not known.obstacle and known.calls >= needed and len(self._families) <= _MOST_TRACES

    def refuse(self, family: Hashable, reason: str) -> None:
        self._snapshot = self._snapshot or Snapshot(self._model, self._layer_types)
        self._families[family] = _Family(obstacle=reason)
        explain(self._model, reason)

    def trace(self, family: Hashable, x: Any, leaves: Sequence[Any], call: Callable[[Any], Any], xla: bool) -> Any:
        """A concrete function of the leaves of `x` that does what `call(x)` does, for the accepted shapes; or None."""
        if not self._tracing.acquire(blocking=False):
            return None
        try:
            known = self._families.setdefault(family, _Family())
            structure = shortcuts.replaced(x, iter([_Leaf()] * len(leaves)))  # It keeps no array alive.

            def traced(*tensors: Any) -> Any:
                return call(shortcuts.replaced(structure, iter(tensors)))

            traced.__name__ = re.sub(r"\W", "_", self._model.name, flags=re.ASCII)
            specs = [tf.TensorSpec(shape, leaf.dtype) for shape, leaf in zip(known.accepted or (), leaves)]
            function, reason = self._concrete(tf.function(traced, autograph=False, jit_compile=xla or None), specs)
            if reason:
                self.refuse(family, reason)
                return None
            if not self._snapshot or not self._snapshot.is_current():  # A call may leave something in a layer.
                self._snapshot = Snapshot(self._model, self._layer_types)
            known.traces, known.calls = [*known.traces, (known.accepted or [], function)], 0
            return function
        finally:
            self._tracing.release()

    def _concrete(self, function: Any, specs: list[Any]) -> tuple[Any, str | None]:
        if obstacle := Snapshot(self._model, self._layer_types).obstacle:
            return None, obstacle
        try:
            concrete = function.get_concrete_function(*specs)
        except Exception as error:
            return None, f"it cannot be traced ({type(error).__name__})"
        results = tf.nest.flatten(concrete.structured_outputs)
        if not all(isinstance(each, (tf.Tensor, tf.TensorSpec)) for each in results):
            return None, "a result is no dense tensor"
        if op := functions.traits_of(private.inference_definition(concrete)).side_effect:
            return None, f"its call has side effects ({op})"
        return concrete, None


class _Leaf:
    """Stands for a tensor in a structure."""


def _merged(one: Shapes, other: Shapes) -> Shapes:
    return [tuple(a if a == b else None for a, b in zip(*pair)) for pair in zip(one, other)]
