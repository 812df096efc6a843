"""Works out, ahead of a loop, how many turns it will make and what is the same in all of them."""

from collections.abc import Callable
from functools import reduce

import tensorflow as tf

from ...translators import Subgraph
from ...translators.control.counters import Counters
from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import NodeDef, Port
from ..analysis.new_nodes import Tensor
from .editors import Editor
from .reading import BODY, expect

_INT64 = tf.int64.as_datatype_enum
_ARITHMETIC = frozenset("AddV2 Cast FloorDiv Identity Maximum Minimum Mul Pack Prod Shape StridedSlice Sub".split())  # noqa: SIM905
_REASON = "the numbers that it draws cannot be counted ahead"


class Counting:
    """Raises `Unsupported` where it cannot. `constant` gives an operand's value by its position, if that is known."""

    def __init__(self, editor: Editor, constant: Callable[[int], int | None]) -> None:
        self._editor, self._parts = editor, editor.reading.parts()
        self.counters = Counters(self._parts[0], self._parts[BODY], constant)

    def turns(self) -> Tensor:
        expect(self.counters.counted and not self.counters.switches, _REASON)
        counts = []
        for limit in self.counters.limits:
            low, high = (self._ahead(self._parts[0], port, True) for port in (limit.low, limit.high))
            span = high.cast(_INT64) - low.cast(_INT64) + (limit.inclusive + limit.step - 1)
            counts.append(span.apply("FloorDiv", limit.step))
        return reduce(lambda x, y: x.apply("Minimum", y), counts).apply("Maximum", 0)

    def operand(self, node: NodeDef, position: int) -> Tensor:
        """Of a node in the body, in int64."""
        body = self._parts[BODY]
        expect(node.name in body.nodes, _REASON)
        return self._ahead(body, nodes.data_inputs(body.nodes[node.name])[position], False).cast(_INT64)

    def _ahead(self, part: Subgraph, port: Port, in_first_turn: bool) -> Tensor:
        node, reading, outside = part.nodes[port[0]], self._editor.reading, self._editor.outside
        if node.op == "Placeholder":
            position = part.inputs.index(node)
            expect(in_first_turn or position >= len(reading.output_types), _REASON)
            expect(reading.operands[position][0] not in reading.variables, _REASON)
            return outside.take(*reading.operands[position])
        expect(node.op == "Const" or node.op in _ARITHMETIC, _REASON)
        expect(in_first_turn or not self._may_raise(part, node), _REASON)  # The loop may make no turn.
        operands = [self._ahead(part, each, in_first_turn) for each in nodes.data_inputs(node)]
        return outside.add(node.op, *operands, after=outside.anchor, **node.attr)

    def _may_raise(self, part: Subgraph, node: NodeDef) -> bool:
        sources = [part.nodes[name] for name, _ in nodes.data_inputs(node)]
        if node.op == "Shape":
            return sources[0].op != "Placeholder"
        if node.op not in ("FloorDiv", "StridedSlice"):
            return False
        if any(each.op != "Const" for each in sources[1:]):
            return True
        if node.op == "StridedSlice" and sources[0].op == "Placeholder":
            shape = self._editor.context.shape(self._editor.reading.operands[part.inputs.index(sources[0])][0])
            return shape is None or None in shape
        return False
