"""Runs the passes on a graph that Grappler offers, and accounts for the result."""

from collections.abc import Callable
from functools import cache

import tensorflow as tf

from .. import backends, counters, dumps, logs, private, records
from ..diagnostics import reports
from ..passes import PASSES, Context, Options
from ..passes.graph import computes, copy
from ..records import ClusterRecord, GraphRecord
from ..runtime import configurations
from ..settings import Settings
from ..translators.nodes import GraphDef

#: Grappler offers each graph twice. This attribute, on its preserved nodes, says that we have seen it.
SEEN = "_tfbridge_seen"


class PassFailed(RuntimeError):
    pass


def is_new(graph: GraphDef) -> bool:
    """False for our own output, and for library functions: they are offered again when they are placed to run."""
    return all(node.device and SEEN not in node.attr for node in graph.node)


def make_context(settings: Settings, **facts: object) -> Context:
    options = Options(
        backends.resolve(settings.backend)[0].target,
        settings.disabled_ops,
        settings.min_cluster_size,
        prune_by_cost=settings.policy == "auto" and settings.min_cluster_size > 1,
        onednn=private.onednn_enabled(),
        strict=settings.strict,
        settings_id=configurations.number(settings),
    )
    local = cache(lambda device: _is_local_cpu(device, private.local_task()))
    return Context(options, is_local=local, **facts)  # type: ignore[arg-type]


def run_passes(graph: GraphDef, context: Context, observe: Callable[[str, GraphDef], None]) -> GraphDef:
    """`observe` sees the input, and the graph after each pass."""
    observe("input", graph)
    for each in PASSES:
        try:
            graph = each(graph, context)
        except Exception as error:
            raise PassFailed(f"the {each.__name__} pass failed: {error!r}") from error
        observe(each.__name__, graph)
    return graph


def describe(graph: GraphDef, context: Context, settings: Settings) -> GraphRecord:
    clusters = [
        ClusterRecord(each.name, settings.backend, each.nodes, each.assignments, each.inputs, each.outputs)
        for each in context.clusters
    ]
    declined = [(node.name, node.op, context.reasons[node.name]) for node in graph.node if node.name in context.reasons]
    return GraphRecord(clusters=clusters, declined=declined)


def transform(
    graph: GraphDef, context: Context, settings: Settings, observe: Callable[[str, GraphDef], None]
) -> GraphDef:
    """The graph after the passes. If the bridge fails, that is the graph as it was."""
    try:
        if len(graph.node) > settings.max_nodes:
            return left_alone(graph, context, f"its graph has more than max_nodes ({settings.max_nodes}) nodes")
        return run_passes(graph, context, observe)
    except PassFailed as error:
        logs.debug.debug("%s", error, exc_info=True)
        context.faults.append(str(error))
        return left_alone(graph, context, str(error))


def rewrite(graph: GraphDef, context: Context, settings: Settings) -> GraphDef:
    """The graph to run, which is counted, recorded and marked as seen."""
    stages: list[tuple[str, GraphDef]] = []
    result = transform(graph, context, settings, lambda *stage: stages.append(stage) if settings.dump_dir else None)
    if context.faults and settings.strict:
        _make_fail(result, context, context.faults[0])
    elif context.faults:
        logs.warn_once(f"{context.faults[0]}; TensorFlow runs that part instead", key=context.faults[0][:40])
    record = describe(graph, context, settings)
    _account(record, settings)
    if settings.dump_dir:
        dumps.write_graph(settings.dump_dir, record, stages, result, context)
    for node in result.node:
        if node.name in context.preserved:
            node.attr[SEEN].b = True
    return result


def _account(record: GraphRecord, settings: Settings) -> None:
    records.remember(record)
    if "placement" in settings.log:
        logs.placement.info("graph %d: %s", record.number, reports.summarize([record]))
    counters.add(
        graphs=1,
        clusters=len(record.clusters),
        nodes_seen=record.nodes_offloaded + len(record.declined),
        nodes_offloaded=record.nodes_offloaded,
        assignments=sum(len(cluster.assignments) for cluster in record.clusters),
    )


def left_alone(graph: GraphDef, context: Context, reason: str) -> GraphDef:
    context.clusters.clear()
    context.reasons = {node.name: reason for node in graph.node if computes(node)}
    return copy(graph)


def _make_fail(graph: GraphDef, context: Context, message: str) -> None:
    """Grappler swallows a plugin's error, so the graph itself has to raise it."""
    with tf.Graph().as_default() as failing, tf.name_scope("tfbridge_failure"), tf.device(graph.node[0].device):
        failure = tf.raw_ops.Assert(condition=False, data=[f"tfbridge: {message}"])
    for node in graph.node:
        if node.name in context.preserved and node.input:
            node.input.append(f"^{failure.name}")
    graph.node.extend(failing.as_graph_def().node)


def _is_local_cpu(device: str, task: tuple[str, int]) -> bool:
    spec = tf.DeviceSpec.from_string(device)
    return spec.device_type == "CPU" and (spec.job in (None, "localhost") or (spec.job, spec.task or 0) == task)
