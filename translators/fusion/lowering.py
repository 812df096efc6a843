"""Writes the pieces of a grouping as one kernel."""

import math
from collections.abc import Collection, Sequence

from ..ir.values import Node, Value
from ..kernels.language import Access, Branch, Kernel, Push, Repeat, Statement, Store, Swap, Sweep, Symbol
from ..kernels.terms import Terms
from ..rewrites.matching import operands
from ..sizes.symbolic import Symbolic
from .formulas import HELD_AS
from .grouping import Control, Group, Grouping, Piece
from .sweeps import Memory, Place, SweepWriter
from .views import has_known_shape


class Lowering:
    """`kernel` computes `outputs` from `inputs`, and from one more input with the `sizes`, if there are any."""

    def __init__(self, pieces: Sequence[Piece], outputs: Sequence[Value]) -> None:
        self._memory = memory = Memory()
        self._turns, self.work = 1, 0.0
        for y in outputs:
            role, shape = ("output", y.shape) if has_known_shape(y) else ("list", y.shape[1:])
            memory.places[y] = Place(memory.add(role, HELD_AS[y.dtype], shape))
        body = self._block(pieces, outputs)
        self.inputs: list[Value] = memory.inputs
        self.sizes: list[Symbolic] = [size for _, size in memory.symbols.values()]
        source = memory.add("input", "int64", [len(self.sizes)]) if self.sizes else 0
        symbols = [
            Symbol(name, source, at, math.gcd(*size.terms.values(), 64))
            for at, (name, size) in enumerate(memory.symbols.values())
        ]
        self.kernel = Kernel(tuple(symbols), tuple(memory.buffers), body)

    def _block(self, pieces: Sequence[Piece], results: Collection[Value]) -> tuple[Statement, ...]:
        loads = [dict.fromkeys(loaded_by(piece)) for piece in pieces]
        last_reader = {x: at for at, loaded in enumerate(loads) for x in loaded}
        own = {link.result for piece in pieces if isinstance(piece, Group) for link in piece.links}.difference(results)
        stored, statements = {*results, *last_reader}, list[Statement]()
        for at, piece in enumerate(pieces):
            if isinstance(piece, Group):
                written = SweepWriter(self._memory, piece, stored)
                statements += written.sweeps
                self.work += written.work * self._turns
            else:
                statements += self._loop(*piece) if piece.node.op == "Loop" else [self._branch(*piece)]
            for x in loads[at]:
                if x in own and last_reader[x] == at:
                    self._memory.release(x)
        return tuple(statements)

    def _body(self, grouping: Grouping, places: Sequence[Place]) -> tuple[Statement, ...]:
        self._memory.places.update(zip(grouping.results, places, strict=True))
        return self._block(grouping.pieces(), grouping.results)

    def _capture(self, node: Node) -> None:
        memory, captures = self._memory, node.bodies[0].captures
        for inner, outer in zip(reversed(captures), reversed(operands(node))):
            memory.places[inner] = Place(memory.source(outer))

    def _branch(self, node: Node, groupings: list[Grouping]) -> Branch:
        self._capture(node)
        places = [self._memory.target(y) for y in node.outputs]
        return Branch(self._memory.source(operands(node)[0]), *(self._body(grouping, places) for grouping in groupings))

    def _loop(self, node: Node, groupings: list[Grouping]) -> list[Statement]:
        """A state has two buffers: a turn reads one and writes the other, and then they are swapped."""
        memory, (body,), (grouping,) = self._memory, node.bodies, groupings
        (limit, *firsts), (number, *states) = operands(node), body.inputs
        count, may_stop = len(states) - 1, len(grouping.results) == len(body.outputs)
        self._capture(node)
        turn, current = memory.target(number).buffer, [memory.target(state).buffer for state in states]
        before: list[Statement] = [memory.copy(memory.source(x), at, x.size) for x, at in zip(firsts, current)]
        places = [Place(memory.scratch(state)) for state in states[not may_stop :]]
        closing: list[Statement] = [Swap(at, place.buffer) for at, place in zip(current[not may_stop :], places)]
        stacks = []
        for y, row in zip(node.outputs[count:], body.outputs[1 + count :]):
            if has_known_shape(y):
                places.append(Place(memory.target(y).buffer, turn))
                stacks.append(y)
            else:
                places.append(Place(memory.scratch(row)))
                closing.append(Push(memory.places[y].buffer, places[-1].buffer))
        outer, self._turns = self._turns, self._turns * max(body.turns, 1)
        repeat = Repeat(memory.source(limit), current[0], turn, (*self._body(grouping, places), *closing))
        self._turns, after = outer, list[Statement]()
        for y, at in zip(node.outputs, current[1:]):
            if y in memory.places:
                after.append(memory.copy(at, memory.places[y].buffer, y.size))
            else:
                memory.places[y] = Place(at)
        if stacks and (may_stop or limit.constant is None or limit.constant != stacks[0].shape[0]):
            before.append(memory.fill(turn, 1, -1))
            after += self._clear_if_short(turn, stacks)
        return [*before, repeat, *after]

    def _clear_if_short(self, turn: int, stacks: list[Value]) -> list[Statement]:
        """A failed guard ends a loop early. The model runs on, and had better not on memory that nobody wrote."""
        memory, terms = self._memory, Terms()
        done = terms.add("load", "int64", detail=Access(turn, 0, (0,))) + 1
        short = done < terms.add("position", "int64", detail=Access(-1, memory.size(stacks[0].shape[0]), (0,)))
        flag = memory.add("scratch", "bool", [])
        test = Sweep((1,), tuple(terms.items), (Store(Access(flag, 0, (0,)), short.index),))
        return [test, Branch(flag, tuple(memory.fill(memory.places[y].buffer, y.size, 0) for y in stacks), ())]


def loaded_by(piece: Piece) -> list[Value]:
    """What it reads from memory."""
    if isinstance(piece, Control):
        return operands(piece.node)
    inside = set(piece.links)
    return [read.base for k in piece.links for read, feeder in zip(k.reads, k.feeders) if feeder not in inside]
