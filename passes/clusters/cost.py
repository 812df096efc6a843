"""A rough estimate of what offloading a cluster can gain, and what its boundary costs. Times are in microseconds.

It decides only which clusters enter the race where a call is not direct: one small cluster that loses would hold back
a function whose others win, and in a Session or a dataset it would cost a call into a nested session.
"""

import math
import re

from ... import effects
from ...translators import tuning
from ...translators.graphdef.nodes import Port
from ..analysis.context import Context
from ..analysis.graph import ASSIGNMENTS, Index

_WEIGHTY = re.compile(r"Conv|MatMul|Einsum")


def gain(members: list[str], index: Index, context: Context) -> float:
    """What the backend might save. Infinite for a product of unknown size: then only a race can tell."""
    if len(members) >= tuning.MANY_NODES:
        return math.inf
    total = 0.0
    for name in members:
        op = index.nodes[name].op
        unknown = math.inf if _WEIGHTY.search(op) else tuning.USUAL_SIZE
        size = max(_elements(context, port, unknown) for port in [(name, 0), *index.inputs[name][op == "GatherV2" :]])
        if name in context.loops:
            if context.loops[name].repeats:  # Each turn of a loop costs TensorFlow as much as a call.
                return math.inf
            ops = context.loops[name].computing
            total += sum(
                _work(op, _elements(context, (each, 0), tuning.USUAL_SIZE), context) for each, op in ops.items()
            )
        else:
            total += _work(op, size, context)
    return total


def boundary(members: list[str], index: Index) -> float:
    inside = set(members)
    inputs = {p for name in members for p in index.inputs[name] if p[0] not in inside and p[0] not in index.embedded}
    outputs = sum(not inside.issuperset(index.readers[name]) for name in members)
    assignments = sum(index.nodes[name].op in ASSIGNMENTS for name in members)
    return (
        tuning.CALL_COST
        + tuning.INPUT_COST * len(inputs)
        + tuning.OUTPUT_COST * outputs
        + tuning.ASSIGNMENT_COST * assignments
    )


def _work(op: str, size: float, context: Context) -> float:
    if effects.is_random(op):
        return size * tuning.DRAWN_ELEMENT_GAIN
    if "Conv" in op:
        return tuning.SETUP_GAIN + size * tuning.CONVOLVED_ELEMENT_GAIN
    setup = tuning.SETUP_GAIN if context.options.onednn else tuning.PRODUCT_GAIN
    return size * tuning.ELEMENT_GAIN + (setup if _WEIGHTY.search(op) else 0.0)


def _elements(context: Context, port: Port, unknown: float) -> float:
    shape = context.shape(port)
    return math.prod(unknown if size is None else max(size, 1) for size in ((None, None) if shape is None else shape))
