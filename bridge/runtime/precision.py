"""A cluster kernel under a lower precision: it also collects samples, and watches the error."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import counters, logs
from ..compile import statistics
from ..compile.calibration import Calibration
from ..compile.compiler import Compilation, compile_cluster
from ..native.library import TENSORFLOW, Outcome
from ..native.tensors import HeldTensor
from ..settings import EXACT
from ..translators import Argument
from ..translators.precision.selection import computes_gradients, has_convolutions
from . import background
from .kernel import Description, Kernel
from .race import Race
from .routes import Route

#: Calls that run exact, and are calibrated on, unless `warm_up` gives the samples.
CALIBRATION_CALLS = 8

_TASK = "precision"  # In `Route.due`.
_WHILE_COMPILING = 64  # Calls until the next look.
_GROWTH, _LONGEST_GAP = 8, 2048  # Of the calls between two looks at a route.


@dataclass
class _Watch:
    """What is known of one route's precision."""

    precisions: list[str]  # Of each engine.
    note: str | None  # Why it runs exact.
    version: int | None  # Of the calibration, if it has convolutions to quantize.
    gap: int = 0
    auditing: bool = False  # Its trial only checks the error.
    suspect: bool = True  # The last check failed, or none has passed yet.


class LoweringKernel(Kernel):
    def __init__(self, call: Any, spec: dict[str, Any]) -> None:
        super().__init__(call, spec)
        self._calibration = Calibration(self._subgraph, self.settings)
        convolves = has_convolutions(self._subgraph) and not computes_gradients(self._subgraph)
        self._takes_samples = convolves and self.settings.precision == "int8"
        self._watches: dict[int, _Watch] = {}
        self._sampled = 0
        self._warm_up = 0  # The last one that this kernel took part in.
        #: A route that samples from the current warm-up have outdated, and a call to compile its successor for.
        self._outdated: tuple[Route, Description] | None = None
        self._seconds_at_freeze: float | None = None  # Of calls, when changed weights were last frozen at once.

    def on_review(self, call: Any) -> bool:
        route = self._routes.get(call.route)
        scheduled = route is not None and _TASK in route.due
        again = super().on_review(call)
        if route is None or not scheduled or _TASK in route.due:
            return again
        route.due[_TASK] = _WHILE_COMPILING if self._compiling else 0
        if not (again or self._compiling):
            again = self._attend(call, route, self._watches[route.id])
        route.steer()
        return again

    def on_trial(self, call: Any) -> bool:
        route, watch = self._routes.get(call.route), self._watches.get(call.route)
        if route is None or watch is None or not watch.auditing:
            return super().on_trial(call)
        if route.chosen in route.engines:
            attempts = call.attempts[route.chosen], call.attempts[call.attempt_count - 1]
            if problem := self._problem(call, route, route.chosen, *attempts):
                self._drop(route, route.chosen, problem)
        watch.auditing = route.on_trial = False
        if watch.suspect:
            route.due[_TASK] = 0
        route.steer()
        return False

    def around_warm_up(self) -> None:
        if self._outdated and not background.warm_up_in_progress():
            try:
                self._add_route(*self._outdated[1])
            finally:
                self._outdated = None
        for route in self._routes.values():
            route.due[_TASK] = self._watches[route.id].gap = 0
            route.steer()

    def _attend(self, call: Any, route: Route, watch: _Watch) -> bool:
        """Take a sample, compile on the samples, or check the error. Returns whether the kernel should look again."""
        warm_up = background.warm_up_in_progress()
        if warm_up and warm_up != self._warm_up and self._weights.any_moving:
            return self._compile(call)
        if watch.version is not None and (warm_up or not self._calibration.ready):
            first, before = warm_up != self._warm_up, self._sampled
            description = self._describe(call)
            if self._sampled == before:
                route.due[_TASK] = 0 if warm_up else _next_gap(watch)
            if warm_up and not first:  # More samples may follow, so wait for its end.
                self._outdated = (route, description) if self._is_outdated(watch) else None
                return False
        if self._is_outdated(watch):
            return self._compile(call)
        if warm_up:
            self._warm_up = warm_up
        elif watch.version is None or self._calibration.ready:
            self._audit(route, watch)
        return False

    def _audit(self, route: Route, watch: _Watch) -> None:
        if self.settings.policy != "auto" or all(watch.precisions[index] == EXACT for index in route.engines):
            del route.due[_TASK]
            return
        route.due[_TASK] = _next_gap(watch)
        if not route.on_trial and self._is_lowered(route, route.chosen):
            watch.auditing = route.on_trial = True

    def _is_outdated(self, watch: _Watch) -> bool:
        return watch.version not in (None, self._calibration.version)

    def _is_lowered(self, route: Route, engine: int) -> bool:
        return engine != TENSORFLOW and self._watches[route.id].precisions[engine] != EXACT

    def _describe(self, call: Any) -> Description:
        if any(call.changed[index] for index in range(call.input_count)):
            self._calibration.start_over()
        arguments, weights = super()._describe(call)
        self._warm_up = (warm_up := background.warm_up_in_progress()) or self._warm_up
        if self._takes_samples and (warm_up or not self._calibration.ready):
            inputs = [HeldTensor(pointer).numpy() for pointer in call.inputs[: call.input_count]]
            enough = bool(warm_up) or self._sampled >= CALIBRATION_CALLS
            # A miss is followed by a review of the same call.
            self._sampled += self._calibration.add(arguments, inputs, enough) and bool(call.route)
        return arguments, weights

    def _thawed(self, call: Any) -> set[int]:
        """Weights that change for the first time, or after a long rest, were loaded: freeze them again at once."""
        changed = super()._thawed(call)
        if not changed or self._weights.any_moving:
            return changed
        counts = counters.native(self.id) or {}
        seconds = (counts["backend_ns"] + counts["tensorflow_ns"]) / 1e9
        rest = self._weights.rest_needed(self.record.compile_ms / 1e3 / max(self.record.compilations, 1))
        if self._seconds_at_freeze is not None and seconds - self._seconds_at_freeze < rest:
            return changed
        self._seconds_at_freeze = seconds
        return set()

    def _compilation(self, arguments: list[Argument], dump: Path | None) -> Compilation:
        return compile_cluster(self._subgraph, arguments, self.settings, dump, self._calibration)

    def _start(self, route: Route, compilation: Compilation) -> None:
        for old in self._routes.values():
            if self._is_outdated(self._watches[old.id]) and old.exists():
                old.remove()
                self._planned += 1
        version = self._calibration.version if compilation.calibrated else None
        watch = _Watch([each.precision for each in compilation.engines], compilation.note, version)
        self._watches = {**{id: self._watches[id] for id in self._routes}, route.id: watch}
        super()._start(route, compilation)
        before = self._outdated[0] if self._outdated and self._outdated[0].id in self._watches else None
        if (
            before
            and self._is_lowered(before, before.chosen)
            and self._watches[before.id].precisions == watch.precisions
        ):
            # Other ranges take no other time, so the race stands.
            route.engines, route.race, route.due = dict(before.engines), before.race, dict(before.due)
            self._choose(route, before.chosen)
        route.due[_TASK] = 0

    def _problem(self, call: Any, route: Route, engine: int, attempt: Any, tensorflow: Any) -> str | None:
        if not self._is_lowered(route, engine) or attempt.outcome != Outcome.ANSWERED:
            return super()._problem(call, route, engine, attempt, tensorflow)
        if self.settings.policy != "auto":
            return None
        watch, limit = self._watches[route.id], self.settings.precision_limit
        error = statistics.error(*self._results(call, attempt, tensorflow))
        logs.debug.debug("%s: %s has an error of %.3g", self.record.name, watch.precisions[engine], error)
        # Once it has passed a check, one odd input is forgiven.
        fails, watch.suspect = error > limit and watch.suspect, error > limit
        return f"had an error of {error:.3g} against exact, above precision_limit ({limit:g})" if fails else None

    def _drop(self, route: Route, engine: int, problem: str) -> None:
        watch = self._watches[route.id]
        exact = [index for index in route.engines if not self._is_lowered(route, index)]
        if not exact or not self._is_lowered(route, engine):
            return super()._drop(route, engine, problem)
        del route.engines[engine]
        watch.note = f"went back to exact, since {watch.precisions[engine]} {problem}"
        logs.warn_once(f"{self.record.name} {watch.note}", key=problem[:15])
        if route.chosen == engine:
            on_trial = route.on_trial
            self._choose(route, exact[0])
            route.on_trial = on_trial

    def _finish(self, route: Route, race: Race, winner: int) -> None:
        watch = self._watches[route.id]
        lowered = [index for index in route.engines if self._is_lowered(route, index)]
        exact = {index: name for index, name in route.engines.items() if index not in lowered}
        if lowered and winner in exact:
            times = f"{race.seconds[lowered[0]] * 1e3:.3g} ms against {race.seconds[winner] * 1e3:.3g} ms"
            watch.note = f"runs exact, since {self.settings.precision} is no faster: {times}"
        super()._finish(route, race, winner)
        if exact and exact.keys().isdisjoint(route.engines):  # However slow, one is needed to go back to.
            best = min(exact, key=race.seconds.__getitem__)
            route.engines[best] = exact[best]

    def _choose(self, route: Route, engine: int) -> None:
        super()._choose(route, engine)
        lowered = self._is_lowered(route, engine)
        self.record.precision = self.settings.precision if lowered else EXACT
        if engine != TENSORFLOW and not lowered:
            self.record.reason = self._watches[route.id].note


def _next_gap(watch: _Watch) -> int:
    watch.gap = min(max(watch.gap, 1) * _GROWTH, _LONGEST_GAP)
    return watch.gap
