"""Adds nodes ahead of a loop, within it and behind it, while it is still made of Switch and Merge nodes."""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property, reduce

import tensorflow as tf

from ... import effects
from ...translators import Subgraph
from ...translators.control.counters import Counters
from ...translators.control.list_ops import is_list_op
from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import GraphDef, NodeDef, Port
from ..analysis.graph import CONTROL_FLOW, Index, edited
from ..analysis.new_nodes import NewNodes, Tensor
from .reading import Reading, expect
from .variable_reads import Reads

_INT64 = tf.int64.as_datatype_enum

#: What a count may be worked out with, a second time and ahead of the loop.
_ARITHMETIC = frozenset("AddV2 Cast FloorDiv Identity Maximum Minimum Mul Pack Prod Shape StridedSlice Sub".split())  # noqa: SIM905


class LoopEditor:
    """The loop has no other in it. `graph()` gives the result."""

    def __init__(
        self,
        reading: Reading,
        index: Index,
        reads: Reads,
        constant: Callable[[int], int | None],
        preserved: frozenset[str],
    ) -> None:
        self.reading, self.index, self._constant, self._preserved = reading, index, constant, preserved
        self._loop = loop = reading.construct
        name, device, inside = loop.name, index.nodes[loop.name].device, set(loop.members)
        self._frame = next(index.nodes[each] for each in loop.members if index.ops[each] == "Enter").attr
        self.outside = NewNodes(f"{name}/tfbridge_outside", device)
        self.inside = NewNodes(f"{name}/tfbridge_inside", device)
        self._replaced: set[str] = set()
        self._commits: list[str] = []
        #: The loop starts if these have run.
        self.start = list(dict.fromkeys(self._ahead_of(loop.members, inside)))
        #: Less, if that lets a node which changes nothing run ahead of the cluster.
        self.early = self.start if reading.construct.is_nested else reads.latest_writes(self.start)
        self.outside.anchor = self.early
        switch = next(each for each in loop.members if index.ops[each] == "Switch")
        self.inside.anchor = [
            self.inside.take((switch, 1), index.nodes[switch].attr["T"].type).apply("Identity").port[0]
        ]

    def operands(self, node: NodeDef) -> list[Tensor]:
        return [self.inside.take(*pair) for pair in zip(self.index.inputs[node.name], nodes.input_types(node))]

    def replace(self, node: NodeDef) -> None:
        """A new node has taken its name."""
        self._replaced.add(node.name)

    def enter(self, x: Tensor, is_constant: bool = True) -> Tensor:
        frame = {key: self._frame[key] for key in ("frame_name", "parallel_iterations")}
        return self.inside.add("Enter", x, is_constant=is_constant, **frame)

    def carry(self, first: Tensor) -> "State":
        return State(self, first, (self._loop.name, 0))

    def commit(self, write: Tensor) -> None:
        """Whatever follows the loop must follow this node too."""
        self._commits.append(write.port[0])

    def graph(self) -> GraphDef:
        index, loop = self.index, self._loop
        changes: dict[str, list[NodeDef]] = {name: [] for name in self._replaced}
        changes[loop.name] = [index.nodes[loop.name], *self.outside.nodes, *self.inside.nodes]
        users = self._observers() if self._commits else []
        expect(users or not self._commits, "nothing waits for it")
        for user in users:
            changes[user] = [waiting := copy.copy(index.nodes[user])]
            waiting.input.extend(f"^{commit}" for commit in self._commits)
        return edited(index.graph, changes)

    @cached_property
    def counters(self) -> Counters:
        condition, body = self._parts
        return Counters(condition, body, self._constant)

    def turns(self) -> Tensor:
        """How many there will be, in int64."""
        expect(self.counters.counted and not self.counters.switches, "its turns cannot be counted ahead")
        counts = []
        for limit in self.counters.limits:
            low, high = (self._ahead(self._parts[0], port, True).cast(_INT64) for port in (limit.low, limit.high))
            counts.append((high - low + (limit.inclusive + limit.step - 1)).apply("FloorDiv", limit.step))
        return reduce(lambda x, y: x.apply("Minimum", y), counts).apply("Maximum", 0)

    def ahead(self, node: NodeDef, position: int) -> Tensor:
        """An operand of a node in the body, worked out ahead of the loop. It must be the same in every turn."""
        body = self._parts[1]
        return self._ahead(body, nodes.data_inputs(body.nodes[node.name])[position], False)

    def constant(self, node: NodeDef, position: int) -> int | None:
        """An operand of a node in the loop, if it is a constant number."""
        name = self.reading.root(self.index.inputs[node.name][position])[0]
        array = nodes.constant_value(self.index.nodes[name]) if name in self.index.embedded else None
        return None if array is None or array.ndim else int(array)

    @cached_property
    def _parts(self) -> list[Subgraph]:
        return self.reading.parts()

    def _ahead(self, part: Subgraph, port: Port, in_first_turn: bool) -> Tensor:
        node, reading, reason = part.nodes[port[0]], self.reading, "the numbers that it draws cannot be counted ahead"
        if node.op == "Placeholder":
            position = part.inputs.index(node)
            expect(in_first_turn or position >= len(reading.output_types), reason)
            expect(reading.operands[position][0] not in reading.variables, reason)
            return self.outside.take(*reading.operands[position])
        expect(node.op == "Const" or node.op in _ARITHMETIC, reason)
        operands = [self._ahead(part, each, in_first_turn) for each in nodes.data_inputs(node)]
        return self.outside.add(node.op, *operands, after=self.early, **node.attr)

    def _ahead_of(self, names: list[str], inside: set[str]) -> Iterator[str]:
        """What these nodes wait for. One that makes a list must stay beside the loop, so its sources stand for it."""
        index = self.index
        for name in names:
            yield from (source for source in index.controls[name] if source not in inside)
            for port in (port for port in index.inputs[name] if port[0] not in inside):
                node = index.nodes[port[0]]
                if "Switch" in node.op:  # It runs whichever way it goes.
                    yield self.outside.take(port, node.attr["T"].type).apply("Identity").port[0]
                else:
                    yield from self._ahead_of([node.name], inside) if is_list_op(node) else [node.name]

    def _observers(self) -> list[str]:
        """The first nodes behind the loop that could tell whether its variables have been committed."""
        index, found, pending = self.index, list[str](), list(self._loop.ends)
        seen = set(pending)
        for name in pending:
            for user in (user for user in index.users[name] if user not in seen):
                seen.add(user)
                op = index.ops[user]
                passes = effects.is_pure(op) and op not in CONTROL_FLOW and index.users[user]
                (pending if passes and user not in self._preserved else found).append(user)
        return found


class State:
    """A new value that the loop carries: `in_condition`, then in the body `current`, which a turn may replace."""

    def __init__(self, editor: LoopEditor, first: Tensor, goes_on: Port) -> None:
        new, self._editor = editor.inside, editor
        entered = editor.enter(first, is_constant=False)
        self._next = new.take((f"{entered.port[0]}/next", 0), first.dtype)
        self.in_condition = new.add("Merge", entered, self._next)
        self._switch = new.add("Switch", self.in_condition, new.take(goes_on, tf.bool.as_datatype_enum))
        self.current = self._switch.output(1)

    def close(self, after: list[str]) -> None:
        self.current.apply("NextIteration", name=self._next.port[0], after=after)

    def last(self) -> Tensor:
        return self._editor.outside.add("Exit", self._switch)
