"""Counts the eager calls of a model or a function, and decides when one is worth watching. The rest loads only then."""

import math
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any

from ... import ledger, records, threads
from ...records import FunctionRecord
from ...runtime import warm_ups
from ..calls import eager
from ..graphs import bypass, plugin

_COST_IN_CALLS, _FIXED_COST = 12, 0.03  # Watching, tracing and checking take this many eager calls, and these seconds.
_LOADING_COST = 0.03
_GAIN = 0.8  # The share of an eager call that a trace saves, before any backend does.
_FEWEST_CALLS = 8
_MOST_REASONS = 32

_monitoring = getattr(sys, "monitoring", None)


class _Thread(threads.local):
    is_within_candidate = False  # A call is running that a trace may yet replace, with all that it calls.


_thread = _Thread()


class Tally:
    """Eager calls that no trace has answered, since the last attempt at one."""

    def __init__(self, estimated_seconds: float) -> None:
        self.calls, self.seconds, self.shortest = 0, 0.0, math.inf
        self.estimated_seconds = estimated_seconds  # Of one call, for where no clock may decide.
        self.setbacks = 0  # Attempts that were refused, or whose trace did not last.

    def add(self, seconds: float) -> None:
        self.calls, self.shortest = self.calls + 1, min(self.shortest, seconds)
        self.seconds += min(seconds, 4 * self.shortest) if self.calls > 1 else 0.0  # The first may build the model.

    def is_due(self) -> bool:
        """Whether to watch and trace the next call. Each setback doubles the wait."""
        settings, patience = plugin.current(), 2 ** min(self.setbacks, 20)
        if warm_ups.on_this_thread() or (settings and settings.policy != "auto"):
            return self.calls + 1 >= patience // 2
        if self.calls < _FEWEST_CALLS * patience:
            return False
        each = self.estimated_seconds if ledger.is_seeded() else self.seconds / (self.calls - 1)
        cost = _FIXED_COST + _COST_IN_CALLS * each
        return ledger.affords(cost, each * self.calls / patience, _GAIN, shared_cost=_LOADING_COST)


class Candidate:
    """That of a model is its attribute, so that the two are collected together. Copies of the model do without it."""

    def __init__(self, name: str, owner: Any, estimated_seconds: float) -> None:
        self.name, self.owner, self.tally = name, owner, Tally(estimated_seconds)
        self._traces: Any = None
        self._notes: dict[str, FunctionRecord] = {}
        self._record: FunctionRecord | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def call(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not eager.is_ordinary():
            self.explain("it was called under a gradient tape, or in a scope that a trace would not respect")
            return fn(*args, **kwargs)
        if _is_observed():
            self.explain("a debugger, a profiler or a measure of coverage is watching")
            return fn(*args, **kwargs)
        if self._traces is None:
            if not self.tally.is_due():
                return self._count(fn, args, kwargs)
            with ledger.spending():
                from .stand_ins import StandIns
            self._traces = StandIns(self.name, self.tally, self.explain, covering)
            if self._record:
                records.forget_function(self._record)
        return self._traces.call(fn, args, kwargs)

    def explain(self, reason: str, outcome: str = "it ran eagerly") -> None:
        """Put it in `report()`."""
        if reason not in self._notes and len(self._notes) < _MOST_REASONS:
            self._notes[reason] = FunctionRecord(self.name, reason=f"{outcome}, since {reason}")
            records.remember_function(self._notes[reason])

    def _count(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        start = perf_counter()
        result = covering(fn, args, kwargs)
        self.tally.add(perf_counter() - start)
        if self._record is None:
            bypass.expect_no_graph()
            self._record = FunctionRecord(self.name, reason="it ran eagerly, since it ran too little to repay a trace")
            records.remember_function(self._record)
        self._record.calls, self._record.seconds = self.tally.calls - 1, self.tally.seconds
        return result


def is_covered() -> bool:
    return _thread.is_within_candidate


def covering(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call it, and leave the models and functions that it calls alone: its trace would hold theirs."""
    _thread.is_within_candidate = True
    try:
        return fn(*args, **kwargs)
    finally:
        _thread.is_within_candidate = False


def _is_observed() -> bool:
    """Whether something wants to see the Python code run."""
    if sys.gettrace() or sys.getprofile():
        return True
    return _monitoring is not None and any(map(_monitoring.get_tool, range(3)))
