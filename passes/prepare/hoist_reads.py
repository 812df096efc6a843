"""Lets a variable be read without waiting for an `Assert` or `CheckNumerics`. What uses the value waits instead.

In `with tf.control_dependencies([check]): model(x)` every read follows the check. Reads stay in TensorFlow, so the
check and the model could not share a cluster.
"""

from ... import effects
from ...translators.graphdef.nodes import GraphDef, NodeDef
from ..analysis.context import Context
from ..analysis.graph import SHARE_BUFFER, Index, edited

_READING = frozenset(["ReadVariableOp", SHARE_BUFFER])


def hoist_reads(graph: GraphDef, context: Context) -> GraphDef:
    index = context.index(graph)
    if not any(map(effects.is_check, set(index.ops.values()))):
        return graph
    checks = _behind_checks_alone(index)
    owed: dict[str, list[str]] = {}  # What each read no longer waits for.
    changes: dict[str, list[NodeDef]] = {}
    for name, node in ((name, index.nodes[name]) for name in index.order[len(index.embedded) :]):
        inherited = [check for source in index.dependencies.pred[name] for check in owed.get(source, ())]
        waits = list(dict.fromkeys([*index.controls[name], *inherited]))
        # A merge takes whichever input is live, and a fetched read has no user, so neither could wait in its place.
        if node.op in _READING and name not in index.feedable and not _is_merged(name, index):
            owed[name] = [source for source in waits if source in checks]
            waits = [source for source in waits if source not in checks]
        if waits != index.controls[name]:
            inputs = [*node.input[: len(index.inputs[name])], *(f"^{source}" for source in waits)]
            changes[name] = [NodeDef(name=name, op=node.op, device=node.device, input=inputs, attr=node.attr)]
    return edited(graph, changes)


def _behind_checks_alone(index: Index) -> set[str]:
    """The checks and their followers that come after nothing which could write a variable or skip a branch."""
    checked: set[str] = set()
    ordered: set[str] = set()
    for name in index.order:
        op, sources = index.nodes[name].op, index.dependencies.pred[name]
        acts = not (effects.may_repeat(op) or op == "VarHandleOp") or "Switch" in op
        if acts or not ordered.isdisjoint(sources):
            ordered.add(name)
        elif op not in _READING and (effects.is_check(op) or not checked.isdisjoint(sources)):
            checked.add(name)
    return checked


def _is_merged(name: str, index: Index) -> bool:
    return any("Merge" in index.nodes[reader].op for reader in index.dependencies.succ[name])
