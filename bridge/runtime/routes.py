"""Python's side of a native route: a compilation that a kernel keeps, and the choice of what runs it."""

import ctypes
import itertools
from collections.abc import Sequence
from typing import Any

from ..compile.compiler import Compilation, Engine
from ..native import library, ort
from ..native.library import NEVER, TENSORFLOW, Keeping
from ..native.tensors import HeldTensor
from .race import Race

#: The most that devices keep of variables and results between calls, to save uploading them again.
MIRROR_BYTES = 1 << 30

_ids = itertools.count(1)


class Route:
    """It holds no session and no weight: those belong to the kernel, and go with it."""

    def __init__(self, kernel: int, compilation: Compilation) -> None:
        self._kernel, self.id = kernel, next(_ids)
        self.engines = {index: engine.backend.name for index, engine in enumerate(compilation.engines)}  # Not dropped.
        self._count = len(self.engines)
        self.compile_seconds, self._weight_bytes = compilation.seconds, compilation.weight_bytes
        self.chosen, self.on_trial = TENSORFLOW, False
        self.race = Race()
        self.checks = 0  # Trials whose results were compared.
        #: Calls until each thing that is due: "rematch" and "weights".
        self.due: dict[str, int] = {}
        self._interval = NEVER

    @property
    def bytes_held(self) -> int:
        return self._weight_bytes * len(self.engines)

    def install(
        self,
        compilation: Compilation,
        weights: Sequence[tuple[int, HeldTensor, bool]],
        keeping: Sequence[Keeping],
        limit: int,
    ) -> None:
        """Hand the sessions to the kernel. Each of `weights` is an input, its tensor, and whether to compare bytes."""
        engines = [_hand_over(engine, keeping) for engine in compilation.engines]
        spec = library.RouteSpec(
            self.id,
            library.array(ctypes.c_int64, compilation.program),
            len(compilation.program) // 4,
            library.array(library.WeightSpec, ((index, held.pointer, by_bytes) for index, held, by_bytes in weights)),
            len(weights),
            library.array(library.EngineSpec, engines),
            len(engines),
        )
        library.core().tfbridge_add_route(self._kernel, spec, self._steering(), limit)

    def steer(self) -> None:
        """Tell the kernel what has been decided."""
        library.core().tfbridge_steer(self._kernel, self.id, self._steering())

    def remove(self) -> None:
        library.core().tfbridge_remove_route(self._kernel, self.id)

    def exists(self) -> bool:
        return bool(library.core().tfbridge_steer(self._kernel, self.id, None))

    def take_due(self) -> set[str]:
        """At a review: what has come due."""
        remaining = {task: calls - self._interval for task, calls in self.due.items()}
        self.due = {task: calls for task, calls in remaining.items() if calls > 0}
        return remaining.keys() - self.due.keys()

    def _steering(self) -> Any:
        self._interval = min(self.due.values(), default=NEVER)
        dropped = sum(1 << index for index in range(self._count) if index not in self.engines)
        return library.Steering(self.chosen, self.on_trial, self._interval, dropped)


def _hand_over(engine: Engine, keeping: Sequence[Keeping]) -> Any:
    return library.EngineSpec(
        engine.session.hand_over(),
        library.array(ctypes.c_int64, engine.feeds),
        len(engine.feeds),
        engine.guarded,
        engine.backend.finite_only,
        engine.backend.device.memory,
        ort.environment(),
        library.array(ctypes.c_int64, (keeping[index] for index in engine.feeds)),
        MIRROR_BYTES,
    )
