"""A rough estimate of what offloading a cluster can gain, and what its boundary costs. Times are in microseconds.

A cluster that loses its race still costs a call into a nested session, which a short function feels. So the estimate
keeps only clusters that are likely to win, or so long that losing would not show.
"""

import math
import re

from ..translators.nodes import Port
from .context import Context
from .graph import ASSIGNMENTS, Index

_CALL = 45.0  # The kernel's own work and ONNX Runtime's, with the caches cold as they are in a call.
_PER_INPUT, _PER_OUTPUT, _PER_ASSIGNMENT = 0.3, 3.0, 12.0  # TensorFlow no longer updates those values in place.
_PER_NODE = 0.1  # A small op costs the same in both engines: this only lets hundreds of them into the race.
_PER_PRODUCT, _PER_SETUP = 2.0, 20.0  # A convolution has the latter to pay, and with oneDNN so has a product.
_PER_ELEMENT, _PER_PRODUCT_ELEMENT, _PER_CONVOLVED_ELEMENT = 7e-5, 1e-4, 1e-3  # Fractions of an element's time.
_PER_MAPPED_ELEMENT = -1e-5  # Elementwise ops are bound by memory in both engines, and TensorFlow's work in place.
_SLOW_TO_START = {"Einsum": 15.0, "XlaDynamicUpdateSlice": 100.0}  # In TensorFlow, on top of the above.
_USUAL_SIZE = 64  # Stands for one that is not known yet.

_PRODUCT = re.compile(r"MatMul|Einsum")
_WEIGHTY = re.compile(rf"Conv|{_PRODUCT.pattern}")


def gain(members: list[str], index: Index, context: Context) -> float:
    """What the backend might save. Infinite for a product of unknown size: then only a race can tell."""
    ops = {name: index.nodes[name].op for name in members}
    fuses = any(map(_WEIGHTY.search, ops.values()))
    total = sum(_SLOW_TO_START.get(op, 0.0) for op in ops.values())
    for name, op in ops.items():
        unknown = math.inf if _WEIGHTY.search(op) else _USUAL_SIZE
        sizes = [_elements(context, port, unknown) for port in [(name, 0), *index.inputs[name]]]
        if name in context.loops or math.inf in sizes:  # Each turn of a loop costs TensorFlow as much as a call.
            return math.inf
        if "Conv" in op:
            total += _PER_SETUP + max(sizes) * _PER_CONVOLVED_ELEMENT
        elif _PRODUCT.search(op):
            total += (_PER_SETUP if context.options.onednn else _PER_PRODUCT) + max(sizes) * _PER_PRODUCT_ELEMENT
        else:
            maps = not fuses and "Softmax" not in op and set(sizes) <= {1, sizes[0]}
            total += _PER_NODE + max(sizes) * (_PER_MAPPED_ELEMENT if maps else _PER_ELEMENT)
    return total


def boundary(members: list[str], index: Index) -> float:
    inside = set(members)
    inputs = {p for name in members for p in index.inputs[name] if p[0] not in inside and p[0] not in index.embedded}
    outputs = sum(not inside.issuperset(index.readers[name]) for name in members)
    assignments = sum(index.nodes[name].op in ASSIGNMENTS for name in members)
    return _CALL + _PER_INPUT * len(inputs) + _PER_OUTPUT * outputs + _PER_ASSIGNMENT * assignments


def _elements(context: Context, port: Port, unknown: float) -> float:
    shape = context.shape(port)
    return math.prod(unknown if size is None else max(size, 1) for size in ((None, None) if shape is None else shape))
