"""Translates a function's nodes so that sizes and shape operands may come from the data.

At run time a cluster ends at such a size, and the next one is compiled once it is known. A file is one graph, so here
the size becomes a *variable*: a symbol with a made-up value, which the model measures or reads when it runs.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..translators import Builder, Subgraph
from ..translators.control.size_nodes import compute_sizes
from ..translators.control.small_integers import follow
from ..translators.graphdef import nodes
from ..translators.graphdef.nodes import NodeDef
from ..translators.graphdef.subgraph import input_name
from ..translators.ir import model
from ..translators.ir.elementwise import OPS
from ..translators.ir.values import Node, Value
from ..translators.lookup.dispatch import translate_node
from ..translators.pipeline import Recipe, run_stages
from ..translators.rewrites import Graph
from ..translators.sizes.symbolic import Dim, Symbolic
from . import open_operands

#: An expression, and how it relates to 0.
Condition = tuple[str, Symbolic]

#: ORT's kernels for these are right for empty tensors too, so their nodes need no variant for a size of 0.
_RIGHT_WHEN_EMPTY = OPS | frozenset(
    "Cast Concat Expand Gather Identity Pad Range ReduceSum Reshape Slice Split TopK Transpose".split()  # noqa: SIM905
)
_WINDOWED = ("AveragePool", "Conv", "MaxPool")


class Variable(NamedTuple):
    kind: str  # "size" or "element".
    source: int  # An argument's position. Larger numbers stand for tensors that the function computes.
    position: int  # An axis, or a flat index.


class SizeVariables:
    """The `Unknowns` of one translation, with its steps and rewrites.

    Args:
        b: Its builder.
        subgraph: The function.
        value_of: Each variable's made-up value.
        sources: The number of each computed tensor that has variables. All translations of a function share it.
    """

    def __init__(
        self, b: Builder, subgraph: Subgraph, value_of: Callable[[Variable], int], sources: dict[str, int]
    ) -> None:
        self._b, self._subgraph, self._value_of, self._sources = b, subgraph, value_of, sources
        self._arguments = {node.name: index for index, node in enumerate(subgraph.inputs)}
        self._numbers: dict[Value, int] = {}
        self._computed: dict[str, Value] = {}  # The tensors that have variables, named as if they were inputs.
        self._maybe_zero: set[Symbolic] = set()
        self._after_steps: set[Condition] = set()
        #: The sizes of convolutions' and pools' results. An image that leaves one empty is too small to be meant.
        self.window_counts: set[Symbolic] = set()

    def step(self, b: Builder, node: NodeDef, operands: Sequence[Value]) -> list[Value]:
        for text, operand in zip(node.input, operands):
            self._numbers.setdefault(operand, self._arguments.get(text, -1))
        b.scope.node = node.name
        outputs = follow(b, self, node, operands, node.name in self._subgraph.needed_at_compile_time)
        measured: dict[Symbolic, Symbolic] = {}
        old, start = set(b.scope.conditions), len(b.values)
        outputs = [self._settle(b, nodes.port_name(node.name, at), each, measured) for at, each in enumerate(outputs)]
        self._allow_empty(b, old, [], b.values[start:])
        self._after_steps = set(b.scope.conditions)
        return outputs

    def read(self, node: NodeDef, position: int, x: Value) -> Value:
        if self._numbers.get(x, -1) < 0:
            self._numbers[x] = self._source(node.input[position], x)
        items = [self._symbol(self._b, Variable("element", self._numbers[x], at), None) for at in range(int(x.size))]
        return self._b.const(np.array(items, object).reshape([int(size) for size in x.shape]), x.dtype)

    def is_open(self, symbol: Symbolic) -> bool:
        return True

    def translate(self, node: NodeDef, operands: list[Value]) -> list[Value]:
        b = self._b
        old, start = set(b.scope.conditions), len(b.values)
        for size in _open_sizes(operands):
            b.scope.decide("!=", size)
        operands = open_operands.without_special_values(b, node, operands)
        outputs = translate_node(b, node, operands)
        self._allow_empty(b, old, operands, b.values[start:])
        if node.op == "ResizeBilinear":
            open_operands.allow_same_size(b, old, *operands)
        return outputs

    def rewrite(self, graph: Graph) -> None:
        """Run the pipeline's stages, and keep the tensors that have variables as further outputs."""
        b = graph.b
        self._drop_conditions(b, self._after_steps, [*b.guards, *graph.outputs.values()])
        graph.outputs |= {f"{name}_source": value for name, value in self._computed.items()}
        old, start = set(b.scope.conditions), len(b.values)
        for _ in run_stages(graph, Recipe(exported=True)):
            self._allow_empty(b, old, [], b.values[start:])
            old, start = set(b.scope.conditions), len(b.values)
        for node in graph.nodes:
            if node.op == "Reshape" and not self._maybe_zero.isdisjoint(_open_sizes(node.outputs)):
                node.attrs = {**node.attrs, "allowzero": 1}

    def write(self, graph: Graph) -> model.Model:
        sources = {name: graph.outputs[f"{name}_source"] for name in self._computed}
        extended = Graph(graph.b, graph.inputs | sources, graph.outputs)
        compute_sizes(extended)
        return model.write(graph.inputs, extended.outputs)

    def _settle(self, b: Builder, port: str, value: Value, measured: dict[Symbolic, Symbolic]) -> Value:
        """`value`, with a variable for each size that is known only after a run."""
        for axis, size in enumerate(value.shape):
            if isinstance(size, Symbolic) and size.hint is None and size not in measured:
                measured[size] = self._symbol(b, Variable("size", self._source(f"{port} size", value), axis), 0)
        items = () if value.known is None or value.constant is not None else value.known.flat
        if not any(isinstance(each, Symbolic) and each.hint is None for each in (*value.shape, *items)):
            return value
        shape: list[Dim] = [measured.get(size, size) if isinstance(size, Symbolic) else size for size in value.shape]
        return b.op("Identity", value, shape=shape)

    def _source(self, port: str, value: Value) -> int:
        number = self._sources.setdefault(port, len(self._arguments) + len(self._sources))
        self._computed[input_name(number)] = value
        return number

    def _symbol(self, b: Builder, variable: Variable, least: int | None) -> Symbolic:
        return b.scope.atom(*variable, self._value_of(variable), least)

    def _allow_empty(self, b: Builder, old: set[Condition], operands: Sequence[Value], made: Sequence[Value]) -> None:
        """Drop the new conditions that tensors are not empty, if the nodes that were made do not rely on them."""
        results = [(value.producer, value) for value in made if value.producer is not None]
        self.window_counts.update(_open_sizes(value for node, value in results if node.op in _WINDOWED))
        if all(_is_right_when_empty(node) for node, _ in results):
            self._drop_conditions(b, old, [*operands, *made])

    def _drop_conditions(self, b: Builder, old: set[Condition], values: Sequence[Value]) -> None:
        for size in (*_open_sizes(values), *(value.size for value in values)):
            if isinstance(size, Symbolic) and ("!=", size) not in old and ("!=", size) in b.scope.conditions:
                del b.scope.conditions["!=", size]
                self._maybe_zero.add(size)


def _is_right_when_empty(node: Node) -> bool:
    if node.op == "Slice" and len(node.inputs) > 4:  # Backwards, ONNX has no start that lies before the first element.
        steps = node.inputs[4].constant if node.inputs[4] else None
        return steps is not None and bool((steps > 0).all())
    return node.op in _RIGHT_WHEN_EMPTY


def _open_sizes(values: Iterable[Value]) -> dict[Symbolic, None]:
    """Each once, in order."""
    sizes = (size for value in values for size in value.shape)
    return dict.fromkeys(size for size in sizes if isinstance(size, Symbolic) and size.hint is not None)
