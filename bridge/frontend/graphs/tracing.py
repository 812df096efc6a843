"""Turns whatever the user calls a function, with its arguments, into a concrete function and its flat inputs."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ... import private
from ...translators.lookup.probe import PartialShape

_Concrete = tf.types.experimental.ConcreteFunction


@dataclass(frozen=True)
class Parameter:
    """An input of the graph that the caller supplies."""

    name: str
    leaf: int | None  # Its place among the flattened arguments, unless it is a part of one, such as a ragged tensor.
    shape: PartialShape  # As far as a spec fixes it: the one given, or else the function's own.


@dataclass(frozen=True)
class Trace:
    name: str
    function: Any  # A concrete function.
    args: tuple[Any, ...]
    parameters: list[Parameter]
    inputs: list[Any]  # Of the graph: the parameters, then what it captures. Zeros stand in for a spec.
    call: Callable[[], Any]  # Calls it with `args`, as the user would.

    @property
    def has_values(self) -> bool:
        return not any(isinstance(leaf, tf.TypeSpec) for leaf in tf.nest.flatten(self.args))

    def output_names(self) -> list[str]:
        """For each of the graph's outputs: its key in a dict, or else `output` and its position."""
        paths = [path for path, leaf in private.leaf_paths(self.function.structured_outputs) if leaf is not None]
        return ["_".join(map(str, path if path and isinstance(path[0], str) else ("output", *path))) for path in paths]


def trace(fn: Any, args: tuple[Any, ...]) -> Trace:
    """With no `args`, a function's signature or a Keras model's inputs serve."""
    if not tf.executing_eagerly():
        raise RuntimeError("tfbridge inspects a function from eager code only, not inside a tf.function or a tf.Graph")
    name = getattr(fn, "__name__", type(fn).__name__)
    if not callable(fn) and "serving_default" in getattr(fn, "signatures", {}):
        name, fn = "serving_default", fn.signatures["serving_default"]
    if not callable(fn):
        raise TypeError(f"fn is a {type(fn).__name__}; pass a function, a SavedModel signature or a Keras model")
    keras_inputs = keras_specs(fn) if _is_keras(fn) else ()
    if _is_keras(fn):
        args = args or keras_inputs
        fn = _inference(fn, args)
    elif not isinstance(fn, _Concrete) and not hasattr(fn, "get_concrete_function"):
        fn = tf.function(fn)
    specs = _declared_specs(fn)
    args = args or tuple(specs)
    leaves = tf.nest.flatten(args)
    declared = specs if len(specs) == len(leaves) else [None] * len(leaves)
    values = [_value(leaf, spec) for leaf, spec in zip(leaves, declared)]
    if isinstance(fn, _Concrete):
        function = fn
    else:
        traced = [leaf if isinstance(leaf, tf.TypeSpec) else value for leaf, value in zip(leaves, values)]
        function = fn.get_concrete_function(*tf.nest.pack_sequence_as(args, traced))
    defaults = {} if function is fn else private.default_values(fn)
    inputs = private.flat_inputs(function, *_call(function, tf.nest.pack_sequence_as(args, values), defaults))
    places = {id(value): place for place, value in enumerate(values)}
    parameters = [_parameter(*pair, places, leaves) for pair in zip(function.inputs, inputs)]
    if len(named := tf.nest.flatten(keras_inputs)) == len(leaves) == len(parameters):
        names = (
            leaf.name if isinstance(leaf, tf.TensorSpec) and leaf.name else spec.name
            for leaf, spec in zip(leaves, named)
        )
        parameters = [replace(each, name=label) for each, label in zip(parameters, names)]
    positional, keywords = _call(function, args, {}) if function is fn else (args, {})
    call = partial(fn, *positional, **keywords)
    return Trace(name, function, args, parameters, [*inputs, *function.captured_inputs], call)


def keras_specs(model: Any) -> tuple[Any, ...]:
    """The arguments that a Keras model declares, if it does."""
    if not getattr(model, "inputs", None):
        return ()
    inputs = model.inputs[0] if len(model.inputs) == 1 else model.input
    return (tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype, each.name), inputs),)


def _is_keras(fn: Any) -> bool:
    modules = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    return any(isinstance(fn, module.layers.Layer) for module in modules if module)


def _inference(model: Any, args: tuple[Any, ...]) -> Any:
    listed = len(args) > 1 and len(getattr(model, "inputs", None) or ()) == len(args)

    def call(*input: Any) -> Any:
        return model(*([list(input)] if listed else input), training=False)

    return tf.function(call)


def _declared_specs(fn: Any) -> list[Any]:
    signature = fn.structured_input_signature if isinstance(fn, _Concrete) else getattr(fn, "input_signature", None)
    return [spec for spec in tf.nest.flatten(signature) if isinstance(spec, tf.TypeSpec)]


def _value(leaf: Any, declared: Any) -> Any:
    """A tensor that is a new object, so that it can be told apart among the graph's inputs. Other leaves stay."""
    dtype = declared.dtype if isinstance(declared, tf.TensorSpec) else None
    with tf.device("CPU:0"):
        if isinstance(leaf, tf.TensorSpec):
            shape = leaf.shape.merge_with(declared.shape) if dtype else leaf.shape
            return tf.identity(tf.zeros([1 if size is None else size for size in _sizes(shape) or ()], leaf.dtype))
        if isinstance(leaf, tf.TypeSpec):
            raise TypeError(f"an argument is a {type(leaf).__name__}; pass a value, or a tf.TensorSpec")
        if isinstance(leaf, (tf.Tensor, np.ndarray, np.generic)) or dtype:
            return tf.identity(tf.convert_to_tensor(leaf, dtype))
    return leaf


def _call(function: Any, args: tuple[Any, ...], defaults: Mapping[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """A SavedModel signature takes keywords only. They may be given as one dict, or in the order of their names."""
    positional, keywords = function.structured_input_signature or ((), {})
    if positional or not keywords or not args:
        # The signature holds the Python values that the function was traced with, but no tensors.
        omitted = zip(list(function.function_type.parameters)[len(args) :], positional[len(args) :])
        rest = {name: defaults.get(name, value) for name, value in (*omitted, *keywords.items())}
        return args, {name: value for name, value in rest.items() if not isinstance(value, tf.TypeSpec)}
    if len(args) == 1 and isinstance(args[0], Mapping):
        return (), args[0]
    if len(args) != len(keywords):
        raise TypeError(f"the signature takes {', '.join(sorted(keywords))}, but got {len(args)} arguments")
    return (), dict(zip(sorted(keywords), args))


def _parameter(placeholder: Any, value: Any, places: dict[int, int], leaves: list[Any]) -> Parameter:
    place = places.get(id(value))
    leaf = None if place is None else leaves[place]
    shape = placeholder.shape
    if isinstance(leaf, tf.TensorSpec):
        shape = shape.merge_with(leaf.shape)
    elif shape.rank is None:
        shape = tf.TensorShape([None] * value.shape.rank)
    name = leaf.name if isinstance(leaf, tf.TensorSpec) else None  # TensorFlow may have changed its spelling.
    return Parameter(name or placeholder.op.name, place, _sizes(shape))


def _sizes(shape: tf.TensorShape) -> PartialShape:
    return None if shape.rank is None else tuple(shape.as_list())
