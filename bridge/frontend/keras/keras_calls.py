"""Wraps `model(x)` and `model.predict(x)` of Keras 3 and `tf_keras`, to run them through a traced function."""

import inspect
import math
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import numpy as np
import tensorflow as tf
import wrapt

from ... import logs, private
from ...runtime import warm_ups
from ..calls import eager, shortcuts, wrappers
from ..graphs import plugin
from . import keras_models
from .keras_traces import Traces, explain

#: Eager calls after which a model is traced, under policy `auto` and under the others. A trace costs several of them.
_CALLS_TO_TRACE, _CALLS_TO_TRACE_ALWAYS = 3, 2
_DEFAULT_BATCH = 32


@cache
def install() -> None:
    """For each of the two libraries, now or when the program imports it."""
    for name in ("keras", "tf_keras"):
        wrapt.register_post_import_hook(_wrap, name)


def _wrap(keras: Any) -> None:
    try:
        if keras.backend.backend() != "tensorflow":
            return
        wrappers = _Wrappers(keras)
    except Exception as error:
        logs.warn_once(f"models of {keras.__name__} stay unwrapped, since it has changed: {error!r}")
        return
    keras.Model.__call__ = _around(keras.Model.__call__, wrappers.call)
    keras.Model.predict = _around(keras.Model.predict, wrappers.predict)


