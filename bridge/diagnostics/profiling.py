"""`profile`.

The whole call and its clusters are timed with no profiler running. TensorFlow's then gives the ops' times, and ORT's
the shares within each cluster. What is left of the whole is dispatch.
"""

import collections
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .. import api, backends, events, logs, private, records
from ..frontend.graphs.tracing import Trace, trace
from ..passes import Context
from ..passes.analysis.context import Cluster
from ..passes.analysis.graph import computes
from ..passes.clusters.encapsulate import OP
from ..records import ClusterRecord, GraphRecord
from ..runtime import reference
from ..settings import EXACT, Settings
from ..translators import Unsupported
from ..translators.graphdef.nodes import GraphDef, NodeDef
from . import stand_ins, timelines
from .explaining import rewritten
from .profiles import NodeTime, Part, Profile
from .reports import activity_of
from .rounds import switched_on
from .timelines import Span

_ROUNDS, _ROUND_SECONDS, _ENOUGH_SECONDS = 9, 0.03, 3.0
_PROFILED_CALLS = 3
_OWN_WORK = "(the backend's own)"  # Such as changing an image's layout.


def profile(fn: Any, /, *args: Any, **settings: object) -> Profile:
    """Say where the time of a warmed-up call goes, with the bridge on, and what would help most.

    The function runs many times. Its variables get their values back afterwards; other side effects stay.

    Args:
        fn: A function, a `tf.function`, a concrete function or SavedModel signature, or a Keras model.
        *args: Its arguments.
        **settings: Those of `enable`, on top of the ones in force.
    """
    wanted, traced = api.effective_settings(**settings), trace(fn, args)
    if not traced.has_values:
        raise TypeError("profile runs the function, so it needs values for its arguments, and got a tf.TensorSpec")
    with switched_on(**settings), _restoring_variables(traced):
        api.warm_up(traced.call)
        spans, between_ops = timelines.in_tensorflow(traced.call, _PROFILED_CALLS)
        graph = _graph_of(spans)
        timing = _time(traced.call, graph.clusters)
    inner = _inner_spans(traced, wanted, [each for each in graph.clusters if each.name in timing.clusters])
    parts = _completed(_parts(timing, spans, graph, inner), timing.ms, _conversion_ms(traced), between_ops / 1e3)
    advice, ms = _advice(parts, wanted)
    gain = timing.ms / max(timing.ms - ms, timing.ms * 1e-3)
    graph.profile = Profile(traced.name, timing.ms, timing.calls, parts, advice, gain, _trace_events(spans, inner))
    events.profiled.announce(graph)
    return graph.profile


@contextmanager
def _restoring_variables(traced: Trace) -> Iterator[None]:
    values = stand_ins.variable_values(traced)
    try:
        yield
    finally:
        for at, value in values.items():
            now = private.variable_value(traced.inputs[at])
            if stand_ins.as_numpy(now).tobytes() != stand_ins.as_numpy(value).tobytes() or now.shape != value.shape:
                tf.raw_ops.AssignVariableOp(resource=traced.inputs[at], value=value)


def _graph_of(spans: Sequence[Span]) -> GraphRecord:
    """The graph that has these clusters, or else the latest with most of these nodes."""
    seen = {(span.node, span.op) for span in spans}

    def fit(graph: GraphRecord) -> tuple[int, float]:
        named = {node[:2] for node in graph.declined}.union(*(each.nodes.items() for each in graph.clusters))
        return sum((each.name, OP) in seen for each in graph.clusters), len(named & seen) / len(named | seen | {None})

    best = max(reversed(list(records.graphs)), key=fit, default=None)
    return best if best and any(fit(best)) else GraphRecord(-1)


class _Timing(NamedTuple):
    ms: float
    calls: int
    clusters: dict[str, float]  # Milliseconds a call, of those that ran.


