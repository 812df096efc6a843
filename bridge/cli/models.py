"""Loads a model file, and makes up inputs for it."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..frontend.tracing import keras_specs
from .arguments import GivenShape
from .console import CommandError, quiet


@dataclass(frozen=True)
class Loaded:
    """`fn` takes one argument, of the structure of `specs`."""

    fn: Any
    specs: Any
    owner: Any = None  # A signature's variables live as long as this.

    def function(self) -> Any:
        """A `tf.function` that has not run yet."""
        if self.owner is None:
            return tf.function(lambda inputs: self.fn(inputs, training=False))
        return tf.function(lambda inputs: self.fn(**inputs))

    def example(self) -> Any:
        """Seeded random inputs. An open batch size is 1, and integers are 0 or 1, which any table has."""
        generator = np.random.default_rng(0)

        def draw(spec: Any) -> Any:
            if spec.shape.rank is None or None in spec.shape.as_list()[1:]:
                raise CommandError(f"input {spec.name} has shape {spec.shape}; give its sizes with --shape")
            shape = [1 if size is None else size for size in spec.shape]
            if spec.dtype == tf.string:
                return tf.fill(shape, "a")
            whole = spec.dtype.is_integer or spec.dtype.is_bool
            return tf.cast(generator.integers(0, 2, shape) if whole else generator.standard_normal(shape), spec.dtype)

        return tf.nest.map_structure(draw, self.specs)


def load(path: Path, signature: str | None, shapes: Sequence[GivenShape]) -> Loaded:
    if signature is not None and not path.is_dir():
        raise CommandError(f"--signature is for a SavedModel, and '{path}' is a Keras file")
    try:
        with quiet():
            model = tf.saved_model.load(str(path)) if path.is_dir() else _load_keras(path)
    except Exception as error:
        raise CommandError(f"cannot load '{path}': {str(error) or repr(error)}") from None
    if path.is_dir():
        fn = _signature(model, signature)
        positional, keywords = fn.structured_input_signature or ((), {})
        if positional:
            raise CommandError(f"the signature of '{path}' has inputs without names")
        specs = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in keywords.items()}
        return Loaded(fn, _with_shapes(specs, shapes), model)
    if declared := keras_specs(model):
        return Loaded(model, _with_shapes(declared[0], shapes))
    if not shapes:
        raise CommandError(f"'{path}' does not say what inputs it takes; give each one's shape with --shape")
    given = [tf.TensorSpec(sizes, tf.float32, name or f"input_{at}") for at, (name, sizes) in enumerate(shapes)]
    return Loaded(model, given if len(given) > 1 else given[0])


def _load_keras(path: Path) -> Any:
    if path.suffix == ".keras" and not zipfile.is_zipfile(path):  # Keras would say that the file was not found.
        raise ValueError("it is damaged, or no Keras model: a .keras file is a zip archive")
    return keras.saving.load_model(path, compile=False, safe_mode=True)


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
    unnamed = iter([name for name in specs if name not in dict(shapes)])
    for given, sizes in shapes:
        name = given or next(unnamed, None)
        if name not in specs:
            problem = f"there is no input '{given}'" if given else "there are more shapes than inputs"
            raise CommandError(f"--shape: {problem}; the inputs are {', '.join(specs) or 'none'}")
        spec = specs[name]
        if not spec.shape.is_compatible_with(sizes):
            raise CommandError(f"--shape {tf.TensorShape(sizes)} does not fit input {name}, of shape {spec.shape}")
        specs[name] = tf.TensorSpec(spec.shape.merge_with(sizes), spec.dtype, name)
    return tf.nest.pack_sequence_as(structure, list(specs.values()))
