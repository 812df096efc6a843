"""`verify`: runs a function's graph twice, as it is and with each cluster answered by its backend."""

import math
import numbers
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from .. import api
from ..frontend.graphs.tracing import Trace, trace
from ..logs import warn_once
from ..passes import Context
from ..passes.analysis.context import Cluster
from ..passes.analysis.graph import computes
from ..runtime import agreement, reference
from ..runtime.unattached import UnattachedCluster
from ..settings import Settings
from ..translators import Unsupported
from ..translators.graphdef.nodes import GraphDef, NodeDef
from .differences import Difference, Tolerance, first_in_cluster, producer
from .explaining import rewritten
from .printing import Printable, Table, counted
from .reports import DeclinedNode, reasons_table
from .stand_ins import as_numpy, replace_clusters, run_on_copies, variable_values

_KEPT_CALLS = 4  # Of each cluster, to look for the first difference in. One inside a loop has many.


@dataclass(frozen=True, repr=False)
class Verification(Printable):
    """Whether the backend gave TensorFlow's answers. It is true if `ok` is."""

    ok: bool
    outputs: list[Difference]
    variables: list[Difference]  # Those that the function changes.
    first_difference: Difference | None
    rtol: float
    atol: float | None
    backend: str
    nodes_seen: int
    nodes_offloaded: int  # Those that the backend really computed.
    declined: list[DeclinedNode]

    def __bool__(self) -> bool:
        return self.ok

    def headline(self) -> str:
        nodes = f"{self.nodes_offloaded} of {counted(self.nodes_seen, 'computing node')}"
        if not self.nodes_offloaded:
            return f"Nothing was offloaded ({nodes}), so TensorFlow was only compared with itself."
        limits = f"rtol={self.rtol:g}" + ("" if self.atol is None else f", atol={self.atol:g}")
        verdict = "OK: within" if self.ok else "MISMATCH: outside"
        text = f"{verdict} {limits} of TensorFlow, with {nodes} on backend {self.backend}."
        if first := self.first_difference:
            text += f"\nThe first difference is at {first.name} ({first.op}): {first.max_abs_error:.3g} at most."
        return text

    def tables(self) -> list[Table]:
        headers = ["name", "max abs error", "relative error", "out of tolerance"]
        return [
            Table("Outputs", headers, list(map(_row, self.outputs))),
            Table("Variables", headers, list(map(_row, self.variables))),
            reasons_table("Not checked, since TensorFlow ran them", self.declined),
        ]


def verify(
    fn: Any, /, *args: Any, rtol: float | None = None, atol: float | None = None, **settings: object
) -> Verification:
    """Run a function in TensorFlow and on the backend, and compare its results and the variables that it changes.

    Both runs start from copies of the variables, and draw the same random numbers. Other side effects happen twice.

    Args:
        fn: A function, a `tf.function`, a concrete function or SavedModel signature, or a Keras model.
        *args: Its arguments.
        rtol: An element may be off by `atol + rtol * abs(expected)`. The default suits the coarsest dtype in use,
            or is `precision_limit` if a cluster ran in lower precision.
        atol: By default, `rtol` times the largest magnitude in each tensor.
        **settings: Those of `enable`, on top of the ones in force. Clusters too small to pay are checked too.
    """
    for name, limit in (("rtol", rtol), ("atol", atol)):
        if limit is not None and not (isinstance(limit, numbers.Real) and 0 <= limit < math.inf):
            raise ValueError(f"{name} is {limit!r}; choose a finite number, 0 or more")
    wanted, traced = replace(api.effective_settings(**settings), policy="always"), trace(fn, args)
    if not traced.has_values:
        raise TypeError("verify runs the function, so it needs values for its arguments, and got a tf.TensorSpec")
    before, backend_run = variable_values(traced), _BackendRun(traced, wanted)
    expected, expected_state = run_on_copies(traced, before, wanted, lambda graph, context: _seeded(graph))
    actual, actual_state = run_on_copies(traced, before, wanted, backend_run.edit)

    if rtol is None:
        rtol = max((agreement.tolerance(each.cluster.subgraph) for each in backend_run.stand_ins), default=0.0)
        rtol = (
            max(rtol, wanted.precision_limit)
            if any(not each.runner.is_exact for each in backend_run.stand_ins)
            else rtol
        )
    tolerance = Tolerance(float(rtol), None if atol is None else float(atol))
    outputs = [tolerance.compare(name, None, *pair) for name, *pair in zip(traced.output_names(), actual, expected)]
    variables = [
        tolerance.compare(_variable_name(traced, at), None, actual_state[at], expected_state[at])
        for at, value in before.items()
        if not as_numpy(value).tobytes() == actual_state[at].tobytes() == expected_state[at].tobytes()
    ]
    ok = all(each.ok for each in (*outputs, *variables))
    first = None
    if not ok and backend_run.has_whole_loops:  # Only with their bodies as clusters can single nodes be compared.
        run_on_copies(traced, before, wanted, (by_turns := _BackendRun(traced, wanted, whole_loops=False)).edit)
        first = by_turns.first_in_clusters(tolerance)
    if not ok and first is None:
        first = backend_run.first_difference(tolerance, outputs, variables)
    declined = backend_run.declined()
    offloaded = sum(len(each.cluster.nodes) for each in backend_run.stand_ins if each.answered)
    if not offloaded:
        warn_once(f"verify checked nothing: no node of {traced.name} was offloaded. Its result says why.")
    limits, seen = (tolerance.rtol, tolerance.atol), offloaded + len(declined)
    return Verification(ok, outputs, variables, first, *limits, wanted.backend, seen, offloaded, declined)


