"""Joins the variants of an exported function into one ONNX model, whose `If` nodes choose among them."""

import copy
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..translators import Unsupported
from ..translators.control.size_nodes import SIZES
from ..translators.ir.model import Model

CHECK = "tfbridge_check"


@dataclass(frozen=True)
class Leaf:
    """Names in the joined model. The run must fail if any of `failures`, which are booleans, is true."""

    results: list[str]
    failures: list[str]


@dataclass(frozen=True)
class Fork:
    test: str
    if_true: "Leaf | Fork"
    if_false: "Leaf | Fork"


class Joiner:
    """Holds the nodes and weights of every variant. What two have in common is held once, under one name."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []  # Each after those that it reads.
        self._makers: dict[str, int] = {}
        self._names: dict[Any, list[str]] = {}  # By what they hold.
        self._constants: dict[str, TensorProto] = {}
        self._weights: dict[str, np.ndarray] = {}
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._types: dict[str, onnx.TypeProto] = {}
        self._opsets: dict[str, int] = {}
        self._header = onnx.ModelProto()

    def add(self, model: Model) -> dict[str, tuple[str, onnx.TypeProto]]:
        """Take in a variant, and return the name here and the type of each of its outputs."""
        graph = model.proto.graph
        self._header = onnx.ModelProto(ir_version=model.proto.ir_version, producer_name=model.proto.producer_name)
        self._opsets |= {each.domain: each.version for each in model.proto.opset_import}
        self._inputs = {info.name: info for info in graph.input} | self._inputs
        names = {each.name: self._constant(each, model.weights.get(each.name)) for each in graph.initializer}
        for node in graph.node:
            outputs = list(node.output)
            rename_reads(node, names)
            if node.op_type in ("Div", "Mod") and node.name.startswith(SIZES) and node.input[1] not in self._constants:
                # The check comes after this node, and some releases of ORT crash on an integer division by zero.
                is_zero = self._op("Cast", self.test("==", node.input[1]), to=TensorProto.INT64)
                node.input[1] = self._op("Add", node.input[1], is_zero)
            names |= zip(outputs, node.input if node.op_type == "Identity" else self._node(node))
        for info in (*graph.value_info, *graph.output):
            self._types.setdefault(names[info.name], info.type)
        return {info.name: (names[info.name], info.type) for info in graph.output}

    def test(self, relation: str, size: str) -> str:
        """Whether `size relation 0`."""
        zero = self._number([0])
        if relation == "!=":
            return self._op("Not", self.test("==", size))
        return self._op({"==": "Equal", ">=": "GreaterOrEqual", "<": "Less"}[relation], size, zero)

    def is_positive(self, number: str) -> str:
        return self._op("Greater", number, self._constant(numpy_helper.from_array(np.zeros(1, np.float32))))

    def join(self, tree: Leaf | Fork, outputs: Mapping[str, Sequence[onnx.TypeProto]]) -> Model:
        """`outputs` names the results, with the type of each in every variant."""
        model = self._header
        graph, types = model.graph, [_common_type(each) for each in outputs.values()]
        self._fill(graph, self._checked(tree), set(), list(outputs), types)
        self._check_operands_first(graph, tree)
        made = {name for node in graph.node for name in node.output}
        read = {name for node in graph.node for name in reads(node)}
        graph.input.extend(info for name, info in self._inputs.items() if name in read)
        graph.initializer.extend(tensor for name, tensor in self._constants.items() if name in read)
        if isinstance(tree, Leaf):  # Otherwise the variants may disagree about them.
            graph.value_info.extend(helper.make_value_info(n, kind) for n, kind in self._types.items() if n in made)
        model.opset_import.extend(helper.make_opsetid(*each) for each in self._opsets.items())
        return Model(model, {name: array for name, array in self._weights.items() if name in read})

    def _checked(self, tree: Leaf | Fork) -> Leaf | Fork:
        if isinstance(tree, Fork):
            return Fork(tree.test, self._checked(tree.if_true), self._checked(tree.if_false))
        if not tree.failures:
            return tree
        return Leaf([self._after(self._count(tree.failures), tree.results[0]), *tree.results[1:]], [])

    def _count(self, failures: Sequence[str]) -> str:
        if not failures:
            return self._constant(numpy_helper.from_array(np.array(0, np.int64)))
        flags = self._op("Cast", self._op("Concat", *failures, axis=0), to=TensorProto.INT64)
        return self._op("ReduceSum", flags, keepdims=0)

    def _after(self, count: str, name: str) -> str:
        """A copy that fails unless `count` is 0. ONNX has no assertion, but an index out of range is an error."""
        return self._op("Gather", self._op("Unsqueeze", name, self._number([0])), count)

    def _check_operands_first(self, graph: onnx.GraphProto, tree: Leaf | Fork) -> None:
        """Let no node see an integer argument that no variant takes. It could fail obscurely, or fill the memory."""
        count = self._early_failures(tree)
        tests = [self._nodes[index] for index in sorted(self._needed([count]))]
        operands = sorted({name for node in tests if node.op_type != "Shape" for name in node.input} & {*self._inputs})
        if not operands:
            return
        checked = {name: self._after(count, name) for name in operands}
        first = [copy.copy(self._nodes[index]) for index in sorted(self._needed(list(checked.values())))]
        names = {name: f"first_{name}" for node in first for name in node.output}
        for node in first:
            rename_reads(node, names)
            node.name, node.output[:] = f"{node.name}_first", [names[name] for name in node.output]
        for node in graph.node:
            rename_reads(node, {name: names[result] for name, result in checked.items()})
        rest = list(graph.node)
        del graph.node[:]
        graph.node.extend([*first, *rest])

    def _early_failures(self, tree: Leaf | Fork) -> str:
        """A number that is above 0 if the arguments alone show that the call fails."""
        if isinstance(tree, Leaf):
            return self._count(list(filter(self._is_early, tree.failures)))
        sides = self._early_failures(tree.if_true), self._early_failures(tree.if_false)
        if not self._is_early(tree.test):
            return self._op("Min", *sides)
        return self._op("Where", self._op("Squeeze", tree.test), *sides)

    def _is_early(self, name: str) -> bool:
        return all(self._nodes[index].name.startswith((SIZES, CHECK)) for index in self._needed([name]))

    def _fill(
        self, graph: onnx.GraphProto, tree: Leaf | Fork, above: set[int], names: list[str], types: list[onnx.TypeProto]
    ) -> None:
        """Write the nodes that every leaf of `tree` needs, less those `above` it, and then its choice or results."""
        needed = set.intersection(*(self._needed(leaf.results) for leaf in _leaves(tree)))
        needed |= self._needed([tree.test]) if isinstance(tree, Fork) else set()
        graph.name = names[0]
        graph.node.extend(self._nodes[index] for index in sorted(needed - above))
        graph.output.extend(map(helper.make_value_info, names, types))
        if isinstance(tree, Leaf):
            graph.node.extend(helper.make_node("Identity", [each], [name]) for each, name in zip(tree.results, names))
            return
        branches = {}
        for side, subtree in (("then", tree.if_true), ("else", tree.if_false)):
            branches[f"{side}_branch"] = branch = onnx.GraphProto()
            self._fill(branch, subtree, above | needed, [f"{name}_{side}" for name in names], types)
        graph.node.append(helper.make_node("If", [tree.test], names, f"{names[0]}_choice", **branches))

    def _needed(self, names: Sequence[str]) -> set[int]:
        needed, pending = set(), list(names)
        while pending:
            if (index := self._makers.get(pending.pop())) is not None and index not in needed:
                needed.add(index)
                pending += reads(self._nodes[index])
        return needed

    def _op(self, op: str, *inputs: str, **attrs: Any) -> str:
        return self._node(helper.make_node(op, inputs, [op], f"{CHECK}#", **attrs))[0]

    def _node(self, node: onnx.NodeProto) -> list[str]:
        origin, node.name, node.output[:] = node.name.rpartition("#")[0], "", ["?" * bool(n) for n in node.output]
        key, index = node.SerializeToString(), len(self._nodes)
        if key not in self._names:
            node.name = f"{origin}#{index}"
            node.output[:] = self._names[key] = [each and f"v{index}_{at}" for at, each in enumerate(node.output)]
            self._makers |= dict.fromkeys(filter(None, node.output), index)
            self._nodes.append(node)
        return self._names[key]

    def _number(self, items: list[int]) -> str:
        return self._constant(numpy_helper.from_array(np.array(items, np.int64)))

    def _constant(self, tensor: TensorProto, weight: np.ndarray | None = None) -> str:
        content = tensor.raw_data if weight is None else weight.reshape(-1).view(np.uint8).data
        key = (tensor.data_type, *tensor.dims, hashlib.sha1(content, usedforsecurity=False).digest())
        if key not in self._names:
            tensor.name = name = f"k{len(self._constants)}"
            self._names[key], self._constants[name] = [name], tensor
            if weight is not None:
                self._weights[name] = weight
        return self._names[key][0]


def within(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The node, and those in its branches and bodies."""
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from within(inner)


def reads(node: onnx.NodeProto) -> list[str]:
    return [name for each in within(node) for name in each.input]


def rename_reads(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    for each in within(node):
        each.input[:] = [names.get(name, name) for name in each.input]


def _leaves(tree: Leaf | Fork) -> list[Leaf]:
    return [tree] if isinstance(tree, Leaf) else _leaves(tree.if_true) + _leaves(tree.if_false)


def _common_type(types: Sequence[onnx.TypeProto]) -> onnx.TypeProto:
    if len(types) == 1:
        return types[0]
    shapes = [[dim.dim_value if dim.HasField("dim_value") else None for dim in t.tensor_type.shape.dim] for t in types]
    if len(set(map(len, shapes))) > 1:
        raise Unsupported("the rank of a result depends on its sizes or on an argument's value")
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes)]
    return helper.make_tensor_type_proto(types[0].tensor_type.elem_type, shape)
