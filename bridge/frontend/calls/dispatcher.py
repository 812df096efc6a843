"""Sends each eager call of one traced function down one of its paths."""

import threading
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from ... import private, records
from ...native.core import library
from ...records import CLUSTERED, DIRECT, UNTOUCHED, FunctionRecord
from ...runtime import background, warm_ups
from ...settings import Settings
from ..graphs import bypass, plugin
from ..graphs.pipeline import Caller
from . import eager, functions, xla
from .chooser import Chooser
from .paths import Paths


class Dispatcher:
    """It holds no reference to the function, which holds it."""

    def __init__(self, function: Any, settings: Settings, traced_since_enable: bool) -> None:
        definition = private.definition(function)
        self._settings, self._traits = settings, functions.traits_of(definition)
        self._record = FunctionRecord(functions.name_of(definition))
        self._paths = Paths(self._traits)
        self._paths.replaces_xla = traced_since_enable and xla.may_replace(self._traits)
        self.chooser = Chooser(self._paths, self._record)
        self._config = private.call_config()  # With other options, TensorFlow makes another instance of the function.
        self.is_idle = False  # There is nothing to choose: the function is as TensorFlow made it.
        #: What the next call does, until the paths are known.
        self._step: Callable[[Dispatcher, Any, Sequence[Any]], Any] | None = (
            Dispatcher._first_with_xla if self._paths.replaces_xla else Dispatcher._first
        )
        self._stepping = threading.Lock()

    def call(self, function: Any, inputs: Sequence[Any]) -> Any:
        """Any eager call, whether the bridge is on or off."""
        paths, chooser, settings = self._paths, self.chooser, plugin.current()
        if settings is None or private.may_be_cancelled():  # A cluster cannot be cancelled while it runs.
            return paths.untouched(function, inputs)
        if warm_up := warm_ups.on_this_thread():
            warm_up.clusters.update(cluster.name for cluster in paths.clusters)
        if self._step is not None and self._stepping.acquire(blocking=False):
            try:
                if (step := self._step) is not None:
                    return step(self, function, inputs)
            finally:
                self._stepping.release()
        if self._step or not settings.wrap_calls or not self._is_unscoped():
            return paths.usual(function, inputs)
        race = chooser.race
        call = paths.timed(function, inputs, race.bridged if race else chooser.bridged, private.no_tape())
        chooser.count(call.seconds)
        eager.chosen_calls += 1
        if race or warm_up:
            chooser.after_call(function, inputs, call, bool(warm_up))
        return call.outputs

    def call_directly(self, inputs: list[Any]) -> list[Any] | None:
        """The short way, for an ordinary call. None leaves it to `call`."""
        plan, chooser = self._paths.plan, self.chooser
        if plan is None or chooser.race or not chooser.bridged or private.call_config() != self._config:
            return None
        if warm_ups.running and warm_ups.on_this_thread():
            return None
        start = perf_counter()
        outputs = plan(inputs)
        if type(outputs) is not list:
            return None
        chooser.count(perf_counter() - start)
        return outputs

    def _is_unscoped(self) -> bool:
        return eager.is_unscoped() and private.call_config() == self._config

    def _first(self, function: Any, inputs: Sequence[Any]) -> Any:
        """TensorFlow's own call, during which the plugin rewrites the graph."""
        caller, chores = self._caller(function, inputs), library.chore_nanoseconds()
        start, waited = perf_counter(), chores.value
        try:
            self._paths.caller = caller
            outputs = self._paths.usual(function, inputs)
        finally:
            self._record.first_call_seconds += (waited_seconds := (chores.value - waited) / 1e9)
            with background.contained():
                self._adopt(caller, inputs, perf_counter() - start - waited_seconds)
            self._step, self.is_idle = None, not self._paths.clusters
        self._settle(function, inputs)
        return outputs

    def _first_with_xla(self, function: Any, inputs: Sequence[Any]) -> Any:
        self._step = Dispatcher._replace_xla
        if self._settings.policy != "auto" or warm_ups.on_this_thread():
            return self._replace_xla(function, inputs)
        return self._paths.untouched(function, inputs)

    def _replace_xla(self, function: Any, inputs: Sequence[Any]) -> Any:
        if not (self._is_unscoped() and private.no_tape()):
            return self._paths.untouched(function, inputs)
        caller, start = self._caller(function, inputs), perf_counter()
        with background.contained():
            xla.rewrite_without_xla(self._traits, caller, inputs)
            self._adopt(caller, inputs, 0.0)
        self._record.first_call_seconds += perf_counter() - start
        if self._paths.plan is None:
            return self._keep_xla(function, inputs)
        self._step = Dispatcher._compare_with_xla
        return self._compare_with_xla(function, inputs)

    def _compare_with_xla(self, function: Any, inputs: Sequence[Any]) -> Any:
        """XLA answers until the plan has given the same answer."""
        expected, plan = self._paths.untouched(function, inputs), self._paths.plan
        actual = plan(list(inputs)) if plan and self._is_unscoped() else None
        if actual is None and plan and not xla.is_hopeless(self._paths.clusters):
            return expected
        if isinstance(actual, list) and xla.agrees(actual, expected):
            self._step = None
            self._settle(function, inputs)
        else:
            self._record.reason = xla.DIFFERS if actual else "the backend cannot take it from XLA"
            self._step = Dispatcher._keep_xla
        return expected

    def _keep_xla(self, function: Any, inputs: Sequence[Any]) -> Any:
        """Go on as for any other function: what XLA does not compile may still form clusters."""
        self._paths.replaces_xla, reason = False, self._record.reason
        outputs = self._first(function, inputs)
        self._record.reason = reason
        return outputs

    def _caller(self, function: Any, inputs: Sequence[Any]) -> Caller:
        names = private.variable_names(function, inputs) if self._settings.dump_dir else {}
        return Caller(self._record.name, self._traits.is_graph, self._is_unscoped() and private.no_tape(), names)

    def _adopt(self, caller: Caller, inputs: Sequence[Any], preparation_seconds: float) -> None:
        paths, record, traits = self._paths, self._record, self._traits
        reason = paths.adopt(caller, inputs)
        record.reason = (traits.uses_xla and traits.xla_obstacle) or reason
        record.path = DIRECT if paths.plan else CLUSTERED if paths.clusters else UNTOUCHED
        if traits.uses_xla and not paths.plan and record.name in functions.KERAS_STEP_NAMES:
            bypass.warn_of_xla()
        if caller.record or traits.uses_xla:
            records.remember_function(record, caller.record)
        if paths.clusters and paths.may_race and self._settings.policy == "auto":
            # TensorFlow takes as long to prepare the untouched function. Let the calls be worth that first.
            self.chooser.plan_first_race(preparation_seconds)

    def _settle(self, function: Any, inputs: Sequence[Any]) -> None:
        if warm_ups.on_this_thread() and self._paths.clusters and self._is_unscoped() and private.no_tape():
            self.chooser.after_call(function, inputs, None, warming_up=True)
