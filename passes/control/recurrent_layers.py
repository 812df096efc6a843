"""Recognises a loop that may be an LSTM, a GRU or a simple RNN, which a backend runs as one op.

The pattern is a scan: turn `t` takes slice `t` of some sequences, updates its states, and records results in lists
that are stacked afterwards. Whether its step is a standard cell is for translators/ops/recurrent.py to say.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ... import effects
from ...translators import Subgraph, Unsupported
from ...translators.basics.dtypes import from_tensorflow
from ...translators.graphdef import nodes
from ...translators.graphdef.composite import Count, Record, Scan, ScanLayout
from ...translators.graphdef.nodes import NodeDef, Port
from ...translators.graphdef.subgraph import input_name
from ...translators.lookup import probe
from ..analysis.context import Context
from ..analysis.graph import Index, bare
from .reading import Reading, expect

_GUESS = 2  # For a batch or a length that is not known yet.


class _Tick(NamedTuple):
    """A number that is `t + offset` in turn `t`, if the state at this position goes up by 1."""

    counter: int
    offset: int


class Recurrence:
    """Its `reading` takes in the nodes that make and stack the loop's lists. Raises `Unsupported`."""

    def __init__(self, loop: Reading, index: Index) -> None:
        self._index, self._loop, self.reading = index, loop, loop.copy()
        self.counts: list[int] = []  # The operands that are read at compile time.
        condition, body = loop.parts()
        self._states = len(body.outputs)
        self._positions = {(node.name, 0): at for at, node in enumerate(body.inputs)}
        self._nodes = {n.name: n for part in (condition, body) for n in part.graph.node[: -len(part.outputs)]}
        self._terms: dict[Port, Any] = {}  # A number, a _Tick, or a list of them.
        self._slices: dict[Port, tuple[int, int]] = {}  # With the operand and the axis that each is taken from.
        self._scans: dict[tuple[int, int], Scan] = {}
        self._makers: dict[str, None] = {}
        self._stacks: list[str] = []
        self._work = dict.fromkeys(name for name, node in self._nodes.items() if not self._explain(node))
        nexts = [self._inputs(node)[0] for node in body.outputs]
        counters = {
            at: tick for port, at in self._positions.items() if at < self._states and (tick := self._tick(port))
        }
        expect(all(self._terms.get(nexts[at]) == (at, tick.offset + 1) for at, tick in counters.items()), "no counter")
        limits = self._limits(self._inputs(condition.outputs[0])[0])
        writes = {at: self._nodes[port[0]] for at, port in enumerate(nexts) if self._op(port) == "TensorListSetItem"}
        states = [at for at in range(self._states) if at not in counters and at not in writes]
        records = {at: self._record(at, write) for at, write in writes.items()}
        expect(self._scans and not loop.handed_on, "the loop reads no sequence, or hands one of its inputs on")
        given = [(nexts[at], loop.output_types[at]) for at in states]
        given += [(self._inputs(write)[2], write.attr["element_dtype"].type) for write in writes.values()]
        self.step, invariants = self._step(states, given)
        outputs = self._results(counters, states, records, writes)
        self.layout = ScanLayout(
            limits, list(self._scans.values()), states, invariants, list(records.values()), outputs
        )
        members, ends = [*self._makers, *loop.construct.members, *self._stacks], [*loop.construct.ends, *self._stacks]
        self.reading.construct = replace(loop.construct, members=members, ends=ends)

    def check(self, node: NodeDef, context: Context) -> None:
        """Try the translator on a call that the node might get. Sizes that are not known yet are made to fit."""
        index, layout, ports = self._index, self.layout, nodes.data_inputs(node)[: len(self.reading.operands)]
        expect(all(context.shape(port) is not None for port in ports), "the rank of an operand is unknown")
        shapes = [list(context.shape(port) or ()) for port in ports]
        expect(all(len(shapes[scan.operand]) > max(scan.axis, 1) for scan in layout.scans), "a scan has no batch")
        times = [(shapes[scan.operand], scan.axis) for scan in layout.scans]
        batches = [shapes[scan.operand][scan.axis == 0] for scan in layout.scans]
        batches += [shapes[state][0] for state in layout.states if shapes[state]]
        declared = [s for scan in layout.scans for s in scan.shapes] + [
            s for each in layout.records for s in each.shapes
        ]
        limit = min((offset for position, offset in layout.limits if position is None), default=None)
        turns = _first_size([limit, *(shape[axis] for shape, axis in times)])
        batch = _first_size([*batches, *(shape[0] for shape in declared if isinstance(shape, list) and shape)])
        for shape, axis in times:
            shape[axis] = shape[axis] or turns
        examples = []
        for at, (port, shape, dtype) in enumerate(zip(ports, shapes, self.reading.types())):
            elements = None
            if port[0] in index.embedded:
                elements = nodes.constant_value(index.nodes[port[0]]).tobytes()
            elif at in self.counts:
                expect(not shape, "a count is not a scalar")
                elements = np.array(turns, from_tensorflow(dtype)).tobytes()
            examples.append(probe.Operand(tuple(batch if size is None else size for size in shape), elements))
        probe.check(node, [*examples, *(examples[at] for at in self.counts)], context.options.target)

    def _inputs(self, node: NodeDef) -> list[Port]:
        ports = nodes.data_inputs(node)
        return [self._inputs(self._nodes[port[0]])[0] if self._op(port) == "Identity" else port for port in ports]

    def _op(self, port: Port) -> str:
        return self._nodes[port[0]].op

    def _tick(self, port: Port) -> _Tick | None:
        return term if isinstance(term := self._terms.get(port), _Tick) else None

    def _is_fixed(self, port: Port) -> bool:
        return self._positions.get(port, -1) >= self._states

    def _outside(self, port: Port) -> Any:
        """The number or list in an integer constant outside the loop, or None."""
        return _integers(self._index.nodes[port[0]]) if port[0] in self._index.embedded else None

    def _explain(self, node: NodeDef) -> bool:
        """Whether the node only hands a value on, works out an index, or takes this turn's slice of something."""
        port, inputs = (node.name, 0), self._inputs(node)
        terms = [self._terms.get(source) for source in inputs]
        ticks, numbers = [t for t in terms if isinstance(t, _Tick)], [t for t in terms if isinstance(t, int)]
        if port in self._positions:
            first = self._outside(self._loop.operands[at := self._positions[port]][0])
            self._terms[port] = first if at >= self._states else _Tick(at, first) if isinstance(first, int) else None
        elif node.op in ("Const", "Identity"):
            self._terms[port] = _integers(node) if node.op == "Const" else None
        elif node.op in ("Add", "AddV2") and ticks and numbers:
            self._terms[port] = _Tick(ticks[0].counter, ticks[0].offset + numbers[0])
        elif node.op == "Pack" and ticks and len(ticks) + len(numbers) == len(terms):
            self._terms[port] = terms
        elif node.op == "ExpandDims" and isinstance(terms[0], _Tick) and terms[1] in (0, -1):
            self._terms[port] = terms[:1]
        elif inputs and self._is_fixed(inputs[0]) and (axis := _sliced_axis(node, terms)) is not None:
            self._slices[port] = key = self._positions[inputs[0]], axis
            scan = self._scans.setdefault(key, Scan(*key, []))
            if node.op == "TensorListGetItem":
                scan.shapes.extend(map(_shape, (self._take_in(key[0], "TensorListFromTensor", 0, node), terms[2])))
        else:
            return False
        return True

    def _take_in(self, operand: int, op: str, replacement: int, user: NodeDef) -> Any:
        """Have, in place of a list, one of the two inputs that it is made from. The other is its elements' shape."""
        maker = self._index.nodes[self._loop.operands[operand][0][0]]
        expect(maker.op == op and maker.attr["element_dtype"] == user.attr["element_dtype"], f"a list is not from {op}")
        self._makers[maker.name], ports = None, self._index.inputs[maker.name]
        self.reading.operands[operand] = ports[replacement], nodes.input_types(maker)[replacement]
        return self._outside(ports[1 - replacement])

    def _count(self, operand: int, offset: int) -> Count:
        port = self.reading.operands[operand][0]
        if isinstance(number := self._outside(port), int):
            return None, number + offset
        expect(port not in self.reading.variables, "the loop reads its limit from a variable")
        self.counts += [] if operand in self.counts else [operand]
        return self.counts.index(operand), offset

    def _limits(self, port: Port) -> list[Count]:
        op, inputs = self._op(port), self._inputs(self._nodes[port[0]])
        self._work.pop(port[0], None)
        if op == "LogicalAnd":
            return [limit for source in inputs for limit in self._limits(source)]
        expect(op in ("Less", "Greater"), "the loop does not stop at a limit")
        counter, limit = inputs if op == "Less" else reversed(inputs)
        if (tick := self._tick(counter)) is None:
            raise Unsupported("the loop does not stop by a counter")
        if isinstance(number := self._terms.get(limit), int):
            return [(None, number - tick.offset)]
        expect(self._is_fixed(limit), "the loop works out its own limit")
        return [self._count(self._positions[limit], -tick.offset)]

    def _record(self, state: int, write: NodeDef) -> Record:
        target, place, _ = self._inputs(write)
        every_turn = _is_turn(self._terms.get(place))
        expect(self._positions.get(target) == state and (every_turn or self._terms.get(place) == 0), "uneven writes")
        shape = _shape(self._take_in(state, "TensorListReserve", 1, write))
        self._work.pop(write.name, None)
        grows = not nodes.is_default(write, "resize_if_index_out_of_bounds")
        return Record(self._count(state, 0), every_turn, grows, [shape], [])

    def _step(self, states: list[int], given: list[tuple[Port, int]]) -> tuple[Subgraph, list[int]]:
        """One turn, and the operands that it takes after the slices and the states."""
        positions: dict[Any, int] = {key: at for at, key in enumerate([*self._scans, *states])}
        varying, types = len(positions), dict.fromkeys(range(len(positions)), 0)
        body: dict[str, NodeDef] = {}

        def operand(port: Port, dtype: int) -> str:
            if self._op(port) == "Const":
                body.setdefault(port[0], self._nodes[port[0]])
            if port[0] in body:
                return nodes.port_name(*port)
            key = self._slices.get(port, self._positions.get(port))
            expect(key in positions or self._is_fixed(port), "the body computes with a counter or a list")
            types[positions.setdefault(key, len(positions))] = dtype
            return input_name(positions[key])

        for node in map(self._nodes.__getitem__, self._work):
            expect(effects.is_pure(node.op), "the body has checks or a loop")
            body[node.name] = bare(node, [operand(*pair) for pair in zip(self._inputs(node), nodes.input_types(node))])
        outputs = [(nodes.port(operand(port, dtype)), dtype) for port, dtype in given]
        return Subgraph.build(types.values(), body.values(), outputs), list(positions)[varying:]

    def _results(
        self, counters: dict[int, _Tick], states: list[int], records: dict[int, Record], writes: dict[int, NodeDef]
    ) -> list[tuple[str, int]]:
        index, found = self._index, dict[str, tuple[str, int]]()
        for name, at in self._loop.results.items():
            if at not in records:
                found[name] = ("counter", counters[at].offset) if at in counters else ("state", states.index(at))
                continue
            dtype = writes[at].attr["element_dtype"]
            expect(name not in index.feedable, "a list is fetched")
            for stack in map(index.nodes.__getitem__, index.readers[name]):
                expect(stack.op == "TensorListStack" and stack.attr["element_dtype"] == dtype, "a list is kept")
                expect(not index.controls[stack.name], "a stack waits")
                records[at].shapes.append(_shape(self._outside(index.inputs[stack.name][1])))
                records[at].lengths.append(nodes.attribute(stack, "num_elements").i)
                self._stacks.append(stack.name)
                found[stack.name] = "record", list(records).index(at)
        self.reading.results = {name: at for at, name in enumerate(found)}
        self.reading.output_types = [nodes.output_types(index.nodes[name])[0] for name in found]
        return list(found.values())


