"""Finds a loop's counters, and the limits that its condition puts on them, in the TensorFlow graphs."""

from collections.abc import Callable
from typing import NamedTuple

from ..graphdef import nodes
from ..graphdef.nodes import Port
from ..graphdef.subgraph import Subgraph

_SIGNS = {"Add": (1, 1), "AddV2": (1, 1), "Sub": (1, -1)}
#: For each comparison, which operand is the smaller while the loop runs, and whether the two may be equal.
_COMPARISONS = {"Less": (0, False), "LessEqual": (0, True), "Greater": (1, False), "GreaterEqual": (1, True)}


class Limit(NamedTuple):
    """The loop runs while `low < high`, two ports of its condition. The gap closes by `step` in each turn."""

    low: Port
    high: Port
    inclusive: bool
    step: int


class Counters:
    """The loop's first `len(body.outputs)` inputs are its states. `fixed` gives any other's value, if it is known."""

    def __init__(self, condition: Subgraph, body: Subgraph, fixed: Callable[[int], int | None]) -> None:
        self._condition, self._body, self._fixed = condition, body, fixed
        self._positions = {node.name: position for position, node in enumerate(body.inputs)}
        #: What each turn adds to a counter, by the position of its state.
        self.steps = {at: step for at in range(len(body.outputs)) if (step := self._step(at))}
        self._slopes: dict[str, int | None] = {}
        for node in condition.graph.node:
            self._slopes[node.name] = self._slope(node)
        self.limits: list[Limit] = []
        #: The ports of the condition that must also be true, and are the same in every turn.
        self.switches: list[Port] = []
        self._explained = {name for name, slope in self._slopes.items() if slope is not None}
        #: Whether those alone decide when the loop ends, and the condition computes nothing else.
        self.counted = self._read((condition.outputs[0].name, 0)) and bool(self.limits)
        self.counted &= all(name in self._explained or name in self._positions for name in condition.nodes)

    def _step(self, position: int) -> int | None:
        node = self._source(self._body.outputs[position].name)
        if node.op not in _SIGNS or node.attr["T"].type not in nodes.INTEGERS:
            return None
        operands = [self._source(name) for name, _ in nodes.data_inputs(node)]
        for own, other in ((0, 1), (1, 0)):
            if self._positions.get(operands[own].name) == position and _SIGNS[node.op][own] == 1:
                amount = self._number(operands[other])
                return amount and amount * _SIGNS[node.op][other]
        return None

    def _source(self, name: str) -> nodes.NodeDef:
        node = self._body.nodes[name]
        while node.op == "Identity":
            node = self._body.nodes[nodes.data_inputs(node)[0][0]]
        return node

    def _number(self, node: nodes.NodeDef) -> int | None:
        if node.op == "Const":
            array = nodes.constant_value(node)
            return None if array.ndim else int(array)
        position = self._positions.get(node.name, -1)
        return self._fixed(position) if position >= len(self._body.outputs) else None

    def _slope(self, node: nodes.NodeDef) -> int | None:
        """What each turn adds to the node's value, or None if that varies."""
        if node.name in self._positions:
            position = self._positions[node.name]
            return self.steps.get(position) if position < len(self._body.outputs) else 0
        slopes = [self._slopes[name] for name, _ in nodes.data_inputs(node)]
        if all(slope == 0 for slope in slopes):
            return 0
        if node.op == "Identity":
            return slopes[0]
        if node.op in _SIGNS and None not in slopes:
            return sum(sign * (slope or 0) for sign, slope in zip(_SIGNS[node.op], slopes))
        return None

    def _read(self, port: Port) -> bool:
        node = self._condition.nodes[port[0]]
        operands = nodes.data_inputs(node)
        self._explained.add(node.name)
        if self._slopes[node.name] == 0:
            self.switches.append(port)
            return True
        if node.op in ("Identity", "LogicalAnd"):
            understood = [self._read(operand) for operand in operands]  # A limit counts even beside other terms.
            return all(understood)
        if node.op not in _COMPARISONS or node.attr["T"].type not in nodes.INTEGERS:
            return False
        smaller, inclusive = _COMPARISONS[node.op]
        low, high = operands[smaller], operands[1 - smaller]
        rising, falling = self._slopes[low[0]], self._slopes[high[0]]
        if rising is None or falling is None or rising <= falling:
            return False
        self.limits.append(Limit(low, high, inclusive, rising - falling))
        return True
