"""Whether a Keras model may be traced without anybody being able to tell, and whether it has changed since."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from operator import is_
from typing import Any

from ... import private

STATE = "_tfbridge_traces"  # Our attribute of a model.

_LIBRARIES = frozenset(["keras", "tf_keras", "tensorflow", "numpy", "ml_dtypes", "builtins"])

#: Attributes that have no part in an inference call: what training, saving and building other models leave behind.
_BOOKKEEPING = re.compile(
    rf"{STATE}|_*(history|optimizer|loss|compile.*|.*metric.*|stop_.*|steps_per_execution|jit_compile|run_eagerly|"
    r"(train|test|predict)(_tf)?_(function|counter)|eval_.*|.*bound_nodes.*|self_.*(dependenc|saveable|update_uid).*|"
    r"saved_model.*|(?!activity).*(initializer|regularizer|constraint)|tracked|called|cluster_coordinator|is_compiled|"
    r"(training|checkpoint).*|loss_tracker|distribut.*_strategy|trainable_state|initial_step)$"
)
_MOST_ITEMS = 10_000  # A longer list, such as a vocabulary, is not searched.


class Snapshot:
    """All that a model's layers refer to. A change to any attribute, or to a list or dict in one, is noticed."""

    def __init__(self, model: Any, layer_types: tuple[type, ...]) -> None:
        self._layers = [model]
        self._containers: list[Iterable[Any]] = []
        self._variables: list[Any] = []
        self.obstacle: str | None = None  # Why the model must take Keras's path.
        known = {id(model)}
        for layer in self._layers:  # It grows on the way.
            self.obstacle = self.obstacle or _obstacle(layer)
            for key, value in _settings(layer):
                for item in self._within(value):
                    if isinstance(item, layer_types):
                        self._layers += [item] if id(item) not in known else []
                        known.add(id(item))
                    elif private.is_keras_variable(item):
                        self._variables.append(item)
                    elif callable(item) and _is_foreign(item):
                        self.obstacle = self.obstacle or f"{layer.name}.{key} is the program's own code"
        self._views = [vars(layer).values() for layer in self._layers] + self._containers
        self._everything, self._meaningful = self._read_everything(), self._read_meaningful()

    def is_current(self) -> bool:
        everything = self._read_everything()
        if _identical(everything, self._everything):
            return True
        self._everything = everything if _identical(self._read_meaningful(), self._meaningful) else []
        return bool(self._everything)

    def _read_everything(self) -> list[Any]:
        """This is the quick look: it runs in C."""
        return [*chain.from_iterable(self._views), *map(private.keras_variable_value, self._variables)]

    def _read_meaningful(self) -> list[Any]:
        settings = (value for layer in self._layers for _, value in _settings(layer))
        return [*settings, *chain.from_iterable(self._containers), *map(private.keras_variable_value, self._variables)]

    def _within(self, value: Any) -> Iterator[Any]:
        if not isinstance(value, (list, tuple, set, dict)):
            yield value
        elif len(value) <= _MOST_ITEMS:
            items = value.values() if isinstance(value, dict) else value
            if not isinstance(value, tuple):
                self._containers.append(items)
            for item in items:
                yield from self._within(item)


def is_keras_own(model: Any) -> bool:
    return not _is_foreign(type(model))


def _obstacle(layer: Any) -> str | None:
    if not is_keras_own(layer) or _is_foreign(type(layer).call):
        return f"{layer.name} is of the program's own class, {type(layer).__name__}"
    if getattr(layer, "activity_regularizer", None) is not None or type(layer).__name__ in ("AddLoss", "AddMetric"):
        return f"{layer.name} adds a loss or a metric in each call"
    if private.has_pending_losses(layer) or private.is_being_calibrated(layer):
        return f"{layer.name} has pending losses, or is being calibrated"
    return None if getattr(layer, "built", True) else f"{layer.name} is not built"


def _settings(layer: Any) -> Iterable[tuple[str, Any]]:
    return [(key, value) for key, value in vars(layer).items() if not _is_bookkeeping(key)]


@cache
def _is_bookkeeping(key: str) -> bool:
    return bool(_BOOKKEEPING.match(key))


def _is_foreign(code: Any) -> bool:
    return str(getattr(code, "__module__", None) or type(code).__module__).partition(".")[0] not in _LIBRARIES


def _identical(now: list[Any], then: list[Any]) -> bool:
    return len(now) == len(then) and all(map(is_, now, then))
