"""`freeze`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import tensorflow as tf

from .. import api, private
from ..diagnostics.running import Runner
from ..frontend.tracing import Trace, trace
from ..runtime import reference
from ..settings import Settings
from ..translators import Unsupported
from . import whole
from .binding import Binding
from .whole import NotOffloadable, PureFunction

#: With larger inputs than this, copying them to a binding's arrays costs more than the binding saves.
_BOUND_BYTES = 1 << 18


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
    return Frozen(traced, whole.extract(traced, wanted, "freeze"), wanted)


class Frozen:
    """What `freeze` returns. Any thread may call it, and each call's results are new arrays."""

    def __init__(self, traced: Trace, function: PureFunction, settings: Settings) -> None:
        self._name, self._parameters, self._weights = traced.name, function.parameters, function.weights
        count = len(function.parameters)
        frozen = range(count, count + len(function.weights))
        self._runner = Runner(function.subgraph, frozen, settings, hurried=True)
        self._dtypes = [example.dtype for example in function.examples]
        places, leaves = [each.leaf for each in function.parameters], tf.nest.flatten(traced.args)
        self._structure = tf.nest.map_structure(lambda leaf: None, traced.args)
        self._constants = {place: leaf for place, leaf in enumerate(leaves) if place not in places}
        self._flat = not any(map(tf.nest.is_nested, traced.args)) and places == list(range(len(leaves)))
        self._pack = _packer(traced.function.structured_outputs)
        #: The shapes of the latest call that can be repeated through a binding, and the bindings not in use.
        self._repeatable: tuple[list[tuple[int, ...]] | None, list[Binding]] = (None, [])
        shapes_known = all(each.shape is not None and None not in each.shape for each in function.parameters)
        if traced.has_values or (shapes_known and not self._runner.read):
            try:
                self._runner.engine([*function.examples, *self._weights])
            except Unsupported as error:
                raise NotOffloadable(f"cannot freeze {self._name}: {error}") from None

    def __call__(self, *args: Any) -> Any:
        shapes, idle = self._repeatable
        if not (self._flat and shapes is not None and len(args) == len(shapes)):
            return self._call(self._arrays(args))
        for array, shape, dtype in zip(args, shapes, self._dtypes):
            if type(array) is not np.ndarray or array.shape != shape or array.dtype is not dtype:
                return self._call(self._arrays(args))
        return self._pack(_repeat(idle, args) or self._run(args))

    def __repr__(self) -> str:
        return f"<tfbridge.Frozen {self._name}({', '.join(each.name for each in self._parameters)})>"

    def _call(self, arrays: list[np.ndarray]) -> Any:
        shapes, idle = self._repeatable
        return self._pack(([array.shape for array in arrays] == shapes and _repeat(idle, arrays)) or self._run(arrays))

    def _run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        inputs = [*arrays, *self._weights]
        try:
            outputs = self._runner.run(inputs)
        except Unsupported:  # TensorFlow has the answer for these values, or the error.
            return [np.array(output) for output in reference.run(self._runner.subgraph, inputs)]
        if not self._runner.read and sum(array.nbytes for array in (*arrays, *outputs)) <= _BOUND_BYTES:
            with suppress(Unsupported):
                engine = self._runner.engine(inputs)
                if not engine.backend.finite_only:  # Other backends need a look at each call's inputs.
                    self._offer(Binding(engine, inputs, outputs), [array.shape for array in arrays])
        return outputs

    def _offer(self, binding: Binding, shapes: list[tuple[int, ...]]) -> None:
        current, idle = self._repeatable
        if shapes == current and not idle:  # Another thread is using the others.
            idle.append(binding)
        else:
            self._repeatable = (shapes, [binding])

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


def _repeat(idle: list[Binding], arrays: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    try:
        binding = idle.pop()
    except IndexError:
        return None
    outputs = binding(arrays)
    if outputs is not None:  # After a failure, ORT may have replaced the values that it was given.
        idle.append(binding)
    return outputs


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
