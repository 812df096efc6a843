"""`explain` and `report`."""

from typing import Any

from .. import api, private, records
from ..frontend.calls import functions, xla
from ..frontend.graphs import bypass, capture, pipeline
from ..frontend.graphs.tracing import Trace, trace
from ..passes import Context
from ..passes.analysis.graph import XLA_REASON
from ..runtime import controllers
from ..settings import Settings
from ..translators.graphdef.nodes import GraphDef
from .reports import Report, summarize


def explain(fn: Any, /, *args: Any, **settings: object) -> Report:
    """Say which of a function's nodes the bridge offloads, and why it leaves each of the others. Nothing runs.

    Args:
        fn: A function, a `tf.function`, a concrete function or SavedModel signature, or a Keras model.
        *args: Its arguments. A `tf.TensorSpec` may stand for a tensor.
        **settings: Those of `enable`, on top of the ones in force.
    """
    wanted, traced = api.effective_settings(**settings), trace(fn, args)

    def look(graph: GraphDef, context: Context) -> Report:
        rewritten(traced, graph, context, wanted)
        return summarize([pipeline.describe(graph, context, wanted)])

    def look_without_xla(graph: GraphDef, context: Context) -> Report:
        pipeline.transform(graph, context, wanted, lambda *stage: None)
        return summarize([pipeline.describe(graph, context, wanted)])

    bypass.check_optimizer()
    if wanted.wrap_calls and xla.may_replace(functions.traits_of(private.inference_definition(traced.function))):
        direct = capture.inspect(traced, wanted, look_without_xla, portable=True)
        if direct.clusters and not direct.declined:
            return direct
    return capture.inspect(traced, wanted, look)


def report() -> Report:
    """Say what the bridge has done with each graph of this process, and how each cluster has run."""
    if records.graphs:
        controllers.tidy()
    return summarize(list(records.graphs), activity=True, all_functions=True)


def rewritten(traced: Trace, graph: GraphDef, context: Context, settings: Settings) -> GraphDef:
    """The graph that would run under the bridge. `context` then describes it."""
    if capture.uses_xla(traced):
        return pipeline.left_alone(graph, context, XLA_REASON)
    return pipeline.transform(graph, context, settings, lambda *stage: None)
