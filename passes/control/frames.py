"""Reads a loop frame as a scan: how often it turns, what it slices, carries and records, and what one turn computes.

Every node of the frame must be accounted for. Anything else raises `Unsupported`.
"""

from typing import Any, NamedTuple

from ...translators import Subgraph, Unsupported
from ...translators.graphdef import nodes
from ...translators.graphdef.composite import Count, Record, Scan, ScanLayout
from ...translators.graphdef.nodes import NodeDef, Port
from ...translators.graphdef.subgraph import input_name
from ..analysis.graph import Index, bare

_SKELETON = frozenset(["Enter", "Merge", "Switch", "LoopCond", "NextIteration", "Exit", "Identity", "NoOp", "Const"])


class _Tick(NamedTuple):
    """A counter, by its Merge, plus a number."""

    counter: str
    offset: int


def expect(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


class Frame:
    """`members` are the frame's nodes, in topological order. A loop variable goes by the name of its Merge."""

    def __init__(self, members: list[str], index: Index) -> None:
        self._index, self._inside = index, set(members)
        self.operands: dict[Port, int] = {}  # What the loop takes from outside, with positions.
        self.counts: dict[Port, int] = {}
        self.handles: dict[Port, int] = {}  # The operands that are variables, with the types of their values.
        self.reads: dict[Port, Port] = {}  # For each of those, a read inside the loop.
        self.makers: dict[str, None] = {}  # The nodes outside that make its lists,
        self.stacks: dict[str, None] = {}  # and those that turn them into tensors.
        self.results: dict[str, tuple[str, int]] = {}  # The Exits and stacks with a value, as `ScanLayout.outputs`.
        self._roots: dict[Port, Port] = {}
        self._first: dict[str, Port] = {}
        self._next: dict[str, Port] = {}
        self._fixed: dict[Port, Port] = {}  # Ports that have, in every turn, the value of one outside.
        self._ticks: dict[Port, Any] = {}  # A _Tick, or a list of them and of numbers.
        self._slices: dict[Port, tuple[Port, int]] = {}
        self._scans: dict[tuple[Port, int], Scan] = {}
        self._explained = {name for name in members if index.nodes[name].op in _SKELETON}

        self._find_variables(members)
        for name in members:
            if name not in self._explained and self._explain(index.nodes[name]):
                self._explained.add(name)
        counters = [name for name in self._next if (name, 0) in self._ticks]
        expect(all(self._ticks.get(self._next[c]) == _Tick(c, 1) for c in counters), "a counter does not go up by 1")
        limits = self._limits()
        carried = [name for name in self._next if (name, 0) not in self._ticks and (name, 0) not in self._fixed]
        lists = [name for name in carried if self._op(self._next[name]) == "TensorListSetItem"]
        states = [name for name in carried if self._op(self._next[name]) != "TensorListSetItem"]
        records = {name: self._record(name) for name in lists}
        self._find_results(members, states, records)
        self.step, invariants = self._step(members, states, lists)
        self.layout = ScanLayout(
            limits,
            list(self._scans.values()),
            [self.operand(self._first[name]) for name in states],
            [self.operand(port) for port in invariants],
            list(records.values()),
            list(self.results.values()),
        )

    def operand(self, port: Port) -> int:
        return self.operands.setdefault(port, len(self.operands))

    def variable_type(self, port: Port) -> int | None:
        """If the port carries the handle of a variable that the loop reads, the type of its value."""
        return self.handles.get(self._fixed.get(self._root(port), ("", 0)))

    def _root(self, port: Port) -> Port:
        return self._roots.get(port, port)

    def _inputs(self, name: str) -> list[Port]:
        return [self._root(port) for port in self._index.inputs[name]]

    def _op(self, port: Port) -> str:
        return self._index.nodes[port[0]].op

    def _integers(self, port: Port) -> Any:
        """The number or list in a small integer constant, or None."""
        name = self._fixed.get(port, port)[0]
        if name not in self._index.embedded:
            return None
        array = nodes.constant_value(self._index.nodes[name])
        return array.tolist() if array.dtype.kind == "i" and array.ndim < 2 else None

    def _find_variables(self, members: list[str]) -> None:
        index = self._index
        conditions = [name for name in members if index.nodes[name].op == "LoopCond"]
        expect(len(conditions) == 1, "the frame is not one loop")
        self._condition = conditions[0]
        for name in members:
            node, inputs = index.nodes[name], self._inputs(name)
            if node.op == "Identity":
                self._roots[name, 0] = inputs[0]
            elif node.op == "Switch":
                expect(inputs[1][0] == self._condition and inputs[0][0] in self._first, "the body branches")
                self._roots[name, 1] = inputs[0]
            elif node.op == "Enter" and nodes.attribute(node, "is_constant").b:
                self._fixed[name, 0] = inputs[0]
            elif node.op == "Merge":
                expect(list(map(self._op, inputs)) == ["Enter", "NextIteration"], "the body branches")
                self._first[name] = index.inputs[inputs[0][0]][0]
        for name, first in self._first.items():
            self._next[name] = self._inputs(index.inputs[name][1][0])[0]
            if self._next[name] == (name, 0):
                self._fixed[name, 0] = first
            elif isinstance(self._integers(first), int):
                self._ticks[name, 0] = _Tick(name, 0)

    def _explain(self, node: NodeDef) -> bool:
        """Whether the node reads a variable, works out an index, or takes this turn's slice of something."""
        port, inputs = (node.name, 0), self._inputs(node.name)
        if node.op == "ReadVariableOp" and inputs[0] in self._fixed:
            handle, dtype = self._fixed[inputs[0]], node.attr["dtype"].type
            self._fixed[port], self.reads[handle] = handle, port
            return self.handles.setdefault(handle, dtype) == dtype
        if not any(source in self._ticks for source in inputs):
            return False
        terms = [self._ticks.get(source) or self._integers(source) for source in inputs]
        ticks = [term for term in terms if isinstance(term, _Tick)]
        numbers = [term for term in terms if isinstance(term, int)]
        if node.op in ("Add", "AddV2") and ticks and numbers:
            self._ticks[port] = _Tick(ticks[0].counter, ticks[0].offset + numbers[0])
        elif node.op == "Pack" and len(ticks) + len(numbers) == len(terms):
            self._ticks[port] = terms
        elif node.op == "ExpandDims" and isinstance(terms[0], _Tick) and terms[1] in (0, -1):
            self._ticks[port] = terms[:1]
        elif inputs[0] in self._fixed and (axis := self._sliced_axis(node, terms)) is not None:
            whole, shapes = self._fixed[inputs[0]], []
            if node.op == "TensorListGetItem":
                whole, shape = self._made(whole, "TensorListFromTensor", node)
                shapes = [self._shape(shape), self._shape(inputs[2])]
            self._slices[port] = whole, axis
            self._scans.setdefault((whole, axis), Scan(self.operand(whole), axis, [])).shapes.extend(shapes)
        else:
            return False
        return True

    def _is_turn(self, term: Any) -> bool:
        return isinstance(term, _Tick) and self._integers(self._first[term.counter]) + term.offset == 0

    def _sliced_axis(self, node: NodeDef, terms: list[Any]) -> int | None:
        if node.op == "TensorListGetItem" and self._is_turn(terms[1]):
            return 0
        if node.op == "GatherV2" and self._is_turn(terms[1]) and nodes.is_default(node, "batch_dims"):
            return terms[2] if isinstance(terms[2], int) and terms[2] >= 0 else None
        if node.op == "StridedSlice" and all(isinstance(term, list) for term in terms[1:]):
            _, begin, end, strides = terms
            kinds = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
            masks = [nodes.attribute(node, f"{kind}_mask").i for kind in kinds]
            for axis, term in enumerate(begin if len(begin) == len(end) <= 3 and strides == [1] * len(begin) else []):
                others = (1 << len(begin)) - 1 - (1 << axis)
                if self._is_turn(term) and masks == [others, others, 0, 0, 1 << axis]:
                    return axis
        return None

    def _made(self, port: Port, op: str, user: NodeDef) -> list[Port]:
        """The inputs of the node outside that makes a list."""
        maker = self._index.nodes[port[0]]
        expect(maker.op == op and maker.attr["element_dtype"] == user.attr["element_dtype"], f"a list is not from {op}")
        self.makers[maker.name] = None
        return self._index.inputs[maker.name]

    def _shape(self, port: Port) -> list[int] | int:
        shape = self._integers(port)
        expect(shape is not None, "a list's element shape is not a constant")
        return shape

    def _count(self, port: Port, offset: int) -> Count:
        number = self._integers(port)
        if isinstance(number, int):
            return None, number + offset
        outside = self._fixed.get(port, port)
        expect(outside[0] not in self._inside and outside not in self.handles, "the loop works out its own limit")
        return self.counts.setdefault(outside, len(self.counts)), offset

    def _limits(self) -> list[Count]:
        limits, pending, seen = [], self._inputs(self._condition), set()
        while pending:
            port = pending.pop()
            if port in seen:
                continue
            seen.add(port)
            op, inputs = self._op(port), self._inputs(port[0])
            self._explained.add(port[0])
            if op == "LogicalAnd":
                pending += inputs
                continue
            expect(op in ("Less", "Greater"), "the loop does not stop at a limit")
            counter, limit = inputs if op == "Less" else reversed(inputs)
            tick = self._ticks.get(counter)
            if not isinstance(tick, _Tick):
                raise Unsupported("the loop does not stop by a counter")
            limits.append(self._count(limit, -self._integers(self._first[tick.counter]) - tick.offset))
        return limits

    def _record(self, variable: str) -> Record:
        write = self._index.nodes[self._next[variable][0]]
        target, position, _ = self._inputs(write.name)
        every_turn = self._is_turn(self._ticks.get(position))
        expect(target == (variable, 0) and (every_turn or self._integers(position) == 0), "a list is written unevenly")
        shape, size = self._made(self._first[variable], "TensorListReserve", write)
        self._explained.add(write.name)
        grows = not nodes.is_default(write, "resize_if_index_out_of_bounds")
        return Record(self._count(size, 0), every_turn, grows, [self._shape(shape)], [])

    def _find_results(self, members: list[str], states: list[str], records: dict[str, Record]) -> None:
        index = self._index
        positions = {name: at for names in (states, records) for at, name in enumerate(names)}
        for name in members:
            if index.nodes[name].op != "Exit":
                continue
            switch = index.inputs[name][0]
            expect(self._op(switch) == "Switch" and switch[1] == 0, "a value leaves the loop early")
            variable = self._inputs(switch[0])[0][0]
            if variable in records and name not in index.feedable:
                dtype = index.nodes[self._next[variable][0]].attr["element_dtype"]
                for stack in (index.nodes[reader] for reader in index.readers[name]):
                    expect(stack.op == "TensorListStack" and stack.attr["element_dtype"] == dtype, "a list is kept")
                    records[variable].shapes.append(self._shape(index.inputs[stack.name][1]))
                    records[variable].lengths.append(nodes.attribute(stack, "num_elements").i)
                    self.stacks[stack.name], self.results[stack.name] = None, ("record", positions[variable])
            elif index.readers[name] or name in index.feedable:
                if (variable, 0) in self._ticks:
                    self.results[name] = "counter", self._integers(self._first[variable])
                else:
                    expect(variable in positions and variable not in records, "the loop hands on one of its inputs")
                    self.results[name] = "state", positions[variable]

    def _step(self, members: list[str], states: list[str], lists: list[str]) -> tuple[Subgraph, list[Port]]:
        """One turn, and the ports outside that it takes after the slices and the states."""
        index = self._index
        keys = [*self._scans, *((name, 0) for name in states)]
        positions: dict[Any, int] = {key: at for at, key in enumerate(keys)}
        varying, types = len(positions), dict.fromkeys(range(len(positions)), 0)
        body: dict[str, NodeDef] = {}

        def operand(port: Port, dtype: int) -> str:
            if port[0] in index.embedded and port[0] not in body:
                body[port[0]] = bare(index.nodes[port[0]], [])
            if port[0] in body:
                return nodes.port_name(*port)
            key = self._slices.get(port, port)
            expect(key in positions or port in self._fixed, "the body computes with a counter or a list")
            position = positions.setdefault(key, len(positions))
            types[position] = dtype
            return input_name(position)

        for node in (index.nodes[name] for name in members if name not in self._explained):
            definition = nodes.op_def(node.op)
            expect(definition is not None and not definition.is_stateful, "the body has state or side effects")
            inputs = [operand(*pair) for pair in zip(self._inputs(node.name), nodes.input_types(node))]
            body[node.name] = bare(node, inputs)
        given = [(self._next[name], index.nodes[name].attr["T"].type) for name in states]
        for write in (self._next[name][0] for name in lists):
            given.append((self._inputs(write)[2], index.nodes[write].attr["element_dtype"].type))
        outputs = [(nodes.port(operand(port, dtype)), dtype) for port, dtype in given]
        invariants = [self._fixed[port] for port in list(positions)[varying:]]
        return Subgraph.build(types.values(), body.values(), outputs), invariants
