"""Python's side of a native route: a compilation that a cluster keeps, and the choice of what runs it."""

import ctypes
import itertools
from collections.abc import Sequence
from typing import Any

from ..compile.compiler import Compilation, Engine
from ..native.core import layouts, library
from ..native.core.layouts import NEVER, TENSORFLOW, InputKind
from ..native.engines import ort
from ..settings import EXACT, Settings
from ..translators.pipeline import named_guards
from .race import Race
from .weights import FrozenVariable

#: The most that devices keep of variables and results between calls, to save uploading them again.
MIRROR_BYTES = 1 << 30

_TRIAL_BYTES = 256 << 20  # Unless `max_memory_mb` is set.

#: A compilation that has lost keeps no more than this many bytes of weights.
_LOSERS_BYTES = 1 << 20

_ids = itertools.count(1)


def trial_bytes(settings: Settings) -> int:
    """The largest results that may exist once for each engine, as they do in a trial."""
    return settings.memory_limit // 4 if settings.max_memory_mb else min(settings.memory_limit // 4, _TRIAL_BYTES)


class Route:
    """It holds no session: those belong to the native cluster, and go with it."""

    def __init__(self, cluster: int, compilation: Compilation) -> None:
        self._cluster, self.id = cluster, next(_ids)
        engines = compilation.engines
        self.engines = {index: engine.backend.name for index, engine in enumerate(engines)}  # Those not dropped.
        self.precisions = [engine.precision for engine in engines]
        self._sizes = [(each.weight_bytes, each.own_bytes, each.pack) for each in engines]
        self.compile_seconds, self.borrowed = compilation.seconds, compilation.borrowed
        self.guards = named_guards(engines[0].written) if engines else {}
        self.note = compilation.note  # Why it runs exact, if a lower precision was asked for.

        self.chosen, self.on_trial = TENSORFLOW, False
        self.race = Race(cold_rounds=1)
        self.verdict_key = ""  # Under which its first race is remembered, in a seeded program.
        self.is_emptied = self.has_moving_weights = False
        self.checks = 0  # Trials whose results were compared.
        self.calls = 0  # As of the last call that Python saw.
        self.due: dict[str, int] = {}  # For each task, the call after which it is due.
        self.unusual_calls = 0

    @property
    def bytes_held(self) -> int:
        """Of weights, whether or not other routes share them."""
        return sum(self._sizes[index][0] for index in self.engines)

    @property
    def is_large(self) -> bool:
        return self.bytes_held > _LOSERS_BYTES

    def memory(self) -> dict[object, int]:
        """The bytes of each thing that it keeps alive. What routes share has the same key in each."""
        sizes: dict[Any, int] = {self.id: sum(self._sizes[index][1] for index in self.engines)}
        for _, _, pack in self._sizes:
            sizes |= pack.sizes if pack else {}
        return sizes

    def is_exact(self, engine: int) -> bool:
        return engine == TENSORFLOW or self.precisions[engine] == EXACT

    def install(
        self,
        compilation: Compilation,
        weights: Sequence[FrozenVariable],
        kinds: Sequence[InputKind],
        settings: Settings,
    ) -> None:
        """Hand the sessions to the native cluster."""
        engines = [_hand_over(engine, kinds) for engine in compilation.engines]
        spec = layouts.RouteSpec(
            self.id,
            library.array(ctypes.c_int64, compilation.program),
            len(compilation.program) // 4,
            library.array(layouts.WeightSpec, (each.spec() for each in weights)),
            len(weights),
            library.array(layouts.EngineSpec, engines),
            len(engines),
            trial_bytes(settings),
        )
        library.core().tfbridge_add_route(self._cluster, spec, self._state(), settings.max_compilations)

    def give_memory_back(self) -> None:
        """TensorFlow has won. The route stays, to send it these calls, and a rematch has to compile another."""
        self.engines, self._sizes, self.is_emptied = {}, [], True
        self.race.add_rematch_cost(self.compile_seconds, TENSORFLOW)

    def publish(self) -> None:
        """Tell the native cluster what has been decided."""
        library.core().tfbridge_update_route(self._cluster, self.id, self._state())

    def remove(self) -> None:
        library.core().tfbridge_remove_route(self._cluster, self.id)

    def last_used(self) -> int:
        """Higher for a later use, among all routes. 0 once it is gone."""
        return int(library.core().tfbridge_last_used(self._cluster, self.id))

    def schedule(self, task: str, calls: int) -> None:
        """Make a task due after this many more calls."""
        self.due[task] = min(self.calls + calls, NEVER)

    def take_due(self) -> set[str]:
        """At a review: the tasks that have come due."""
        tasks = {task for task, call in self.due.items() if call < self.calls}
        if self.race.has_cost_changed(self.unusual_calls):
            tasks.add("rematch")
        self.due = {task: call for task, call in self.due.items() if task not in tasks}
        return tasks

    def _state(self) -> Any:
        dropped = sum(1 << index for index in range(len(self.precisions)) if index not in self.engines)
        racing = "rematch" in self.due and not self.on_trial
        usual = [int(min(max(seconds, 0), 1e6) * 1e9) if racing else 0 for seconds in self.race.usual_range]
        review_at = min(self.due.values(), default=NEVER)
        return layouts.RouteState(
            self.chosen, self.on_trial, review_at, dropped, *usual, self.race.unusual_calls_allowed
        )


def _hand_over(engine: Engine, kinds: Sequence[InputKind]) -> Any:
    return layouts.EngineSpec(
        *engine.session.hand_over(),
        library.array(ctypes.c_int64, engine.feeds),
        len(engine.feeds),
        engine.guarded,
        engine.backend.finite_only,
        engine.backend.device.memory,
        ort.environment(),
        library.array(ctypes.c_int64, (kinds[index] for index in engine.feeds)),
        MIRROR_BYTES,
    )
