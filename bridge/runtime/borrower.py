"""Decides which of a cluster's translated nodes run with TensorFlow's own kernels instead.

One node must not cost a network its gain, as it would if its guard kept failing, or if it were slow in the backend.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .. import ledger, logs, private, verdicts
from ..compile.compiler import Compilation, Compiler
from ..native.core.layouts import TENSORFLOW
from ..native.engines import ort
from ..native.host.tensors import HeldTensor
from ..records import GUARDED, ClusterRecord
from ..settings import EXACT, Settings
from ..translators import Subgraph, tuning
from ..translators.lookup.borrowing import can_borrow
from . import cluster_states, slow_ops
from .routes import Route
from .weights import Request

#: A route's task: to look for slow ops, once the ledger affords it.
TASK = "slow ops"


class Borrower:
    def __init__(self, subgraph: Subgraph, settings: Settings, record: ClusterRecord) -> None:
        self._subgraph, self._settings, self._record = subgraph, settings, record
        self._names: frozenset[str] = frozenset()
        self._tried: set[str] = set()  # For their guards.
        self._looked_at: set[int] = set()  # The routes that a compilation with a look will replace.
        self._is_free = not (settings.strict or cluster_states.of(record).standalone)

    def is_outdated(self, route: Route) -> bool:
        return (bool(route.precisions) and route.borrowed != self._names) or route.id in self._looked_at

    def samples(self, tensors: Sequence[HeldTensor], route: int, warming_up: bool) -> list[HeldTensor] | None:
        """The call's inputs, if its compilation is to look for slow ops."""
        return list(tensors) if self._may_time() and (warming_up or route in self._looked_at) else None

    def compile(self, compiler: Compiler, request: Request) -> Compilation:
        result = compiler.compile(request.arguments, self._names)
        if self._names and not result.engines:  # Later nodes may need a size that only the translation knew.
            self._names = frozenset()
            self._record.borrowed = {}
            result = compiler.compile(request.arguments, self._names)
        if request.samples is None or len(result.engines) != 1 or not result.engines[0].backend.target.is_cpu:
            return result
        try:
            look = self._as_remembered if ledger.is_seeded() else self._without_slow_ops
            return look(compiler, request, result)
        except (OSError, ort.OrtError, tf.errors.OpError) as error:  # The call may be one that raises.
            logs.debug.debug("%s was not searched for slow ops: %r", self._record.name, error)
            return result

    def adopt(self, route: Route, request: Request) -> None:
        if route.engines and request.samples is None and self._may_time() and not ledger.is_seeded():
            route.schedule(TASK, tuning.CALLS_TO_FIRST_LOOK)

    def after_trial(self, route: Route) -> None:
        if _has_lost(route) and TASK in route.due:  # Its function may soon stop calling it.
            route.schedule(TASK, 0)

    def review(self, route: Route, calls: int, seconds: float) -> bool:
        """Whether to compile again now, with a look. The cluster's `calls` have taken `seconds`."""
        if seconds < calls * tuning.SHORTEST_PROFILED:
            return False
        cost = tuning.LOOK_COST * route.compile_seconds
        # A route that has lost may get no more calls, so it need not have earned its look.
        taken = max(seconds, 1.1 * cost / tuning.LOOK_GAIN) if _has_lost(route) else seconds
        if affordable := ledger.affords(cost, taken, tuning.LOOK_GAIN):
            self._looked_at.add(route.id)
        else:
            route.schedule(TASK, route.calls)
        return affordable

    def note_guard(self, route: Route, call: Any) -> None:
        """If it keeps failing, its node is borrowed, and so the route is outdated."""
        attempt, record = call.attempts[0], self._record
        name, needs = route.guards.get(attempt.guard, ("", "values for which its rewrites hold"))
        node = self._subgraph.nodes.get(name)
        described = f"{name} ({node.op})" if node else "the cluster"
        failures, calls = attempt.guard_failures, max(call.route_calls, attempt.guard_failures)
        text = f"{described} needs {needs}, which {failures} of {calls} calls did not have"
        record.failed_guards = {**record.failed_guards, f"{name} {needs}": text}
        if _has_lost(route):
            record.reason = f"{GUARDED}: {text}"
        too_many = max(tuning.FEWEST_GUARD_FAILURES, tuning.FAILING_SHARE * calls)
        keeps_failing = _has_lost(route) or failures >= too_many
        is_new = name not in self._tried and len(self._tried) < tuning.MOST_GUARDED_NODES
        if keeps_failing and is_new and self._is_free and node and can_borrow(node):
            self._tried.add(name)
            self._add({name: f"its translation needs {needs}"})

    def _may_time(self) -> bool:
        is_raced = self._settings.policy == "auto" and not private.determinism_enabled()
        return is_raced and self._is_free and self._settings.precision == EXACT

    def _as_remembered(self, compiler: Compiler, request: Request, first: Compilation) -> Compilation:
        """A seeded program must borrow the same kernels in each run, whatever the clock says."""
        nodes = sorted((node.op, node.name) for node in self._subgraph.graph.node)
        key = verdicts.key_of(self._settings, TASK, [op for op, _ in nodes], request.rough_sizes())
        if (known := verdicts.recall(self._settings, key)) is None:
            result = self._without_slow_ops(compiler, request, first)
            slow = tuple(at for at, (_, name) in enumerate(nodes) if name in self._names - self._tried)
            verdicts.remember(self._settings, key, verdicts.Verdict(0, 1.0, 1.0, slow_nodes=slow))
            return result
        names = {name for at, (_, name) in enumerate(nodes) if at in known.slow_nodes} - self._names
        second = compiler.compile(request.arguments, self._names | names) if names else first
        if not (names and second.engines):
            return first
        self._add(dict.fromkeys(names, "its translation was the slower in an earlier run"))
        return second

    def _without_slow_ops(self, compiler: Compiler, request: Request, first: Compilation) -> Compilation:
        inputs = [each.numpy() for each in request.samples or ()]
        found = slow_ops.find(self._subgraph, first.engines[0], inputs)
        if not (slow := {name: times for name, times in found.items() if name not in self._names}):
            return first
        second = compiler.compile(request.arguments, self._names.union(slow))
        first.seconds = second.seconds = first.seconds + second.seconds
        if not (second.engines and slow_ops.is_faster(second.engines[0], first.engines[0], inputs)):
            return first
        took = "its translation took {:.3g} ms, against {:.3g} ms"
        self._add({name: took.format(ours * 1e3, theirs * 1e3) for name, (ours, theirs) in slow.items()})
        return second

    def _add(self, reasons: dict[str, str]) -> None:
        self._names = self._names.union(reasons)
        self._record.borrowed = self._record.borrowed | reasons
        logs.debug.debug("%s borrows TensorFlow's kernels: %s", self._record.name, reasons)


def _has_lost(route: Route) -> bool:
    return route.chosen == TENSORFLOW and not route.on_trial
