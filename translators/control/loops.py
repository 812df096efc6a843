"""A while loop as ONNX's `Loop`."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from .. import tuning
from ..basics.dtypes import BOOL, HALVES, INT64, from_tensorflow
from ..basics.errors import Invalid, Unsupported, require
from ..graphdef import nodes
from ..graphdef.subgraph import Subgraph
from ..ir.builder import Builder
from ..ir.values import Value
from ..sizes.symbolic import Dim, ceil_div, maximum, minimum, never_negative
from . import integers
from .counters import Counters, Limit
from .lists import Item, TensorList
from .open_bodies import attach
from .states import Counter, ListState, StartsEmpty, State, TensorState, Turn

#: Translates a subgraph for some inputs, and gives the outputs of each of its nodes.
Run: TypeAlias = Callable[[Subgraph, Sequence[Item]], dict[str, list[Item]]]


_UNLIMITED = 2**62


def results(subgraph: Subgraph, values: dict[str, list[Item]]) -> list[Item]:
    return [values[node.name][0] for node in subgraph.outputs]


def while_loop(b: Builder, run: Run, condition: Subgraph, body: Subgraph, operands: Sequence[Item]) -> list[Item]:
    """The first operands are the states, one for each output of `body`. The others never change."""
    states, fixed, peeled = list(operands[: len(body.outputs)]), operands[len(body.outputs) :], 0
    while True:
        loop = _Loop(b, run, condition, body, [*states, *fixed])
        try:
            return loop.translate()
        except StartsEmpty:
            if (peeled := peeled + 1) > tuning.MOST_PEELED_TURNS:
                raise
            b.guard(loop.starts)
            states = results(body, run(body, [*states, *fixed]))
        except Invalid:
            if loop.surely_starts:
                raise
            b.guard(~loop.starts)  # TensorFlow raises only if there is a turn.
            return states


def truth(item: Item) -> Value:
    assert isinstance(item, Value)
    require(item.rank == 0, f"a condition must be a scalar, got shape {list(item.shape)}")
    return item


class _Loop:
    def __init__(self, b: Builder, run: Run, condition: Subgraph, body: Subgraph, operands: Sequence[Item]) -> None:
        self._b, self._run, self._condition, self._body = b, run, condition, body
        self._operands, self._fixed = operands, operands[len(body.outputs) :]
        self._counters = Counters(condition, body, self._number)
        self._at_first = run(condition, operands)
        self.starts = truth(results(condition, self._at_first)[0])
        self._count = self._counted()
        known = self._count is not None and not integers.from_data(self._count)
        #: Whether there is a first turn, if that is known.
        self.surely_starts = self._count > 0 if known and self._count is not None else None
        if self.starts.constant is not None:
            self.surely_starts = bool(self.starts.constant)

    def translate(self) -> list[Item]:
        b, firsts = self._b, self._operands[: len(self._body.outputs)]
        if self.surely_starts is False:
            return list(firsts)
        states = [self._state(position, first) for position, first in enumerate(firsts)]
        expected = None if self._count is None or integers.from_data(self._count) else b.scope.guess(self._count)
        number = integers.new(b, integers.GUESS if expected is None else min(integers.GUESS, expected - 1))
        while True:
            turn = Turn(b, number)
            try:
                if (finals := self._attempt(turn, states, expected or tuning.USUAL_TURNS)) is not None:
                    return finals
            except Unsupported:
                turn.open_body.discard()
                raise
            turn.open_body.discard()

    def _number(self, position: int) -> int | None:
        item = self._operands[position]
        return int(item.constant) if isinstance(item, Value) and item.constant is not None and not item.rank else None

    def _counted(self) -> Dim | None:
        """How many turns there are, if the counters alone decide that."""
        counters = self._counters
        switches = [self._at_first[name][index] for name, index in counters.switches]
        on = all(isinstance(s, Value) and s.constant is not None and s.constant.all() for s in switches)
        if not counters.counted or not on:
            return None
        if any(isinstance(x := self._operands[at], Value) and x.rank for at in counters.steps):
            return None
        return maximum(reduce(minimum, map(self._turns_within, counters.limits)), 0)

    def _turns_within(self, limit: Limit) -> Dim:
        b, ends = self._b, []
        for name, index in (limit.low, limit.high):
            value = self._at_first[name][index]
            assert isinstance(value, Value)
            ends.append(end := integers.scalar(b, value))
            if value.dtype == INT64 and integers.from_data(end):  # Their difference must not overflow.
                b.scope.check(_UNLIMITED - 1 - end)
                b.scope.check(_UNLIMITED + end)
        turns = ceil_div(ends[1] - ends[0] + limit.inclusive, limit.step)
        return min(turns, _UNLIMITED) if isinstance(turns, int) else turns

    def _state(self, position: int, first: Item) -> State:
        if isinstance(first, TensorList):
            return ListState(self._b, first)
        if not isinstance(first, Value):
            raise Unsupported("the loop carries an optional value")
        if position in self._counters.steps and first.rank == 0:
            return Counter(self._b, first, self._counters.steps[position])
        dtype = from_tensorflow(nodes.output_types(self._body.outputs[position])[0])
        return TensorState(self._b, first, dtype if dtype in HALVES else None)

    def _attempt(self, turn: Turn, states: Sequence[State], expected: int) -> list[Item] | None:
        """The states after the loop, or None if an assumption about one did not hold."""
        b, open_body = self._b, turn.open_body
        with open_body:
            inputs = [open_body.parameter(INT64, []), open_body.parameter(BOOL, [])]
            integers.define(b, turn.number, inputs[0])
            currents = [state.enter(turn) for state in states]
            followings = results(self._body, self._run(self._body, [*currents, *self._fixed]))
            for state, following in zip(states, followings):
                state.leave(turn, following)
            goes_on = inputs[1]
            if self._count is None:
                goes_on = truth(results(self._condition, self._run(self._condition, [*followings, *self._fixed]))[0])
        held = [state.holds(turn) for state in states]  # All may weaken their assumptions at once.
        if all(held):
            held = [state.reads_hold(turn, self._count) for state in states if isinstance(state, ListState)]
        if not all(held):
            return None
        if self._count is None:
            turn.count = self._count_turns(turn, inputs[0])
        else:
            turn.count = self._count
        finals = [state.finish(turn) for state in states]
        most = self._check_ends(turn)
        if (ok := open_body.verdict()) is not None:
            b.guard(turn.carry(b.const(True, BOOL), open_body.parameter(BOOL, []), ok))
            goes_on = ok if self._count is not None else open_body.both(goes_on, ok)

        captures: dict[Value, Value] = {}
        firsts, parameters, updates, lasts = ([each[part] for each in turn.carried] for part in range(4))
        body = open_body.close([*inputs, *parameters], [goes_on, *updates, *turn.recorded], captures)
        body.turns = expected
        starts = self.starts if self._count is None else b.const(True, BOOL)
        turn.node.inputs = [b.const(most, INT64), starts, *firsts]
        turn.node.outputs = [*lasts, *turn.recorded.values()]
        attach(turn.node, {"body": body}, captures)
        return finals

    def _count_turns(self, turn: Turn, number: Value) -> Dim:
        b = self._b
        with turn.open_body:
            done = number + 1
        last = turn.carry(b.const(0, INT64), turn.open_body.parameter(INT64, []), done)
        return integers.define(b, integers.new(b, integers.GUESS + 1, int(bool(self.surely_starts))), last)

    def _check_ends(self, turn: Turn) -> Dim:
        """A check that is linear in the turn's number holds in all turns if it does in the first and the last.

        So such checks leave the body. Returns a limit on the turns, which stops the loop soon after one has failed.
        """
        b, most = self._b, _UNLIMITED if self._count is None else self._count
        checks = {size.label: (size, turn.line(size)) for size in turn.open_body.checks}.values()
        turn.open_body.checks[:] = [size for size, line in checks if line is None]
        lines = [line for _, line in checks if line is not None]
        if any(not integers.from_data(start) and step > 0 and start < 0 for start, step in lines):
            raise StartsEmpty("a size or an index in the body is out of its usual range in the first turns")
        ends = []
        for start, step in lines:
            end = start + step * (turn.count - 1) if step < 0 else start
            if self.surely_starts and not integers.from_data(end):
                if end < 0:
                    raise Unsupported("a size or an index in the body leaves its range in the last turns")
            elif not never_negative(end):
                ends.append(end)
                if step < 0 and (isinstance(start, int) or not isinstance(most, int) or self._count is None):
                    most = minimum(most, start // -step + 2)
        if ends:
            ok = b.const(np.array(ends, object), INT64) >= 0
            b.guard(ok if self.surely_starts else ok | ~self.starts)
        return most