def _time(call: Callable[[], object], clusters: Sequence[ClusterRecord]) -> _Timing:
    """The median round."""

    def spent() -> np.ndarray:
        return np.array([work["backend_ms"] + work["tensorflow_ms"] for work in map(activity_of, clusters)])

    rounds, end = list[_Timing](), time.perf_counter() + _ENOUGH_SECONDS
    while len(rounds) < _ROUNDS and (len(rounds) < 3 or time.perf_counter() < end):
        before, count, start = spent(), 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < _ROUND_SECONDS or not count:
            call()
            count += 1
        times = {each.name: float(ms) / count for each, ms in zip(clusters, spent() - before) if ms}
        rounds.append(_Timing(elapsed * 1e3 / count, count, times))
    median = sorted(rounds, key=lambda each: each.ms)[len(rounds) // 2]
    return median._replace(calls=sum(each.calls for each in rounds))


def _conversion_ms(traced: Trace) -> float:
    """Of the NumPy arguments. What it takes to convert an array of one element is dispatch."""

    def seconds(array: np.ndarray) -> float:
        return min(timeit.repeat(partial(tf.convert_to_tensor, array), number=1, repeat=7))

    arrays = [leaf for leaf in tf.nest.flatten(traced.args) if isinstance(leaf, np.ndarray)]
    return sum(max(seconds(array) - seconds(array.ravel()[:1]), 1e-9) for array in arrays) * 1e3


def _inner_spans(traced: Trace, settings: Settings, clusters: Sequence[ClusterRecord]) -> dict[str, list[Span]]:
    """For each cluster that a backend runs. One more run of the function tells their inputs."""
    clusters = [each for each in clusters if each.engine != "tensorflow"]
    calls: dict[str, tuple[Cluster, list[np.ndarray]]] = {}
    owner, found = tf.Graph(), {}

    def stand_in(cluster: Cluster, *values: Any) -> list[np.ndarray]:
        calls.setdefault(cluster.name, (cluster, list(map(np.array, values))))
        return reference.run(cluster.subgraph, list(map(np.asarray, values)))

    def edit(graph: GraphDef, context: Context) -> GraphDef:
        context.options = replace(context.options, late_errors=False)
        result = rewritten(traced, graph, context, settings)
        stand_ins.replace_clusters(result, {each.name: partial(stand_in, each) for each in context.clusters}, owner)
        return result

    if clusters:
        settings = replace(settings, policy="always")
        stand_ins.run_on_copies(traced, stand_ins.variable_values(traced), settings, edit)
    for record in clusters if calls else ():
        cluster, inputs = max(calls.values(), key=lambda call: len(call[0].nodes.keys() & record.nodes.keys()))
        try:
            (backend,) = backends.resolve(record.engine)
            found[record.name] = timelines.in_backend(cluster, inputs, backend, settings.thread_count)
        except (Unsupported, RuntimeError, OSError) as error:
            logs.debug.debug("%s is not profiled inside: %r", record.name, error)
    return found


def _parts(timing: _Timing, spans: list[Span], graph: GraphRecord, inner: dict[str, list[Span]]) -> list[Part]:
    reasons = {name: reason for name, _, reason in graph.declined}
    owners = {name: cluster for cluster in graph.clusters for name in cluster.nodes}
    # A race may have taken the function off its clusters between the profiled calls and the timed ones.
    spans = [span for span in spans if span.op != OP or span.node in timing.clusters]
    kernels = [span for span in spans if span.op == OP]

    def holder(span: Span) -> str:
        """The cluster whose fallback, or whose borrowed kernel, it is. Empty for a node of the graph itself."""
        if span.node in owners:
            return owners[span.node].name if owners[span.node].name in timing.clusters else ""
        is_outer = span.node in reasons or span.op.startswith(("Assign", "Tfbridge"))
        return "" if is_outer else next((each.node for each in kernels if each.start < span.start < each.end), "")

    held: dict[str, list[Span]] = collections.defaultdict(list)
    for span in spans:
        held[holder(span)].append(span)
    outer = held[""]
    shares, parts = timelines.shares(outer), []
    for (name, op), microseconds in shares.items():
        if not op.startswith("Tfbridge") and (computes(NodeDef(op=op)) or op.startswith("Assign")):
            reason = activity_of(owners[name])["reason"] if name in owners else reasons.get(name)
            parts.append(Part(name, "op", op, microseconds / 1e3, reason))
    for cluster in (each for each in graph.clusters if each.name in timing.clusters):
        duration = sum(span.end - span.start for span in outer if span.node == cluster.name)
        ms = timing.clusters[cluster.name] * (shares[cluster.name, OP] / duration if duration else 1)
        within = inner.get(cluster.name) or held[cluster.name]
        engine = cluster.engine + f", {cluster.precision}" * (cluster.precision != EXACT)
        reason = cluster.reason if cluster.engine == "tensorflow" else None
        parts.append(Part(cluster.name, "cluster", engine, ms, reason, _node_times(within, ms)))
    return parts


def _completed(parts: list[Part], whole: float, copying: float, between_ops: float) -> list[Part]:
    """With the copies and the dispatch, and scaled to add up, since they come from different calls.

    A profiler only slows dispatch down, so that is at most the time that it saw between the ops.
    """
    parts = [*parts, Part("copies", "copies", "arrays made into tensors", copying)] if copying else parts
    total = sum(part.ms for part in parts)
    dispatch = max(min(whole - total, between_ops - copying), 0.0) if total else whole
    parts = [_scaled(part, (whole - dispatch) / total) for part in parts if total]
    parts.append(Part("dispatch", "dispatch", "Python, and passing tensors on", dispatch))
    return sorted(parts, key=lambda part: -part.ms)


def _node_times(spans: Sequence[Span], ms: float) -> list[NodeTime]:
    shares: dict[str, float] = collections.defaultdict(float)
    for (name, _), microseconds in timelines.shares(spans).items():
        shares[name.rpartition("/tfbridge_loop/")[2] or _OWN_WORK] += microseconds
    total = sum(shares.values())
    times = [NodeTime(name, _layer(name), ms * share / total) for name, share in shares.items() if total]
    return sorted(times, key=lambda node: -node.ms)


def _layer(node: str) -> str:
    scopes = [scope for scope in node.split("/")[:-1] if "PartitionedCall" not in scope]
    return "/".join(scopes) or node


def _scaled(part: Part, factor: float) -> Part:
    return replace(part, ms=part.ms * factor, nodes=[replace(node, ms=node.ms * factor) for node in part.nodes])


def _advice(parts: Sequence[Part], settings: Settings) -> tuple[str, float]:
    """About the largest kind of work, and its time. All ops of one type are one kind."""
    kinds: dict[tuple[str, str], list[Part]] = collections.defaultdict(list)
    for part in parts:
        kinds[part.kind, part.what].append(part)
    first, *others = max(kinds.values(), key=lambda group: sum(part.ms for part in group))
    ms, name = sum(part.ms for part in (first, *others)), first.name + f" and {len(others)} more" * bool(others)
    if first.kind == "dispatch":
        return "fewer and larger calls, or tfbridge.freeze, since most of the time lies between the ops.", ms
    if first.kind == "copies":
        return "passing tensors in place of NumPy arrays, which are copied in each call.", ms
    if first.kind == "op" or first.what == "tensorflow":
        why = f" ({first.reason})" if first.reason else ""
        return f"less work in {name} ({first.what}), or another way to compute it. TensorFlow runs it{why}.", ms
    layers = first.layers()
    name, ms = (f"{layers[0][0]}, in {first.name}", layers[0][1]) if layers else (name, ms)
    lower = ', or precision="int8" if it has large weights' * (settings.precision == EXACT)
    return f"less arithmetic in {name}{lower}. The backend runs it already.", ms


def _trace_events(spans: Sequence[Span], inner: dict[str, list[Span]]) -> list[dict[str, Any]]:
    """A cluster's nodes come from a run of their own, so they are stretched to fill its span."""
    shown = list(spans)
    for span in (span for span in spans if inner.get(span.node)):
        nodes = inner[span.node]
        first = min(node.start for node in nodes)
        scale = (span.end - span.start) / (max(node.end for node in nodes) - first)
        for node in nodes:  # Less the half microsecond by which neighbours may overlap.
            start, end = (span.start + (time - first) * scale for time in (node.start, node.end - 0.5))
            shown.append(Span(node.node or _OWN_WORK, node.op, span.thread, start, end))
    origin = min((span.start for span in spans), default=0.0)
    return [
        {"name": node, "cat": op, "ph": "X", "pid": 0, "tid": thread, "ts": start - origin, "dur": end - start}
        for node, op, thread, start, end in shown
    ]
