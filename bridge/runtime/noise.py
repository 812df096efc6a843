"""Exaggerates a cluster's rounding, to show how much of each result rounding can decide.

Noise goes where two correct engines differ: on the terms of long sums, and on the results of functions that each
approximates in its own way. Whole numbers get none, since they are exact in any engine. That keeps a mask a mask:
`(1 - mask) * -1e9` would magnify the least noise beyond any real error.
"""

import re
from typing import Any

import tensorflow as tf

from ..translators import Subgraph
from ..translators.graphdef import nodes
from ..translators.graphdef.composite import expanded
from ..translators.graphdef.nodes import GraphDef, NodeDef

#: The relative size of the noise: about 100 roundings, and a few in half precision.
_SIZES = {
    dtype.as_datatype_enum: size
    for dtype, size in ((tf.float64, 2**-45), (tf.float32, 2**-16), (tf.float16, 2**-9), (tf.bfloat16, 2**-6))
}

_SUMS = re.compile(r"MatMul|Einsum|Conv|Sum$|Cumsum|Mean|AvgPool|BatchNorm|BiasAddGrad|L2Loss|RFFT|Resize|Scale")
_ROUNDED = re.compile(
    rf"{_SUMS.pattern}|Placeholder|Exp$|Expm1|Log(?!ical)|Pow|[sS]qrt|Div|Reciprocal|Sigmoid|Soft|Erf|[eE]lu$|Sin|Cos|Tan"
)


def added_to(subgraph: Subgraph, phase: float) -> Subgraph:
    """A graph for TensorFlow with the same inputs and outputs. Equal values get equal noise, so ties stay ties."""
    graph = GraphDef()
    graph.CopyFrom(expanded(subgraph.graph))
    by_name = {node.name: node for node in graph.node}
    terms = {nodes.data_inputs(node)[0] for node in graph.node if _SUMS.search(node.op) and nodes.data_inputs(node)}
    noisy: dict[nodes.Port, str] = {}
    added: list[NodeDef] = []
    for node in graph.node:
        for at, (port, dtype) in enumerate(zip(nodes.data_inputs(node), nodes.input_types(node))):
            source = by_name[port[0]].op
            wanted = port in terms or (_ROUNDED.search(source) and not source.endswith("Relu"))
            if dtype in _SIZES and wanted and "NextIteration" not in source:
                if port not in noisy:
                    noisy[port] = _add_noise(added, port, dtype, phase, f"tfbridge_noise_{len(noisy)}")
                node.input[at] = noisy[port]
    graph.node.extend(added)
    return Subgraph(graph)


def _add_noise(added: list[NodeDef], port: nodes.Port, dtype: int, phase: float, prefix: str) -> str:
    """`x if x == floor(x) else x + x * size * sin(250 * log(abs(x)) + phase)`."""

    def node(op: str, *inputs: str, **attrs: Any) -> str:
        attrs = attrs or {"T": nodes.AttrValue(type=dtype)}
        added.append(NodeDef(name=f"{prefix}/{len(added)}", op=op, input=inputs, attr=attrs))
        return added[-1].name

    def number(value: float) -> str:
        tensor = nodes.AttrValue(tensor=tf.make_tensor_proto(value, tf.as_dtype(dtype)))
        return node("Const", f"^{x}", dtype=nodes.AttrValue(type=dtype), value=tensor)  # In the same loop as x.

    x = node("Identity", nodes.port_name(*port))
    angle = node("AddV2", node("Mul", node("Log", node("Abs", x)), number(250)), number(phase))
    shaken = node("AddV2", x, node("Mul", x, node("Mul", node("Sin", angle), number(_SIZES[dtype]))))
    return node("SelectV2", node("Equal", x, node("Floor", x)), x, shaken)
