"""What Python does for one cluster kernel when the kernel cannot decide alone."""

import base64
import math
import threading
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .. import counters, logs, private, records
from ..compile.compiler import Compilation, compile_cluster, inputs_read
from ..native import library
from ..native.library import NEVER, TENSORFLOW, Outcome
from ..native.tensors import HeldTensor
from ..translators import Argument, Subgraph
from ..translators.nodes import GraphDef
from . import agreement, background, configurations, copies
from .race import Race
from .routes import Route
from .signatures import Signatures
from .weights import Weights

_CHECKS = 2  # Trials of each race whose results are compared.
_FIRST_LOOK = 3  # Calls before we start to watch whether moving weights rest.
_HOPELESS = 1.5  # A backend this much slower than another is dropped, to free its weights.

#: What a call is compiled for: its arguments, and each frozen input with its tensor and whether to compare its bytes.
Description: TypeAlias = tuple[list[Argument], list[tuple[int, HeldTensor, bool]]]


class Fault(RuntimeError):
    """A failure of the bridge, under policy `strict`."""


class Kernel:
    """Each `on_` method returns whether the kernel should look again, or repeat its trial."""

    def __init__(self, call: Any, spec: dict[str, Any]) -> None:
        self.id: int = call.cluster
        self.lock = threading.RLock()
        self.settings = configurations.lookup(spec["settings"])
        self.record = records.clusters.get(spec["name"]) or records.ClusterRecord(spec["name"], self.settings.backend)
        self.record.kernels.add(self.id)
        self._input_names = [each[0] for each in spec["inputs"]]
        self._output_names = spec["outputs"]
        graph = base64.b64decode(spec["folded"]) if "folded" in spec else library.contents(call.graph)
        self._subgraph = Subgraph(GraphDef.FromString(graph))
        self._signatures = Signatures(call.input_count, inputs_read(self._subgraph))
        self._weights = Weights([each[1] for each in spec["inputs"]], [each[2] for each in spec["inputs"]])
        self._routes: dict[int, Route] = {}
        self._generation = 0
        self._planned = 0  # Compilations that replaced another on purpose.
        self._compiling = False

    def on_miss(self, call: Any) -> bool:
        """No compilation fits the call."""
        if call.generation != self._generation:  # Another thread has just added one.
            return True
        return not self._compiling and self._compile(call)

    def on_review(self, call: Any) -> bool:
        """The route has run the number of calls after which something was due."""
        route = self._routes.get(call.route)
        if route is None:
            return False
        due = route.take_due()
        route.on_trial |= "rematch" in due and not private.determinism_enabled()
        rested = "weights" in due and not self._compiling and self._weights.found_resting(_inputs(call))
        if "weights" in due and self._weights.any_moving:
            route.due["weights"] = math.ceil(self._weights.rest_needed(route.compile_seconds) / self._call_seconds())
        route.steer()
        return rested and not private.determinism_enabled() and self._compile(call)

    def on_trial(self, call: Any) -> bool:
        """Every engine, and TensorFlow, has run the call."""
        route = self._routes.get(call.route)
        if route is None or not route.on_trial:
            return False
        attempts = {
            **dict(enumerate(call.attempts[: call.attempt_count])),
            TENSORFLOW: call.attempts[call.attempt_count - 1],
        }
        for index in list(route.engines):
            if problem := self._problem(call, route, index, attempts[index], attempts[TENSORFLOW]):
                self._drop(route, index, problem)
        route.checks += any(attempts[index].outcome == Outcome.ANSWERED for index in route.engines)
        seconds = {
            index: attempts[index].nanoseconds / 1e9 if attempts[index].outcome == Outcome.ANSWERED else math.inf
            for index in (*route.engines, TENSORFLOW)
        }
        if not route.engines or private.determinism_enabled():
            self._choose(route, min(route.engines, default=TENSORFLOW))
        elif (winner := route.race.record(seconds)) is not None:
            self._finish(route, route.race, winner)
        route.steer()
        return route.on_trial and bool(background.warm_up_in_progress())

    def on_failure(self, call: Any) -> bool:
        """The backend failed on a call that TensorFlow then answered."""
        route = self._routes.get(call.route)
        if route is not None and route.chosen in route.engines:
            if self.settings.strict:
                raise Fault(f"{self.record.name} failed to run: {call.attempts[0].error.decode(errors='replace')}")
            self._drop(route, route.chosen, f"failed to run: {call.attempts[0].error.decode(errors='replace')}")
            self._choose(route, min(route.engines, default=TENSORFLOW))
            route.steer()
        return False

    def on_copies(self, call: Any) -> bool:
        """An engine made copies while they are being logged."""
        copies.log(self.record.name, self._input_names, self._output_names, call.attempts[0])
        return False

    def _thawed(self, call: Any) -> set[int]:
        """The frozen weights that have moved, and are now to be ordinary inputs."""
        return {index for index in range(call.input_count) if call.changed[index] and not call.route}

    def _describe(self, call: Any) -> Description:
        tensors = _inputs(call)
        frozen = self._weights.choose(tensors, self._thawed(call), background.warm_up_in_progress())
        weights = [(index, tensors[index], self._weights.compares_bytes(index)) for index in sorted(frozen)]
        return self._signatures.arguments(tensors, frozen), weights

    def _compile(self, call: Any) -> bool:
        (arguments, weights), warm_up = self._describe(call), background.warm_up_in_progress()
        # A weight that may be written in place could change under a background compilation.
        in_place = any(by_bytes for _, _, by_bytes in weights)
        if self.settings.policy != "auto" or warm_up or in_place or private.determinism_enabled():
            self._add_route(arguments, weights)
            return True
        self._compiling, self.record.reason = True, "is being compiled"
        library.core().tfbridge_skip_misses(self.id, NEVER)
        background.submit(lambda: self._add_route(arguments, weights))
        return False

    def _add_route(self, arguments: list[Argument], weights: list[tuple[int, HeldTensor, bool]]) -> None:
        if counters.native(self.id) is None:  # The graph went away while this waited.
            return
        record, settings = self.record, self.settings
        dump = record.dump_folder and record.dump_folder / record.name
        compilation = self._compilation(arguments, dump)
        if compilation.fault and settings.strict:
            raise Fault(f"{record.name}: {compilation.reason}")
        if compilation.fault:
            self._warn(str(compilation.reason))
        with self.lock:
            route = Route(self.id, compilation)
            self._start(route, compilation)
            if route.engines and self._weights.any_moving:
                route.due["weights"] = _FIRST_LOOK
            route.install(compilation, weights, self._weights.keeping(), settings.max_compilations)
            self._routes = {id: each for id, each in {**self._routes, route.id: route}.items() if each.exists()}
            self._generation += 1
            self._compiling = False
            library.core().tfbridge_skip_misses(self.id, self._back_off())
            record.reason = compilation.reason or record.reason
            record.compilations += bool(route.engines) and not compilation.cached
            record.compile_ms += compilation.seconds * 1e3
            record.bytes_held = sum(each.bytes_held for each in self._routes.values())
        logs.debug.debug(
            "%s: compiled in %.0f ms; %s", record.name, compilation.seconds * 1e3, compilation.reason or "ok"
        )

    def _compilation(self, arguments: list[Argument], dump: Path | None) -> Compilation:
        return compile_cluster(self._subgraph, arguments, self.settings, dump)

    def _start(self, route: Route, compilation: Compilation) -> None:
        """Decide what answers a new route's first calls."""
        if compilation.engines and (self.settings.policy == "auto" or len(compilation.engines) > 1):
            self._choose(route, TENSORFLOW)
            route.on_trial, self.record.reason = True, "is being checked and timed"
        else:
            self._choose(route, min(route.engines, default=TENSORFLOW))

    def _back_off(self) -> int:
        """Misses to leave to TensorFlow. A cluster that keeps needing new compilations gets them ever more rarely."""
        allowed = max(self.settings.max_compilations, 8) * (1 if self.settings.policy == "auto" else 4)
        excess = self._generation - self._planned - allowed
        return 0 if excess < 0 else 16 << min(excess, 16)

    def _problem(self, call: Any, route: Route, engine: int, attempt: Any, tensorflow: Any) -> str | None:
        if attempt.outcome == Outcome.FAILED:
            return f"failed to run: {attempt.error.decode(errors='replace')}"
        if attempt.outcome == Outcome.DECLINED or route.checks >= _CHECKS:
            return None
        actual, expected = self._results(call, attempt, tensorflow)
        wrong = agreement.disagreement(self._subgraph, [held.numpy() for held in _inputs(call)], actual, expected)
        return wrong and f"differs from TensorFlow in {self._output_names[wrong[0]]} (relative error {wrong[1]:.2g})"

    def _results(self, call: Any, *attempts: Any) -> list[list[np.ndarray]]:
        return [[HeldTensor(p).numpy() for p in each.outputs[: call.output_count]] for each in attempts]

    def _finish(self, route: Route, race: Race, winner: int) -> None:
        best = min(route.engines, key=race.seconds.__getitem__)
        route.engines = {i: n for i, n in route.engines.items() if race.seconds[i] <= _HOPELESS * race.seconds[best]}
        route.checks, route.due["rematch"] = 0, race.calls_to_rematch
        self._choose(route, winner if self.settings.policy == "auto" else best)
        if route.chosen == TENSORFLOW:
            times = f"{race.seconds[TENSORFLOW] * 1e3:.3g} ms against {race.seconds[best] * 1e3:.3g} ms"
            guarded = race.seconds[best] == math.inf
            self.record.reason = "its values need TensorFlow's kernels" if guarded else f"TensorFlow is faster: {times}"
        logs.debug.debug("%s: runs in %s; seconds a call: %s", self.record.name, self.record.engine, race.seconds)

    def _choose(self, route: Route, engine: int) -> None:
        route.chosen, route.on_trial = engine, False
        self.record.engine = route.engines.get(engine, "tensorflow")
        if engine != TENSORFLOW:
            self.record.reason = None

    def _drop(self, route: Route, engine: int, problem: str) -> None:
        self.record.reason = f"backend {route.engines.pop(engine)} {problem}"
        self._warn(self.record.reason)
        if route.chosen == engine:
            route.chosen = TENSORFLOW

    def _warn(self, problem: str) -> None:
        logs.warn_once(f"{self.record.name} runs in TensorFlow: {problem}", key=problem[:40])

    def _call_seconds(self) -> float:
        counts = counters.native(self.id) or {}
        runs = counts["backend_runs"] + counts["tensorflow_runs"]
        return max((counts["backend_ns"] + counts["tensorflow_ns"]) / max(runs, 1), 1e3) / 1e9


def _inputs(call: Any) -> list[HeldTensor]:
    return [HeldTensor(pointer) for pointer in call.inputs[: call.input_count]]
