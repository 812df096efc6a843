"""Loads a model file, with the user's inputs or made-up ones."""

import argparse
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from ..frontend.graphs.tracing import keras_specs
from . import data_files, frozen_graphs, loading
from .arguments import GRAPH_SUFFIXES, GivenShape
from .console import CommandError, quiet


@dataclass(frozen=True)
class Loaded:
    """`fn` is what `explain` takes. It and `call` have one argument, of the structure of `specs`."""

    fn: Any
    specs: Any
    call: Callable[[Any], Any]
    owner: Any = None  # A signature's variables live as long as this.
    data: Any = None  # The user's inputs.

    def function(self) -> Any:
        """A `tf.function` that has not run yet."""
        return tf.function(lambda inputs: self.call(inputs))

    @contextmanager
    def explaining_rejection(self) -> Iterator[None]:
        """For a block that runs the model on `example()`."""
        try:
            yield
        except tf.errors.OpError as error:
            cause = _last_words(error)
            if "ParseExample" in error.message or "ParseSingleExample" in error.message:
                raise CommandError(
                    f"the model takes serialized tf.Example records, and cannot parse {self._origin} ({cause}). Give "
                    "some with --data, as a .tfrecord file or an .npy file of bytes, or choose another --signature"
                ) from None
            cure = "" if self.data is not None else ". Give real ones with --data, or other sizes with --shape"
            raise CommandError(f"TensorFlow rejects {self._origin}: {cause}{cure}") from None

    @property
    def _origin(self) -> str:
        return "made-up inputs" if self.data is None else "the inputs in --data"

    def example(self) -> Any:
        """The user's inputs, or seeded random ones: an open batch size is 1, and integers are 0 or 1."""
        if self.data is not None:
            return self.data
        generator = np.random.default_rng(0)

        def draw(spec: Any) -> Any:
            if spec.shape.rank is None or None in spec.shape.as_list()[1:]:
                raise CommandError(f"input {spec.name} has shape {spec.shape}; give its sizes with --shape, or --data")
            shape = [1 if size is None else size for size in spec.shape]
            if spec.dtype == tf.string:
                return tf.fill(shape, "a")
            whole = spec.dtype.is_integer or spec.dtype.is_bool
            return tf.cast(generator.integers(0, 2, shape) if whole else generator.standard_normal(shape), spec.dtype)

        return tf.nest.map_structure(draw, self.specs)


def load(options: argparse.Namespace) -> Loaded:
    """The model that the options name, with their shapes and data."""
    path, arrays = options.model, data_files.read(options.data)
    try:
        with quiet():
            model = _read(options)
    except CommandError:
        raise
    except Exception as error:
        raise CommandError(f"cannot load '{path}': {str(error) or repr(error)}") from None
    if model.specs is not None:
        model = replace(model, specs=_with_shapes(model.specs, options.shape))
    else:
        given = [(name, sizes, tf.float32) for name, sizes in options.shape] or [
            (name, array.shape, tf.float32 if array.dtype.kind == "f" else array.dtype) for name, array in arrays
        ]
        if not given:
            raise CommandError(f"'{path}' does not say what inputs it takes; give each one's shape with --shape")
        specs = [tf.TensorSpec(sizes, dtype, name or f"input_{at}") for at, (name, sizes, dtype) in enumerate(given)]
        model = replace(model, specs=specs if len(specs) > 1 else specs[0])
    if not options.data:
        return model
    tensors = data_files.fit(arrays, {spec.name: spec for spec in tf.nest.flatten(model.specs)})
    return replace(model, data=tf.nest.map_structure(lambda spec: tensors[spec.name], model.specs))


def _read(options: argparse.Namespace) -> Loaded:
    """Its specs are None if the file has none."""
    path = options.model
    if path.is_dir():
        model = loading.saved_model(path)
        fn = _signature(model, options.signature)
        positional, keywords = fn.structured_input_signature or ((), {})
        if positional:
            raise CommandError(f"the signature of '{path}' has inputs without names")
        specs = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in keywords.items()}
        return Loaded(fn, specs, lambda inputs: fn(**inputs), model)
    if path.suffix.lower() in GRAPH_SUFFIXES:
        fn, specs = frozen_graphs.load(path, options.inputs, options.outputs)
        return Loaded(fn, specs, fn)
    model = loading.keras_model(path)
    return Loaded(model, next(iter(keras_specs(model)), None), lambda inputs: model(inputs, training=False))


def _last_words(error: Any) -> str:
    """TensorFlow's message, less the traceback before it and the nodes after it."""
    text = error.message.partition("[[")[0].strip()
    return re.sub(r"{{.*?}}|\[Op:.*", "", text.splitlines()[-1] if text else repr(error)).strip().rstrip(".")


def _signature(model: Any, name: str | None) -> Any:
    names = list(model.signatures)
    if name is None:
        name = names[0] if len(names) == 1 else "serving_default"
    if name not in names:
        advice = f"choose {', '.join(names)} with --signature" if names else "save it with signatures="
        raise CommandError(f"the model has no signature '{name}'; {advice}")
    return model.signatures[name]


def _with_shapes(structure: Any, shapes: Sequence[GivenShape]) -> Any:
    """A shape without a name goes to the next input that no other names."""
    specs = {spec.name: spec for spec in tf.nest.flatten(structure)}
    unnamed = iter([name for name in specs if not {name, f"{name}:0"} & dict(shapes).keys()])
    for given, sizes in shapes:
        name = next(unnamed, None) if not given else given if given in specs else given.removesuffix(":0")
        if name not in specs:
            problem = f"there is no input '{given}'" if given else "there are more shapes than inputs"
            raise CommandError(f"--shape: {problem}; the inputs are {', '.join(specs) or 'none'}")
        spec = specs[name]
        if not spec.shape.is_compatible_with(sizes):
            raise CommandError(f"--shape {tf.TensorShape(sizes)} does not fit input {name}, of shape {spec.shape}")
        specs[name] = tf.TensorSpec(spec.shape.merge_with(sizes), spec.dtype, name)
    return tf.nest.pack_sequence_as(structure, list(specs.values()))
