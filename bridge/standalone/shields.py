"""Keeps ORT's unsafe optimizers off an exported model, whose reader opens it with all of them on.

Each of them looks for one node that feeds another. A copy between the two hides the pattern.
docs/internals/ort-optimizers.md says what each would do.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from .variant_trees import reads

#: ORT moves these out of the way before it looks for a pattern, or looks through them.
_TRANSPARENT = frozenset(["Cast", "Identity", "Reshape", "Transpose"])

#: A node's op, and the op that it must not seem to read.
_APART = {
    "MaxPool": "Pad",
    "AveragePool": "Pad",
    "ReduceMean": "Pow",  # Part of every layer norm that ORT recognises.
    "LayerNormalization": "Add",
    "Gather": "Range",
}
_HARMLESS_FACTORS = (2.0**-20, 2.0**20)  # Moving one across a float32 matrix product only changes the rounding.


def shield(model: onnx.ModelProto) -> None:
    _Shield(model.graph, {}, itertools.count()).apply()


class _Shield:
    def __init__(self, graph: onnx.GraphProto, outer: Mapping[str, TensorProto], numbers: Iterator[int]) -> None:
        self._graph, self._numbers = graph, numbers
        self._constants = {**outer, **{tensor.name: tensor for tensor in graph.initializer}}
        self._makers = {name: node for node in graph.node for name in node.output}
        self._readers = Counter(name for node in graph.node for name in reads(node))
        self._outputs = {info.name for info in graph.output}

    def apply(self) -> None:
        exposed = [[at for at in range(len(node.input)) if self._is_exposed(node, at)] for node in self._graph.node]
        written = []
        for node, positions in zip(self._graph.node, exposed):
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    _Shield(attribute.g, self._constants, self._numbers).apply()
            for at in positions:
                # The maximum of one tensor is a copy that no optimizer removes.
                is_boolean = self._makers[node.input[at]].op_type == "Not"
                written.append(self._node("Or" if is_boolean else "Max", *[node.input[at]] * (1 + is_boolean)))
                node.input[at] = written[-1].output[0]
            written += self._keeping_its_constant(node)
        del self._graph.node[:]
        self._graph.node.extend(written)

    def _is_exposed(self, node: NodeProto, at: int) -> bool:
        """Whether an optimizer could merge the node with what makes this input."""
        name, op = node.input[at], node.op_type
        if (maker := self._makers.get(name)) is None:
            return False
        source = maker
        while source.op_type in _TRANSPARENT and source.input[0] in self._makers:
            source = self._makers[source.input[0]]
        if op in _APART:
            return source.op_type == _APART[op] and at == (op == "Gather")
        if name in self._outputs and (maker.op_type, op) in (("Conv", "Add"), ("Transpose", "Gemm")):
            return True
        has_constant = any(each in self._constants for each in node.input)
        match source.op_type, op:
            case "Not", "Where":
                return at > 0 and maker is source
            case "Relu", "Clip":
                return any(self._is_double(each) for each in node.input)
            case "Div", "Mul" if self._number(source.input[0]) == 1:
                return maker.op_type in ("Div", "Identity", "Transpose")
            case "Erf" | "Tanh", "Add":
                return has_constant
            case ("Conv", "Add" | "Mul" | "BatchNormalization") | ("MatMul", "BatchNormalization"):
                return has_constant and self._readers[source.output[0]] == 1
            case "Mul" | "Div", "MatMul":
                return self._scales_unsafely(source)
            case "MatMul", "Mul" | "Div":
                return self._scales_unsafely(node)
        return False

    def _scales_unsafely(self, node: NodeProto) -> bool:
        """ORT would keep the factor as a float32 attribute of the product."""
        low, high = _HARMLESS_FACTORS
        factors = [(name, number) for name in node.input if (number := self._number(name)) is not None]
        return any(self._is_double(name) or not low <= abs(number) <= high for name, number in factors)

    def _keeping_its_constant(self, node: NodeProto) -> list[NodeProto]:
        """The node, or its equal: ORT drops one whose float64 constant would change nothing as a float32."""
        neutral = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}.get(node.op_type)
        for at in () if neutral is None else (1, 0) if node.op_type in ("Add", "Mul") else (1,):
            name = node.input[at]
            number = self._number(name) if self._is_double(name) else None
            if number is None or abs(number) > 2 or np.float32(number) != neutral or number == neutral:
                continue
            if node.op_type == "Add":
                return [helper.make_node("Sum", node.input, node.output, node.name)]
            negated = self._node("Neg", name)
            if node.op_type == "Sub":
                return [negated, helper.make_node("Sum", [node.input[0], *negated.output], node.output, node.name)]
            result = self._node(node.op_type, node.input[1 - at], *negated.output)
            return [negated, result, helper.make_node("Neg", result.output, node.output, node.name)]
        return [node]

    def _number(self, name: str) -> float | None:
        """The value of a constant with one element."""
        tensor = self._constants.get(name)
        return None if tensor is None or set(tensor.dims) - {1} else float(numpy_helper.to_array(tensor).item())

    def _is_double(self, name: str) -> bool:
        return name in self._constants and self._constants[name].data_type == TensorProto.DOUBLE

    def _node(self, op: str, *inputs: str) -> NodeProto:
        name = f"tfbridge_shield_{next(self._numbers)}"
        return helper.make_node(op, inputs, [name], name)
