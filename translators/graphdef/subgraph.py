"""A cluster's TensorFlow graph, in the form that both the translator and the fallback session take."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from ..basics.registry import TRANSLATORS
from . import nodes
from .nodes import GraphDef, NodeDef, Port

#: Ops whose result follows from their input's shape alone.
SHAPE_OPS = frozenset(["Shape", "ShapeN", "Size", "Rank"])


def input_name(index: int) -> str:
    return f"tfbridge_input_{index}"


def output_name(index: int) -> str:
    return f"tfbridge_output_{index}"


def static_positions(node: NodeDef) -> list[int]:
    """Which of the node's inputs its translator reads at compile time."""
    translator = TRANSLATORS.get(node.op)
    if translator is None or not translator.static:
        return []
    arguments = nodes.parameters(node.op)
    if not any(argument.number_attr or argument.type_list_attr for argument in arguments):
        return sorted(at for at in translator.static if at < len(arguments))
    owners = [index for index, argument in enumerate(arguments) for _ in nodes.argument_types(node, argument)]
    return [position for position, owner in enumerate(owners) if owner in translator.static]


def _ends_the_trail(node: NodeDef) -> bool:
    """What comes out of a loop or a list is known, or not, whatever is known of the tensors that went in."""
    return node.op == nodes.LOOP or node.op.startswith(("TensorList", "Optional"))


class Subgraph:
    """A `GraphDef` in topological order, between numbered Placeholder and Identity nodes."""

    def __init__(self, graph: GraphDef) -> None:
        self.graph = graph
        self.nodes = {node.name: node for node in graph.node}
        self.inputs = self._numbered(map(input_name, range(len(self.nodes))))
        self.outputs = self._numbered(map(output_name, range(len(self.nodes))))

    def __reduce__(self) -> tuple[Any, ...]:
        return Subgraph, (self.graph,)

    @classmethod
    def build(
        cls,
        input_types: Iterable[int],
        body: Iterable[NodeDef],
        outputs: Iterable[tuple[Port, int]],
        awaits: bool = True,
    ) -> "Subgraph":
        """`body` reads `input_name(i)`; each of `outputs` is a port in it, with its `DataType` number.

        If it `awaits` them, the first output waits for the body's checks, so that TensorFlow runs them.
        """
        graph = GraphDef()
        for index, dtype in enumerate(input_types):
            graph.node.add(name=input_name(index), op="Placeholder").attr["dtype"].type = dtype
        graph.node.extend(body)
        names = {node.name for node in graph.node}
        checks = [f"^{node.name}" for node in graph.node if awaits and nodes.is_check(node)]
        for node in graph.node:  # The body may be part of another subgraph's.
            if not names.issuperset(nodes.control_inputs(node)):
                node.input[:] = [text for text in node.input if text[0] != "^" or text[1:] in names]
        for index, (port, dtype) in enumerate(outputs):
            output = graph.node.add(name=output_name(index), op="Identity", input=[nodes.port_name(*port)])
            output.input.extend(checks if index == 0 else [])
            output.attr["T"].type = dtype
        return cls(graph)

    @cached_property
    def needed_at_compile_time(self) -> frozenset[str]:
        """The nodes and inputs whose values lead to an operand that a translator reads."""
        return self._leading_to_static(lambda node: True)

    @cached_property
    def sizes_at_compile_time(self) -> frozenset[str]:
        """Those of them that lead there by way of integers alone, and so are likely to be sizes and not data."""
        return self._leading_to_static(lambda node: set(nodes.input_types(node)) <= nodes.INTEGERS)

    def _leading_to_static(self, passes: Callable[[NodeDef], bool]) -> frozenset[str]:
        needed: set[str] = set()
        for node in reversed(self.graph.node):
            inputs = nodes.data_inputs(node)
            if node.name in needed and node.op not in SHAPE_OPS and not _ends_the_trail(node) and passes(node):
                needed.update(name for name, _ in inputs)
            needed.update(inputs[position][0] for position in static_positions(node))
        return frozenset(needed)

    def _numbered(self, names: Iterable[str]) -> list[NodeDef]:
        found = []
        for name in names:
            if name not in self.nodes:
                break
            found.append(self.nodes[name])
        return found