class _StandIn:
    """Does the work of one cluster's kernel, and keeps some of its calls."""

    def __init__(self, cluster: Cluster, settings: Settings, calls: list[tuple["_StandIn", list[np.ndarray]]]) -> None:
        self.cluster, self._calls = cluster, calls
        fixed = {index for index, edge in enumerate(cluster.inputs) if edge.freezable}
        self.runner = UnattachedCluster(cluster.subgraph, settings, {}, fixed)
        self.answered, self.reason = 0, "did not run in this call"

    def __call__(self, *values: Any) -> list[np.ndarray]:
        inputs = [np.asarray(value) for value in values]
        try:
            outputs = self.runner.run_in_backend(inputs)
        except Unsupported as error:
            self.reason = str(error)
            return reference.run(self.cluster.subgraph, inputs)
        self.answered += 1
        if self.answered <= _KEPT_CALLS:
            self._calls.append((self, [array.copy() for array in inputs]))
        return outputs


class _BackendRun:
    """The run on the backend."""

    def __init__(self, traced: Trace, settings: Settings, whole_loops: bool = True) -> None:
        self._traced, self._settings, self._whole_loops = traced, settings, whole_loops
        self.has_whole_loops = False
        self.stand_ins: list[_StandIn] = []
        self._calls: list[tuple[_StandIn, list[np.ndarray]]] = []
        self._nodes: dict[str, NodeDef] = {}
        self._reasons: dict[str, str] = {}
        self._owner = tf.Graph()

    def edit(self, graph: GraphDef, context: Context) -> GraphDef:
        context.options = replace(context.options, whole_loops=self._whole_loops, late_errors=False)
        result = rewritten(self._traced, _seeded(graph), context, self._settings)
        self.has_whole_loops = bool(context.loops)
        self._nodes, self._reasons = {node.name: node for node in graph.node}, context.reasons
        self.stand_ins = [_StandIn(cluster, self._settings, self._calls) for cluster in context.clusters]
        replace_clusters(result, {each.cluster.name: each.__call__ for each in self.stand_ins}, self._owner)
        return result

    def declined(self) -> list[DeclinedNode]:
        left = [DeclinedNode(n, node.op, self._reasons[n]) for n, node in self._nodes.items() if n in self._reasons]
        idle = (each for each in self.stand_ins if not each.answered)
        return left + [DeclinedNode(name, op, each.reason) for each in idle for name, op in each.cluster.nodes.items()]

    def first_in_clusters(self, tolerance: Tolerance) -> Difference | None:
        for stand_in, inputs in self._calls:
            if found := first_in_cluster(stand_in.runner, inputs, tolerance, self._settings):
                return found
        return None

    def first_difference(
        self, tolerance: Tolerance, outputs: list[Difference], variables: list[Difference]
    ) -> Difference:
        if found := self.first_in_clusters(tolerance):
            return found
        # No cluster is out of tolerance by itself: their rounding has added up, or TensorFlow's nodes magnified it.
        for node in self._nodes.values():
            if node.op == "_Retval" and not (output := outputs[node.attr["index"].i]).ok:
                source = producer(self._nodes, (node.name, 0))
                return replace(output, name=source.name, op=source.op) if computes(source) else output
        return next(each for each in variables if not each.ok)


def _seeded(graph: GraphDef) -> GraphDef:
    """Give each random op that has no seed one that follows from its name."""
    for node in graph.node:
        if "seed" in node.attr and "seed2" in node.attr and not node.attr["seed"].i and not node.attr["seed2"].i:
            node.attr["seed"].i, node.attr["seed2"].i = 1, zlib.crc32(node.name.encode())
    return graph


def _variable_name(traced: Trace, at: int) -> str:
    named = (each.name.removesuffix(":0") for each in traced.function.variables if each.handle is traced.inputs[at])
    return next(named, traced.function.inputs[at].op.name)


def _row(each: Difference) -> list[object]:
    return [each.name, f"{each.max_abs_error:.3g}", f"{each.relative_error:.3g}", f"{each.mismatched} of {each.size}"]