def _integers(constant: NodeDef) -> Any:
    """The number or list in a constant of integers, or None."""
    tensor = constant.attr["value"].tensor
    fits = tensor.dtype in nodes.INTEGERS and len(tensor.tensor_shape.dim) < 2
    return nodes.constant_value(constant).tolist() if fits else None


def _shape(term: Any) -> list[int] | int:
    expect(isinstance(term, int) or (isinstance(term, list) and all(isinstance(s, int) for s in term)), "open shape")
    return term


def _is_turn(term: Any) -> bool:
    return isinstance(term, _Tick) and term.offset == 0


def _sliced_axis(node: NodeDef, terms: list[Any]) -> int | None:
    if node.op == "TensorListGetItem" and _is_turn(terms[1]):
        return 0
    if node.op == "GatherV2" and _is_turn(terms[1]) and nodes.is_default(node, "batch_dims"):
        return terms[2] if isinstance(terms[2], int) and terms[2] >= 0 else None
    if node.op == "StridedSlice" and all(isinstance(term, list) for term in terms[1:]):
        _, begin, end, strides = terms
        kinds = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        masks = [nodes.attribute(node, f"{kind}_mask").i for kind in kinds]
        for axis, term in enumerate(begin if len(begin) == len(end) <= 3 and strides == [1] * len(begin) else []):
            others = (1 << len(begin)) - 1 - (1 << axis)
            if _is_turn(term) and masks == [others, others, 0, 0, 1 << axis]:
                return axis
    return None


def _first_size(sizes: list[int | None]) -> int:
    return next((size for size in sizes if size is not None and size > 0), _GUESS)
