"""Respells the test for a negative zero that is in every `keras.ops.argmax` and `argmin`.

Keras reads the sign bit through a bitcast, which ONNX lacks. That would split the cluster of each decoding step just
before its end. Where `x` is 0, its sign bit is set exactly if `1 / x` is negative.
"""

import numpy as np
import tensorflow as tf

from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import AttrValue, GraphDef, NodeDef, Port
from ..analysis.context import Context
from ..analysis.graph import Index, edited

_FLOAT32, _INT32 = (AttrValue(type=dtype.as_datatype_enum) for dtype in (tf.float32, tf.int32))


def signed_zeros(graph: GraphDef, context: Context) -> GraphDef:
    casts = [node for node in graph.node if node.op == "Bitcast"]
    casts = [node for node in casts if (node.attr["T"], node.attr["type"]) == (_FLOAT32, _INT32)]
    if not casts:
        return graph
    index = context.index(graph)
    changes: dict[str, list[NodeDef]] = {}
    for cast in casts:
        if found := _match(cast.name, index, context):
            masked, negative, zero = found
            inverse = NodeDef(
                name=cast.name, op="Reciprocal", device=cast.device, input=cast.input, attr={"T": _FLOAT32}
            )
            inputs = [cast.name, zero, *(f"^{s}" for name in (masked, negative) for s in index.controls[name])]
            test = NodeDef(name=negative, op="Less", device=cast.device, input=inputs, attr={"T": _FLOAT32})
            changes |= {cast.name: [inverse], masked: [], negative: [test]}
    return edited(graph, changes)


def _match(cast: str, index: Index, context: Context) -> tuple[str, str, str] | None:
    """In `(x == zero) & (bitcast(x) & sign < 0)`, the names of the bitwise and, of the `<` and of `zero`."""
    chain = [cast]
    for op in ("BitwiseAnd", "Less", "LogicalAnd"):
        followers = list(index.dependencies.succ[chain[-1]])
        if len(followers) != 1 or index.nodes[followers[0]].op != op or chain[-1] in context.preserved:
            return None
        chain += followers
    _, masked, negative, both = chain

    def other(name: str, operand: Port, number: int) -> str | None:
        """The node's second operand, if it is this number and its first is `operand`. Only `<` has an order."""
        swapped = index.nodes[name].op != "Less" and index.inputs[name][1] == operand
        first, (second, _) = index.inputs[name][:: -1 if swapped else 1]
        known = first == operand and second in index.embedded
        return second if known and np.array_equal(nodes.constant_value(index.nodes[second]), number) else None

    if not other(masked, (cast, 0), -(2**31)) or not other(negative, (masked, 0), 0):
        return None
    for name, _ in index.inputs[both]:
        if index.nodes[name].op == "Equal" and name not in index.feedable:
            zero = other(name, index.inputs[cast][0], 0)
            return (masked, negative, zero) if zero else None
    return None
