"""`freeze`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .. import api, private
from ..compile.compiler import inputs_read
from ..frontend.graphs import plugin
from ..frontend.graphs.tracing import Parameter, Trace, trace
from ..native.direct.plans import host_tensor
from ..runtime.unattached import UnattachedCluster
from ..settings import Settings
from ..translators import Subgraph, Unsupported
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
    function = pure_functions.extract(traced, wanted, "freeze")
    frozen = Frozen(_interface(traced, function), function.subgraph, function.weights, wanted)
    shapes_known = all(each.shape is not None and None not in each.shape for each in function.parameters)
    if traced.has_values or (shapes_known and inputs_read(function.subgraph).isdisjoint(range(len(function.examples)))):
        try:
            frozen._cluster.compile(function.examples)
        except Unsupported as error:
            raise NotOffloadable(f"cannot freeze {traced.name}: {error}") from None
    return frozen


class _Interface(NamedTuple):
    """How a frozen function is called. It holds nothing of TensorFlow's, nor of the arguments that it was given."""

    name: str
    parameters: list[Parameter]
    dtypes: list[str]
    arguments: Any  # Their structure, with None for each leaf.
    constants: dict[int, Any]  # The Python values among those leaves, by place.
    results: Any  # Their structure, with whether each leaf is a tensor.


def _interface(traced: Trace, function: PureFunction) -> _Interface:
    places = [each.leaf for each in function.parameters]
    return _Interface(
        traced.name,
        function.parameters,
        [example.dtype.name for example in function.examples],
        tf.nest.map_structure(lambda leaf: None, traced.args),
        {place: leaf for place, leaf in enumerate(tf.nest.flatten(traced.args)) if place not in places},
        tf.nest.map_structure(lambda leaf: leaf is not None, traced.function.structured_outputs),
    )


class Frozen:
    """What `freeze` returns. Any thread may call it, and each call's results are new arrays. It can be pickled."""

    def __init__(self, interface: _Interface, subgraph: Subgraph, weights: Sequence[Any], settings: Settings) -> None:
        plugin.ensure_installed()
        self._interface, self._settings = interface, settings
        self._name, self._parameters, names, self._structure, self._constants, results = interface
        self._weights = list(map(host_tensor, weights))  # The cluster holds these very tensors.
        self._cluster = UnattachedCluster(subgraph, settings, dict(enumerate(self._weights, len(names))))
        self._dtypes = list(map(np.dtype, names))
        places = [each.leaf for each in self._parameters]
        self._flat = all(each is None for each in self._structure) and places == list(range(len(self._structure)))
        self._pack = _packer(results)
        self._checked: list[tuple[int, ...]] = []  # The shapes of the latest call.

    def __reduce__(self) -> tuple[Any, ...]:
        """The copy compiles in its first call."""
        weights = [np.asarray(each) for each in self._weights]
        return Frozen, (self._interface, self._cluster.subgraph, weights, self._settings)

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


def _packer(template: Any) -> Callable[[list[np.ndarray]], Any]:
    if not tf.nest.is_nested(template):
        return itemgetter(0)
    if type(template) in (list, tuple) and all(item is True for item in template):
        return type(template)
    present = tf.nest.flatten(template)

    def pack(outputs: list[np.ndarray]) -> Any:
        remaining = iter(outputs)
        return tf.nest.pack_sequence_as(template, [next(remaining) if each else None for each in present])

    return pack
