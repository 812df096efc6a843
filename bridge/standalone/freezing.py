"""`freeze`."""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import tensorflow as tf

from .. import api, private
from ..compile.compiler import inputs_read
from ..frontend.graphs.tracing import Trace, trace
from ..runtime.unattached import UnattachedCluster
from ..settings import Settings
from ..translators import Unsupported
from . import pure_functions
from .pure_functions import NotOffloadable, PureFunction


def freeze(fn: Any, /, *args: Any, **settings: object) -> "Frozen":
    """A callable, NumPy in and out, that computes `fn` with today's weights and without TensorFlow's dispatch.

    Args:
        fn: A function, a `tf.function`, a concrete function or SavedModel signature, or a Keras model.
        *args: Arguments like those of later calls. A `tf.TensorSpec` with None allows any size there.
        **settings: Those of `enable`, on top of the ones in force.

    Raises:
        NotOffloadable: Some node needs TensorFlow, or assigns a variable.
    """
    wanted, traced = replace(api.effective_settings(**settings), policy="always"), trace(fn, args)
    results = tf.nest.flatten(traced.function.structured_outputs)
    if any(each.leaf is None for each, value in zip(traced.parameters, traced.inputs) if value.dtype != tf.resource):
        raise NotOffloadable(f"cannot freeze {traced.name}: an input is no dense tensor among the arguments given")
    if not all(result is None or isinstance(result, (tf.Tensor, tf.TensorSpec)) for result in results):
        raise NotOffloadable(f"cannot freeze {traced.name}: a result is no dense tensor")
    return Frozen(traced, pure_functions.extract(traced, wanted, "freeze"), wanted)


class Frozen:
    """What `freeze` returns. Any thread may call it, and each call's results are new arrays."""

    def __init__(self, traced: Trace, function: PureFunction, settings: Settings) -> None:
        self._name, self._parameters = traced.name, function.parameters
        count = len(function.parameters)
        self._cluster = UnattachedCluster(function.subgraph, settings, dict(enumerate(function.weights, count)))
        self._dtypes = [example.dtype for example in function.examples]
        places, leaves = [each.leaf for each in function.parameters], tf.nest.flatten(traced.args)
        self._structure = tf.nest.map_structure(lambda leaf: None, traced.args)
        self._constants = {place: leaf for place, leaf in enumerate(leaves) if place not in places}
        self._flat = not any(map(tf.nest.is_nested, traced.args)) and places == list(range(len(leaves)))
        self._pack = _packer(traced.function.structured_outputs)
        self._checked: list[tuple[int, ...]] = []  # The shapes of the latest call.
        shapes_known = all(each.shape is not None and None not in each.shape for each in function.parameters)
        if traced.has_values or (shapes_known and inputs_read(function.subgraph).isdisjoint(range(count))):
            try:
                self._cluster.compile(function.examples)
            except Unsupported as error:
                raise NotOffloadable(f"cannot freeze {self._name}: {error}") from None

    def __call__(self, *args: Any) -> Any:
        if self._flat and len(args) == len(self._checked) == len(self._dtypes):
            for array, shape, dtype in zip(args, self._checked, self._dtypes):
                if type(array) is not np.ndarray or array.shape != shape or array.dtype is not dtype:
                    break
            else:
                return self._pack(self._cluster(list(args)))
        arrays = self._arrays(args)
        self._checked = [array.shape for array in arrays]
        return self._pack(self._cluster(arrays))

    def __repr__(self) -> str:
        return f"<tfbridge.Frozen {self._name}({', '.join(each.name for each in self._parameters)})>"

    def _arrays(self, args: tuple[Any, ...]) -> list[np.ndarray]:
        """The parameters' values, checked against what the function was frozen for."""
        if len(args) != len(self._structure):
            raise TypeError(f"{self._name} was frozen with {len(self._structure)} arguments, but got {len(args)}")
        leaves = args
        if not self._flat:
            self._check_structure(args)
            leaves = tf.nest.flatten(args)
        for place, constant in self._constants.items():
            leaf = leaves[place]
            if leaf is not constant and (type(leaf) is not type(constant) or tf.is_tensor(leaf) or leaf != constant):
                raise ValueError(f"{self._name} was frozen with the value {constant!r}, but got {leaf!r}; freeze again")
        return [self._array(leaves[each.leaf or 0], index) for index, each in enumerate(self._parameters)]

    def _check_structure(self, args: tuple[Any, ...]) -> None:
        try:
            tf.nest.assert_same_structure(self._structure, args)
        except (TypeError, ValueError):  # A list may stand for a tuple, though.
            wanted, given = ([path for path, _ in private.leaf_paths(each)] for each in (self._structure, args))
            if given != wanted:
                raise ValueError(f"{self._name} was frozen with the structure {wanted}, but got {given}") from None

    def _array(self, value: Any, index: int) -> np.ndarray:
        parameter, dtype = self._parameters[index], self._dtypes[index]
        array = np.asarray(value if hasattr(value, "dtype") else tf.convert_to_tensor(value, dtype))
        if array.dtype != dtype:
            raise TypeError(f"argument {parameter.name} is {array.dtype}, but {self._name} was frozen for {dtype}")
        shape = parameter.shape
        if shape is not None and shape != array.shape and not tf.TensorShape(shape).is_compatible_with(array.shape):
            raise ValueError(
                f"argument {parameter.name} has shape {array.shape}, but {self._name} was frozen for {shape}; "
                "freeze it with a tf.TensorSpec that has None for each size that changes"
            )
        return array


def _packer(structure: Any) -> Callable[[list[np.ndarray]], Any]:
    if not tf.nest.is_nested(structure):
        return itemgetter(0)
    if type(structure) in (list, tuple) and not any(item is None or tf.nest.is_nested(item) for item in structure):
        return type(structure)
    template = tf.nest.map_structure(lambda leaf: leaf is not None, structure)
    present = tf.nest.flatten(template)

    def pack(outputs: list[np.ndarray]) -> Any:
        remaining = iter(outputs)
        return tf.nest.pack_sequence_as(template, [next(remaining) if each else None for each in present])

    return pack
