"""Turns each loop or branch that the backend can run into one node, and says why each other one stays."""

from dataclasses import replace
from typing import Any

from ...translators.control.list_ops import VARIANT
from ...translators.graphdef import composite, nodes
from ...translators.graphdef.nodes import GraphDef
from ..analysis.context import Context
from ..analysis.graph import CONTROL_FLOW, plain_op
from ..clusters.cluster import cluster
from ..clusters.mark import mark
from ..clusters.prune import prune
from . import list_groups
from .folding import Folding, has_constructs
from .variable_reads import shapes_from_values


def fold_loops(graph: GraphDef, context: Context) -> GraphDef:
    """Replace the loops and branches that translate. `context.loops` keeps what they were."""
    if not has_constructs(context.index(graph)):
        return graph
    try:
        return _fold(graph, context)
    except Exception as error:
        if context.options.strict:
            raise
        context.faults.append(f"recognising a loop or a branch failed: {error!r}")
        return graph


def _fold(graph: GraphDef, context: Context) -> GraphDef:
    """One that turns out to fail is refused and the graph folded again, since those within it may yet succeed."""
    folding = Folding()
    while True:
        trial = _scratch(context)
        if (folded := folding.fold(graph, trial)) is None:
            continue
        failures = _failures(folded, trial)
        if not failures:
            break
        for name, reason in failures.items():
            folding.refuse(name, reason)
    present = {node.name for node in folded.node}
    context.loops = {name: loop for name, loop in trial.loops.items() if name in present}
    context.aliases, context.list_groups = trial.aliases, trial.list_groups
    context.carried, context.around_loops = trial.carried, trial.around_loops
    context.adopt(trial.index(folded))
    for node in folded.node:
        if plain_op(node) in CONTROL_FLOW:
            context.control_flow[node.name] = folding.reasons.get(node.name) or _outer_reason(folding)
    return shapes_from_values(folded, context)


def _outer_reason(folding: Folding) -> str:
    if not folding.reasons:
        return "is control flow of a form that neither tf.while_loop nor tf.cond makes"
    return "its loop or branch stays, since one within it does"


def _scratch(context: Context) -> Context:
    state: dict[str, Any] = {"carried": dict(context.carried), "around_loops": set(context.around_loops)}
    return replace(context, reasons={}, faults=[], loops=dict(context.loops), aliases=dict(context.aliases), **state)


def _failures(folded: GraphDef, context: Context) -> dict[str, str]:
    """The constructs that have become nodes but cannot be offloaded, with the reasons."""
    index = context.index(folded)
    groups = list_groups.find(index, context)
    failed = [(group, reason) for group in groups if (reason := list_groups.objection(group, index, context))]
    context.list_groups = [group for group in groups if len(group) > 1]
    crossing = any(VARIANT in nodes.output_types(index.nodes[name]) for group in groups for name in group if not failed)
    if crossing:
        trial = _scratch(context)
        clustered = trial.index(prune(cluster(mark(folded, trial), trial), trial))
        reason = "nodes that stay lie between the uses of one of its lists"
        failed = [(group, reason) for group in groups if list_groups.is_split(group, clustered)]
    return {name: reason for group, reason in failed for name in group if composite.kind_of(index.nodes[name])}
