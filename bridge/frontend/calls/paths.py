"""The ways to answer an eager call of one traced function.

*Untouched* is the function as TensorFlow would run it with no bridge. *Clustered* is its rewritten graph. *Direct* runs
that graph's clusters with no dispatch. Direct does only a part of clustered's work, so it takes clustered's place
wherever it can. Whichever of the two a function has is its *bridged* path.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import tensorflow as tf

from ... import private
from ...native.core import library
from ...native.core.layouts import Mode
from ...passes.analysis.graph import SHARE_BUFFER, Index
from ...passes.analysis.variables import Variables
from ...records import ClusterRecord
from ...runtime import background
from ...translators import Unsupported
from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import GraphDef
from ..graphs import plugin
from ..graphs.pipeline import Caller
from . import direct
from .functions import Traits

_NEGLIGIBLE = 0.01  # Of a call's time.
_LARGE_TABLE = 1 << 21  # Elements.


class Timed(NamedTuple):
    outputs: Any
    bridged: bool
    seconds: float
    waited: bool  # For the bridge's chores: the call was a trial, for instance.
    crowded: bool  # A compilation ran beside it.


class Paths:
    """It holds no reference to the function, which holds it."""

    def __init__(self, traits: Traits) -> None:
        self.may_repeat = traits.side_effect is None
        self.has_untouched = traits.kernel_state is None  # That is a second instance of the function.
        self.may_race = self.has_untouched
        self.replaces_xla = False  # The plan is of a copy without XLA, so there is no clustered path.
        self.caller: Caller | None = None
        self.clusters: list[ClusterRecord] = []
        self.plan: Callable[[list[Any]], Any] | None = None
        self._handles: list[weakref.ref[Any]] = []

    def adopt(self, caller: Caller, inputs: Sequence[Any]) -> str | None:
        """Take the graph that was rewritten for this caller. Returns why there is no direct path, if there is none."""
        result, caller.result = caller.result, None
        self.clusters, self.plan = caller.record.clusters if caller.record else [], None
        if not self.clusters or result is None:
            return "none of its ops was offloaded"
        self.may_race &= not _freezes_a_large_table(result, self.clusters)
        try:
            plan = direct.plan_for(result, inputs)
        except Unsupported as error:
            return str(error)
        if not self.may_repeat:  # A call that the plan fails on is run again.
            return "it has side effects"
        self.plan, paths = plan.caller(Mode.BACKEND_ONLY if self.replaces_xla else Mode.EITHER), weakref.ref(self)

        def forget_plan(_: object) -> None:
            if alive := paths():
                alive.plan = None

        self._handles = [weakref.ref(each, forget_plan) for each in inputs if each.dtype == tf.resource]
        return None

    def usual(self, function: Any, inputs: Sequence[Any]) -> Any:
        """TensorFlow's own path."""
        if self.replaces_xla:
            return self.untouched(function, inputs)
        return plugin.call_for(self.caller, private.call_flat, function, *inputs)

    def untouched(self, function: Any, inputs: Sequence[Any]) -> Any:
        if not self.has_untouched:
            return private.call_flat(function, *inputs)
        return private.call_without_plugins(function, inputs)

    def timed(self, function: Any, inputs: Sequence[Any], bridged: bool, may_go_direct: bool = True) -> Timed:
        chores, plan = library.chore_nanoseconds(), self.plan
        before, crowded, start = chores.value, background.is_busy(), perf_counter()
        outputs = plan(list(inputs)) if plan and bridged and may_go_direct else None
        if type(outputs) is not list:
            # After an error TensorFlow raises it in its own words, but an internal one is how `strict` raises.
            is_ours = bridged and (outputs is None or outputs[0] == tf.errors.INTERNAL)
            outputs = self.usual(function, inputs) if is_ours else self.untouched(function, inputs)
        seconds = perf_counter() - start
        return Timed(outputs, bridged, seconds, (chores.value - before) / 1e9 > _NEGLIGIBLE * seconds, crowded)


def _freezes_a_large_table(graph: GraphDef, clusters: Sequence[ClusterRecord]) -> bool:
    """Such as a tied embedding. An untouched call's lookup copies a table that we hold, so a race would leave each
    trace with a copy of its own.
    """
    lookups = [node.name for node in graph.node if node.op == SHARE_BUFFER]
    if not lookups:
        return False
    variables = Variables(Index(graph, frozenset()))
    tables = set(map(variables.handle, lookups))
    return any(
        variables.handle(variables.origin(nodes.port(edge.name))[0]) in tables
        for cluster in clusters
        for edge in cluster.inputs
        if edge.kind == "variable"
        and edge.freezable
        and math.prod(size or 1 for size in edge.shape or ()) >= _LARGE_TABLE
    )
