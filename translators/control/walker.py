"""Translates the nodes of a graph that has loops or branches, at any depth."""

from collections.abc import Sequence
from typing import Any

from ..basics.errors import Invalid, Unsupported
from ..graphdef import composite, nodes
from ..graphdef.nodes import NodeDef
from ..graphdef.subgraph import Subgraph, output_name
from ..ir.builder import Builder
from ..ir.values import Value
from ..lookup.borrowing import borrow, may_borrow
from ..lookup.dispatch import widen
from . import branches, integers, loops
from .list_ops import LIST_OPS, is_list_op
from .lists import Item
from .small_integers import ON_SIZES, Guesses, follow, holds_sizes


def has_control_flow(subgraph: Subgraph) -> bool:
    return any(composite.kind_of(node) or is_list_op(node) for node in subgraph.graph.node)


def is_ordinary(node: NodeDef, operands: Sequence[Item]) -> bool:
    """Whether a node outside all loops and branches can be translated with no knowledge of them."""
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    if composite.kind_of(node) or is_list_op(node) or len(tensors) < len(operands):
        return False
    if node.name.startswith(output_name(0)[:-1]):
        return True
    if node.op in ON_SIZES and all(holds_sizes(x) and x.known is not None for x in tensors):
        return False  # It may be a loop's limit.
    return not any(integers.from_data(size) for x in tensors for size in (*x.shape, *integers.symbols(x)))


class Walker:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._parts: dict[bytes, Subgraph] = {}

    def run(self, subgraph: Subgraph, inputs: Sequence[Item]) -> dict[str, list[Item]]:
        """The outputs of each node."""
        b, origin = self._b, self._b.scope.node
        values = {node.name: [item] for node, item in zip(subgraph.inputs, inputs)}
        for node in subgraph.graph.node[len(inputs) :]:
            operands = [values[name][index] for name, index in nodes.data_inputs(node)]
            try:
                values[node.name] = self._in_body(node, operands, subgraph)
            except Unsupported as error:
                raise type(error)(f"{node.name} ({node.op}): {error}") from error
            finally:
                b.scope.node = origin
        return values

    def translate(self, node: NodeDef, operands: Sequence[Any], needed: bool) -> list[Any]:
        """`needed` says that another node reads the result at compile time."""
        b = self._b
        b.scope.node, b.folding = node.name, False
        if node.op == "Const":
            return [widen(b, b.const(nodes.constant_value(node)))]
        if (kind := composite.kind_of(node)) is not None:
            if not b.target.runs_bodies:
                raise Unsupported(f"backend {b.target.name} is given no loops or branches")
            parts = [self._part(content) for content in node.attr["parts"].list.s]
            operands = operands[: len(node.attr["Tin"].list.type)]
            if kind == composite.WHILE:
                return loops.while_loop(b, self.run, parts[0], parts[1], operands)
            return branches.case(b, self.run, parts, operands)
        if is_list_op(node):
            result = LIST_OPS[node.op](b, node, *operands)
            return result if isinstance(result, list) else [result]
        if not all(isinstance(operand, Value) for operand in operands):
            raise Unsupported("no translator for this op on lists")
        return follow(b, Guesses(b), node, operands, needed)

    def _in_body(self, node: NodeDef, operands: Sequence[Any], body: Subgraph) -> list[Any]:
        """A body cannot be cut, so a node that is not translated gets TensorFlow's own kernel."""
        b = self._b
        guards, checks = len(b.guards), len(b.scope.checks)
        try:
            return self.translate(node, operands, node.name in body.needed_at_compile_time)
        except Unsupported as error:
            on_tensors = all(isinstance(operand, Value) for operand in operands)
            if isinstance(error, Invalid) or not (on_tensors and may_borrow(b, node)):
                raise
        del b.guards[guards:], b.scope.checks[checks:]
        read = {at for each in body.graph.node for source, at in nodes.data_inputs(each) if source == node.name}
        return borrow(b, node, operands, read=read)

    def _part(self, content: bytes) -> Subgraph:
        if content not in self._parts:
            self._parts[content] = Subgraph(nodes.GraphDef.FromString(content))
        return self._parts[content]
