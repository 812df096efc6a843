"""Makes up the calls with which `warm_up` covers TensorSpecs, or all the signatures of a SavedModel."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from .. import logs, private
from .calls import functions

OpenSizes = range | Mapping[int, range]

_USUAL_SIZES = range(1, 9)


def are_needed(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return _has_specs((args, kwargs)) or (_is_saved_model(fn) and not args and kwargs.keys() <= {"open_sizes"})


def make(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any], blank: bool) -> None:
    """With `blank`, floats are zeros, which int8 does not take for samples to calibrate on."""
    open_sizes = kwargs.pop("open_sizes", _USUAL_SIZES)
    for sizes in open_sizes.values() if isinstance(open_sizes, Mapping) else [open_sizes]:
        if not isinstance(sizes, range) or not sizes or min(sizes[0], sizes[-1]) < 1:
            raise ValueError(f"open_sizes has {sizes!r}; give a range such as range(1, 33), or a dict of them by axis")
    if args or kwargs:
        if hasattr(fn, "get_concrete_function") and fn.input_signature is None:
            fn.get_concrete_function(*args, **kwargs)  # Later calls of any size then find this one trace.
        _call_over_sizes(fn, args, kwargs, open_sizes, blank)
        return
    for name, signature in fn.signatures.items():
        if op := functions.traits_of(private.inference_definition(signature)).side_effect:
            logs.warn_once(f"signature {name} is not warmed up with made-up inputs, since it has an effect ({op})")
            continue
        try:
            _call_over_sizes(signature, (), signature.structured_input_signature[1], open_sizes, blank)
        except tf.errors.InvalidArgumentError:
            logs.warn_once(f"signature {name} rejects made-up inputs; pass it to warm_up with a real request")


def _has_specs(value: Any) -> bool:
    """`tf.nest` is not asked, since it rejects some of what a function may be given."""
    if isinstance(value, (dict, list, tuple)):
        return any(map(_has_specs, value.values() if isinstance(value, dict) else value))
    return isinstance(value, tf.TensorSpec)


def _is_saved_model(fn: Any) -> bool:
    return isinstance(getattr(fn, "signatures", None), Mapping)


def _call_over_sizes(fn: Callable[..., Any], args: Any, kwargs: Any, open_sizes: OpenSizes, blank: bool) -> None:
    """The smallest sizes, the largest, and then sizes that double, each of which may need a compilation of its own."""
    leaves, seen = tf.nest.flatten((args, kwargs)), []
    for step in (0, 62, *range(1, 20)):
        shapes = [_shape(leaf, open_sizes, step) if isinstance(leaf, tf.TensorSpec) else None for leaf in leaves]
        if shapes not in seen:
            seen.append(shapes)
            values = [leaf if shape is None else _value(leaf, shape, blank) for leaf, shape in zip(leaves, shapes)]
            made_args, made_kwargs = tf.nest.pack_sequence_as((args, kwargs), values)
            fn(*made_args, **made_kwargs)


def _shape(spec: tf.TensorSpec, open_sizes: OpenSizes, step: int) -> list[int]:
    def size(axis: int) -> int:
        sizes = open_sizes.get(axis, _USUAL_SIZES) if isinstance(open_sizes, Mapping) else open_sizes
        sizes = sizes if sizes.step > 0 else sizes[::-1]
        return sizes[min((sizes[0] * 2**step - sizes[0]) // sizes.step, len(sizes) - 1)]

    declared = spec.shape.as_list() if spec.shape.rank is not None else [None]
    return [size(axis) if each is None else each for axis, each in enumerate(declared)]


def _value(spec: tf.TensorSpec, shape: list[int], blank: bool) -> Any:
    if blank or not spec.dtype.is_floating:
        return tf.zeros(shape, spec.dtype)
    return tf.constant(np.random.default_rng(0).random(shape, np.float32).astype(spec.dtype.as_numpy_dtype))
