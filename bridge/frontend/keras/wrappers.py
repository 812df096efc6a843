"""Wraps `model(x)`, `predict` and `predict_on_batch` of Keras 3 and `tf_keras`."""

from collections.abc import Callable
from functools import cache, wraps
from types import MethodType
from typing import Any

import wrapt

from ... import logs, private
from ...private import keras as private_keras
from ..calls import wrappers
from ..traces import candidates
from ..traces.candidates import Candidate

_ATTRIBUTE = "_tfbridge_candidate"  # Of a model.
_SECONDS_A_LAYER = 5e-4  # In an eager call, for where no clock may decide.


@cache
def install() -> None:
    """For each of the two libraries, now or when the program imports it."""
    for name in ("keras", "tf_keras"):
        wrapt.register_post_import_hook(_wrap, name)


def _wrap(keras: Any) -> None:
    try:
        if keras.backend.backend() != "tensorflow":
            return
        private_keras.call_context()
    except Exception as error:
        logs.warn_once(f"models of {keras.__name__} stay unwrapped, since it has changed: {error!r}")
        return
    keras.Model.__call__ = _traced(_method(keras.Model, "__call__"))
    for name in ("predict", "predict_on_batch") if keras.__name__ == "tf_keras" else ("predict",):
        setattr(keras.Model, name, _without_dataset(keras, name))


def _method(kind: Any, name: str) -> Callable[..., Any]:
    """As the class has it without us. An inherited one is looked up in each call, since the program may replace it."""
    if name in vars(kind):
        return vars(kind)[name]

    @wraps(getattr(kind, name))
    def inherited(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(super(kind, model), name)(*args, **kwargs)

    return inherited


def _traced(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def call(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if candidates.is_covered() or not wrappers.are_wrapped() or not private.is_eager():
            return original(model, *args, **kwargs)
        attributes = model.__dict__
        candidate = attributes.get(_ATTRIBUTE)
        if candidate is None or candidate.owner is not model:
            if not attributes.get("built") or (args and type(args[0]).__name__ == "KerasTensor"):
                return candidates.covering(original, (model, *args), kwargs)
            seconds = _SECONDS_A_LAYER * private_keras.layer_count(model)
            candidate = attributes[_ATTRIBUTE] = Candidate(model.name, model, seconds)
        if kwargs and kwargs.get("training") is True:
            candidate.explain("it was called for training")
            return original(model, *args, **kwargs)
        return candidate.call(MethodType(original, model), args, kwargs)

    return call


def _without_dataset(keras: Any, name: str) -> Callable[..., Any]:
    kind, own = keras.Model, vars(keras.Model).get(name)
    original = _method(kind, name)

    @wraps(original)
    def predict(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if wrappers.are_wrapped() and private.is_eager():
            from . import predictions

            method = own or getattr(getattr(super(kind, model), name), "__func__", len)
            if prediction := predictions.prepare(keras, method, model, args, kwargs):
                return prediction()
        return original(model, *args, **kwargs)

    return predict
