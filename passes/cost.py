"""A rough estimate of what offloading a cluster can gain, and what its boundary costs. Times are in microseconds."""

import math

from .context import Context
from .graph import Index

_CALL, _PER_TENSOR = 45.0, 0.3  # The kernel's own work and ONNX Runtime's, with the caches cold as they are in a call.
_PER_NODE = 1.0  # TensorFlow's executor, which an offloaded node no longer pays.
_PER_PRODUCT, _PER_SETUP = 2.0, 20.0  # A convolution has the latter to pay, and with oneDNN so has a product.
_PER_ELEMENT, _PER_PRODUCT_ELEMENT, _PER_CONVOLVED_ELEMENT = 5e-5, 1e-4, 1e-3  # Fractions of an element's time.
_PER_MAPPED_ELEMENT = -1e-5  # Elementwise ops are bound by memory in both engines, and TensorFlow's work in place.


def gain(members: list[str], index: Index, context: Context) -> float:
    """What the backend might save. Infinite where a shape is unknown: then only a race can tell."""
    ops = {name: index.nodes[name].op for name in members}
    fuses = any(_multiplies(op) or "Conv" in op for op in ops.values())
    total = 0.0
    for name, op in ops.items():
        sizes = [_elements(context, port) for port in [(name, 0), *index.inputs[name]]]
        if name in context.loops or math.inf in sizes:  # Each turn of a loop costs TensorFlow as much as a call.
            return math.inf
        if "Conv" in op:
            total += _PER_SETUP + max(sizes) * _PER_CONVOLVED_ELEMENT
        elif _multiplies(op):
            total += (_PER_SETUP if context.options.onednn else _PER_PRODUCT) + max(sizes) * _PER_PRODUCT_ELEMENT
        else:
            maps = not fuses and "Softmax" not in op and set(sizes) <= {1, sizes[0]}
            total += _PER_NODE + max(sizes) * (_PER_MAPPED_ELEMENT if maps else _PER_ELEMENT)
    return total


def boundary(members: list[str], index: Index) -> float:
    inside = set(members)
    inputs = {p for name in members for p in index.inputs[name] if p[0] not in inside and p[0] not in index.embedded}
    outputs = sum(not inside.issuperset(index.readers[name]) for name in members)
    return _CALL + _PER_TENSOR * (len(inputs) + outputs)


def _multiplies(op: str) -> bool:
    return "MatMul" in op or op == "Einsum"


def _elements(context: Context, port: tuple[str, int]) -> float:
    shape = context.shape(port)
    return math.inf if shape is None else math.prod(math.inf if size is None else max(size, 1) for size in shape)
