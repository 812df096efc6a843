"""Makes a trace from one real call: watch it, trace it if it had no effect, and check the trace against its answer."""

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from ... import deviation, logs
from ...private import graph_mode, keras
from . import graphs, open_sizes, structures
from .guards import Fields, Guards
from .open_sizes import Condition, OpenSizes, Size
from .origins import Origin
from .reach import Reach, Refusal
from .structures import Arguments, Layout, Results
from .watcher import Stop, Watcher

Pattern = tuple[tuple[int | None, ...], ...]  # The shapes of a call's tensors, with None for an open size.

#: The same kernels compute both answers, though not always in the same order. These are in units of a dtype's epsilon.
_ROUNDINGS, _HALF_ROUNDINGS = 1000, 16


@dataclass
class Traced:
    function: Any  # A concrete function of the arguments' tensors. Its first outputs are the result's.
    pattern: Pattern
    conditions: list[Condition]
    says_if_it_fits: bool  # In its last output, for conditions on sizes that it computes.
    result: Layout
    guards: Guards


class Attempt:
    """One at a time in the process."""

    def __init__(self, name: str, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._name, self._fn, self._args, self._kwargs = name, fn, args, kwargs
        self._arguments, self._reach = Arguments(args, kwargs), Reach()
        self._arrays = [each for each in self._arguments.leaves if type(each) is np.ndarray]
        self._values = [
            tf.convert_to_tensor(each.copy()) if type(each) is np.ndarray else each for each in self._arguments.leaves
        ]
        self._watcher = Watcher(self._reach, self._arrays)
        self._context = keras.call_context()
        try:
            self._reach.add(fn, name, True)
            self._reach.add(graph_mode.EagerTensor, "EagerTensor", False)
            for each in self._arguments.objects:
                self._reach.add(each, type(each).__name__, not issubclass(type(each), type))
            for each in keras.thread_settings():
                self._reach.add_thread_settings(each)
        except Refusal as refusal:
            raise Refusal(f"it {refusal}") from None

    def call(self) -> Any:
        """The program's own call."""
        with self._watcher.real_call():
            self._result = self._fn(*self._args, **self._kwargs)
        return self._result

    def trace(self, pattern: Pattern, fixed: Pattern) -> tuple[Traced, str | None]:
        """With the open sizes of the pattern; or else with fixed ones, and the reason. Raises a `Refusal`."""
        self._check_for_effects()
        self._watcher.guard_tensorflow()
        if probe := keras.loss_probe(self._reach.attributes_of_instances()):
            if probe():
                raise Refusal("it has pending losses")
            self._reach.guards.append(Fields("a layer's losses", probe, is_for_good=False))
        expected, reason = Results(self._result, self._reach.has), None
        if pattern != fixed and self._reach.has_retracing_function:
            reason = "it uses a tf.function that TensorFlow traces for each shape"
        elif pattern != fixed and self._watcher.has_checked_a_shape():
            reason = "TensorFlow checks a shape in Python, which it would not do for an open size"
        elif pattern != fixed:
            try:
                return self._traced(pattern, expected, True), None
            except Refusal as refusal:
                reason = str(refusal)
        return self._traced(fixed, expected, False), reason

    def _check_for_effects(self) -> None:
        if self._watcher.refusal:
            raise Refusal(self._watcher.refusal)
        self._reach.accept_first_uses()
        if source := self._changed():
            raise Refusal(f"{self._watcher.place_of_change(source)} changes {source}")
        before, after = self._arguments, Arguments(self._args, self._kwargs)
        arrays = [(leaf, value) for leaf, value in zip(before.leaves, self._values) if leaf is not value]
        unchanged = after.whole == before.whole and all(map(lambda a, b: a is b, before.leaves, after.leaves))
        if not unchanged or any(leaf.tobytes() != value.numpy().tobytes() for leaf, value in arrays):
            raise Refusal(f"{self._watcher.place_of_change('')} changes its arguments")
        if self._watcher.stores and any(map(self._reach.has, before.leaves)):
            raise Refusal(f"{self._watcher.place_of_change('')} may keep an argument")
        if place := self._watcher.unreached_closure():
            raise Refusal(f"{place} has a closure that cannot be guarded")

    def _changed(self) -> str | None:
        return next(filter(None, (each.change() for each in self._reach.guards)), None)

    def _traced(self, pattern: Pattern, expected: Results, is_open: bool) -> Traced:
        made: list[Any] = []
        zero = _zero()

        def body(*inputs: Any) -> list[Any]:
            evaluator = graphs.Evaluator(inputs, self._values)
            sizes = OpenSizes(inputs, evaluator, self._watcher.has_run("set_shape", ("framework/ops.py",)))
            try:
                results = self._run(inputs, sizes)
            except Stop:
                raise Refusal(sizes.refusal or self._watcher.refusal) from None
            graph, fits = tf.compat.v1.get_default_graph(), sizes.on_the_rest()
            outputs = [tf.convert_to_tensor(each) for each in results.leaves]
            made[:] = evaluator, sizes.on_inputs(), results.whole, outputs, fits
            checks = graphs.unread_checks(graph, outputs + fits)
            graphs.keep_from_grappler(graph, outputs, zero)
            return [*outputs, *checks, *fits]

        body.__name__ = re.sub(r"\W", "_", self._name, flags=re.ASCII)
        specs = [tf.TensorSpec(shape, value.dtype) for shape, value in zip(pattern, self._values)]
        context = keras.call_context()
        try:
            keras.set_call_context(self._context)
            function = tf.function(
                tf.autograph.experimental.do_not_convert(body), autograph=False
            ).get_concrete_function(*specs)
        except Refusal:
            raise
        except Exception as error:
            logs.debug.debug("%s cannot be traced", self._name, exc_info=error)
            cause = type(error).__name__
            raise Refusal(self._watcher.refusal or f"it cannot be traced ({cause})") from None
        finally:
            keras.set_call_context(context)
            if source := self._changed():
                for guard in self._reach.guards:
                    guard.undo(_is_of_a_trace)
        evaluator, conditions, layout, outputs, fits = made
        try:
            if source:
                raise Refusal(f"{self._watcher.place_of_change(source)} changes {source} when it is traced")
            if op := graphs.side_effect(function.graph):
                raise Refusal(f"its call has side effects ({op})")
            if not outputs:
                raise Refusal("it returns no tensor")
            if is_open and self._watcher.has_run("shape", ("ragged_tensor.py", "sparse_tensor.py")):
                raise Refusal("it reads the shape of a ragged or sparse tensor")
            if layout != expected.whole or not _agree(evaluator, outputs + fits, expected.leaves + [True] * len(fits)):
                raise Refusal("its trace gives another answer")
        finally:
            evaluator.forget()
            made.clear()
        return Traced(function, pattern, conditions, bool(fits), layout, Guards(self._reach.finish()))

    def _run(self, inputs: Sequence[Any], sizes: OpenSizes) -> Results:
        positional, named = self._arguments.whole
        args, kwargs = structures.build(positional, inputs), structures.build(named, inputs) if named else {}
        before = Arguments(args, kwargs).whole
        is_asked: Callable[[], bool] = lambda: open_sizes.asker() is Origin.PROGRAM and sizes.is_its_thread()  # noqa: E731
        with sizes.shown(), graph_mode.eager_mode_claimed(is_asked) if self._watcher.asks_if_eager else nullcontext():
            with self._watcher.trace():
                result = self._fn(*args, **kwargs)
            results = Results(result, self._reach.has, sizes.settled)
        if refusal := self._watcher.refusal or sizes.refusal:
            raise Refusal(refusal)
        if Arguments(args, kwargs).whole != before:
            raise Refusal("it changes its arguments")
        return results


@cache
def _zero() -> Any:
    return tf.Variable(0.0, trainable=False)


def _is_of_a_trace(value: Any, depth: int = 4) -> bool:
    if type(value) in (tuple, list, dict) and depth:
        return any(_is_of_a_trace(each, depth - 1) for each in (value.values() if type(value) is dict else value))
    return type(value) in (Size, open_sizes.OpenShape, graph_mode.SymbolicTensor)


def _agree(evaluator: graphs.Evaluator, outputs: Sequence[Any], expected: Sequence[Any]) -> bool:
    for output, wanted in zip(outputs, map(tf.convert_to_tensor, expected)):
        try:
            actual = evaluator.value(output)
        except (tf.errors.OpError, ValueError, TypeError):
            return False
        if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
            return False
        if not np.array_equal(actual, wanted):
            if not (wanted.dtype.is_floating or wanted.dtype.is_complex):
                return False
            found, real = (
                deviation.measure(np.asarray(actual), np.asarray(wanted), skip_fills=True),
                wanted.dtype.real_dtype,
            )
            limit = _HALF_ROUNDINGS * 2.0**-10 if real.size < 4 else _ROUNDINGS * np.finfo(real.as_numpy_dtype).eps
            if not found.largest_gap <= limit * found.largest_value:
                return False
    return True
