"""A rough estimate of what offloading a cluster can gain, and what its boundary costs. Times are in microseconds."""

import math

from .context import Context
from .graph import Index, computes

_CALL, _PER_TENSOR = 12.0, 0.3  # The kernel's own work, and ONNX Runtime's.
_PER_NODE = 1.0  # TensorFlow's executor, which an offloaded node no longer pays.
_PER_CONTRACTION = 8.0  # Setting up a product or a convolution, and packing its weights.
_PER_ELEMENT, _PER_CONTRACTED_ELEMENT = 5e-5, 5e-4  # A fraction of the time that each element takes.


def gain(members: list[str], index: Index, context: Context) -> float:
    """What the backend might save. Infinite where a shape is unknown: then only a race can tell."""
    total = 0.0
    for name in members:
        node = index.nodes[name]
        if name in context.loops:  # TensorFlow spends more on each turn than a call to the backend costs.
            return math.inf
        if computes(node):
            contracts = any(kind in node.op for kind in ("MatMul", "Conv", "Einsum"))
            elements = max(_elements(context, port) for port in [(name, 0), *index.inputs[name]])
            total += _PER_CONTRACTION if contracts else _PER_NODE
            total += elements * (_PER_CONTRACTED_ELEMENT if contracts else _PER_ELEMENT)
    return total


def boundary(members: list[str], index: Index) -> float:
    inside = set(members)
    inputs = {p for name in members for p in index.inputs[name] if p[0] not in inside and p[0] not in index.embedded}
    outputs = sum(not inside.issuperset(index.readers[name]) for name in members)
    return _CALL + _PER_TENSOR * (len(inputs) + outputs)


def _elements(context: Context, port: tuple[str, int]) -> float:
    shape = context.shape(port)
    return math.inf if shape is None else math.prod(math.inf if size is None else max(size, 1) for size in shape)