def _around(original: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def wrapper(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not wrappers.are_wrapped() or not private.is_eager():
            return original(model, *args, **kwargs)
        return ours(partial(original, model), model, args, kwargs)

    return wrapper


class _Wrappers:
    """Each takes Keras's own method, bound to the model; the model; and the call's arguments."""

    def __init__(self, keras: Any) -> None:
        self._keras = keras
        self._in_keras_scope = private.keras_scope_test(keras)
        self._layer_types = (keras.layers.Layer, getattr(keras, "Operation", keras.layers.Layer))
        self._predict_signature = inspect.signature(keras.Model.predict)

    def call(self, original: Callable[..., Any], model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._in_keras_scope():  # It is part of another model's call, for one.
            return original(*args, **kwargs)
        leaves: list[Any] = []
        inference = len(args) == 1 and (not kwargs or (len(kwargs) == 1 and _is_off(kwargs.get("training", True))))
        family = shortcuts.signature(args, kwargs, leaves, sizes=False) if inference else None
        obstacle = self._obstacle(model, family, leaves) if inference else "it was called for training, or with a mask"
        if obstacle:
            if not any(type(each).__name__ == "KerasTensor" for each in tf.nest.flatten(args)):  # That only builds.
                explain(model, obstacle)
            return original(*args, **kwargs)
        traces, shapes = Traces.of(model, self._layer_types), [tuple(leaf.shape) for leaf in leaves]
        if (function := traces.find(family, shapes)) is not None:
            try:
                return function(*leaves)
            except tf.errors.OpError:  # Keras raises it in its own words.
                return original(*args, **kwargs)
        result = original(*args, **kwargs)
        settings, warming_up = plugin.current(), warm_ups.on_this_thread()
        needed = _CALLS_TO_TRACE if settings and settings.policy == "auto" else _CALLS_TO_TRACE_ALWAYS
        if traces.note_accepted(family, shapes, 0 if warming_up else needed):
            if any(map(private.has_keras_mask, tf.nest.flatten(result))):
                traces.refuse(family, "its result carries a mask")
            elif function := traces.trace(family, args[0], leaves, partial(original, **kwargs), xla=False):
                return function(*leaves) if warming_up else result
        return result

    def predict(self, original: Callable[..., Any], model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            options = self._predict_signature.bind(model, *args, **kwargs).arguments
        except TypeError:
            return original(*args, **kwargs)
        leaves = _arrays_in(options["x"])
        arrays = list(map(self._as_keras_would_feed, leaves))
        x = shortcuts.replaced(options["x"], iter(arrays)) if arrays else None
        family = "predict", bool(model.jit_compile), shortcuts.signature((x,), {}, [], sizes=False)
        if obstacle := self._obstacle(model, family, leaves) or self._predict_obstacle(model, arrays, options):
            explain(model, obstacle)
            return original(*args, **kwargs)
        traces, shapes = Traces.of(model, self._layer_types), [(None, *each.shape[1:]) for each in arrays]
        function = traces.find(family, shapes)
        trace = partial(traces.trace, family, x, arrays, partial(model, training=False), bool(model.jit_compile))
        # The first trace has the very sizes of the call, so it checks them as Keras would.
        if function is None and traces.is_untraced(family) and traces.note_accepted(family, shapes, 0):
            function = trace()
        if function is not None and all(each.shape.rank for each in function.outputs):
            try:
                return self._in_batches(model, function, arrays, options)
            except tf.errors.OpError:
                return original(*args, **kwargs)
        result = original(*args, **kwargs)
        if function is None and traces.note_accepted(family, shapes, 0 if warm_ups.on_this_thread() else 1):
            trace()
        return result

    def _obstacle(self, model: Any, family: object, leaves: list[Any]) -> str | None:
        if not keras_models.is_keras_own(model):
            return f"it is of the program's own class, {type(model).__name__}"
        if not eager.is_ordinary():
            return "it was called under a gradient tape, or in a device's or a strategy's scope"
        if family is None or not leaves or any(map(private.has_keras_mask, leaves)):
            return "its input is not made of dense tensors and arrays without masks"
        return "it has pending losses" if private.has_pending_losses(model) else None

    def _predict_obstacle(self, model: Any, arrays: list[np.ndarray], options: dict[str, Any]) -> str | None:
        batch, verbose = options.get("batch_size"), options.get("verbose", 0)
        if options.get("callbacks") or options.get("steps") is not None:
            return "predict was given callbacks or steps"
        if not (batch is None or (type(batch) is int and batch > 0)) or verbose not in (0, 1, 2, "auto"):
            return "predict was given an unusual batch_size or verbose"
        if not all(each.ndim and 0 < len(each) == len(arrays[0]) for each in arrays):
            return "its arrays are empty or of different lengths"
        if model.run_eagerly or model.distribute_strategy is not tf.distribute.get_strategy() or self._in_keras_scope():
            return "it runs eagerly, or under a strategy"
        if any(each.shape[0] is not None for each in getattr(model, "inputs", None) or ()):
            return "its batch size is fixed"
        return None

    def _as_keras_would_feed(self, leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        is_float = tf.as_dtype(array.dtype).is_floating if array.dtype.kind in "fV" else False
        casts = is_float and (isinstance(leaf, np.ndarray) or self._keras.__name__ == "keras")
        return array.astype(self._keras.backend.floatx(), copy=False) if casts else array

    def _in_batches(self, model: Any, function: Any, arrays: list[np.ndarray], options: dict[str, Any]) -> Any:
        batch, verbose = options.get("batch_size") or _DEFAULT_BATCH, options.get("verbose", "auto")
        steps, bar = math.ceil(len(arrays[0]) / batch), None
        if verbose != 0:
            bar = self._progress_bar(model, verbose, steps)
        results = []
        for step in range(steps):
            results.append(function(*(each[step * batch : (step + 1) * batch] for each in arrays)))
            if bar:
                bar.on_predict_batch_end(step, {})
        if bar:
            bar.on_predict_end()
        if steps == 1 and isinstance(results[0], tf.Tensor):
            return results[0].numpy()
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *results)

    def _progress_bar(self, model: Any, verbose: Any, steps: int) -> Any:
        if verbose == "auto" and self._keras.__name__ == "tf_keras":
            verbose = 1 if self._keras.utils.is_interactive_logging_enabled() else 2
        bar = self._keras.callbacks.CallbackList(add_progbar=True, model=model, verbose=verbose, epochs=1, steps=steps)
        bar.on_predict_begin()
        return bar


def _is_off(training: Any) -> bool:
    return training is False or training is None


def _arrays_in(x: Any) -> list[Any]:
    """Nothing, unless it is numeric arrays alone. Keras reads a tuple as inputs and targets."""
    items = list(x.values() if type(x) is dict else x if type(x) is list else [x])
    return items if all(map(shortcuts.is_numeric, items)) else []
