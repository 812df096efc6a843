"""What a loop carries from turn to turn: counters, tensors and lists.

Each state starts from the cheapest assumption, such as a shape that never changes. The body is translated under all
the assumptions, and each state then sees whether its own still holds for the next turn. One that does not falls back
to a weaker one, and the body is translated again. So the translation that is kept proves them all by induction.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from .. import tuning
from ..basics.dtypes import INT64, PARTS
from ..basics.errors import Unsupported
from ..ir.builder import Builder
from ..ir.values import Node, Value
from ..lookup.dispatch import widen
from ..sizes.symbolic import Dim, Shape, Symbolic, hint, product, same
from . import integers, lists
from .lists import Earlier, Item, Put, Rows, Scatter, Span, TensorList, Write
from .open_bodies import OpenBody


class Turn:
    """One translation of a loop's body, and the `Loop` node that it may become."""

    def __init__(self, b: Builder, number: Symbolic) -> None:
        self.b, self.number, self.open_body = b, number, OpenBody(b, hoists=True)
        self.node = Node("Loop", [], {}, origin=b.scope.node)
        self.count: Dim = 0  # How many turns there are, once all assumptions hold.
        self.carried: list[tuple[Value, Value, Value, Value]] = []  # First, current, next and last values.
        self.recorded: dict[Value, Value] = {}

    def carry(self, first: Value, current: Value, following: Value, shape: Sequence[Dim] | None = None) -> Value:
        """The value after the last turn."""
        if first.dtype in PARTS:
            first, current, following = map(self.b.as_pairs, (first, current, following))
            return self.b.as_complex(self.carry(first, current, following, None if shape is None else [*shape, 2]))
        last = self.b.value(first.dtype, first.shape if shape is None else shape, producer=self.node)
        self.carried.append((first, current, following, last))
        return last

    def record(self, value: Value) -> Value:
        """The stack of a value over all turns."""
        b, shape = self.b, [self.count, *value.shape]
        if value.dtype in PARTS:
            return b.as_complex(self.record(b.as_pairs(value)))
        if self.open_body.computes(value.shape):
            raise Unsupported("a list's elements change their shape from turn to turn")
        if value not in self.recorded:
            self.recorded[value] = b.value(value.dtype, shape, producer=self.node)
        # After no turn at all, ORT does not know the sizes that are symbolic.
        unsure = integers.from_data(self.count) and not all(isinstance(size, int) for size in value.shape)
        return integers.reshape(b, self.recorded[value], shape) if unsure else self.recorded[value]

    def line(self, size: Dim) -> tuple[Dim, int] | None:
        """The first value and the step, if a size changes by the same amount in each turn."""
        line = integers.as_line(size, self.number)
        return None if line is None or self.open_body.computes(line[:1]) else line


class State(Protocol):
    def enter(self, turn: Turn) -> Item:
        """The state as the body sees it."""

    def leave(self, turn: Turn, following: Item) -> None:
        """Take what the body made of it."""

    def holds(self, turn: Turn) -> bool:
        """Whether the assumption holds. If not, a weaker one has taken its place."""

    def finish(self, turn: Turn) -> Item:
        """The state after the loop."""


class StartsEmpty(Unsupported):
    """The first turn needs a translation of its own, since a size is 0 in it."""


class Size:
    """A size that stays as it is, or else changes by a fixed step, or else is measured in each turn."""

    def __init__(self, first: Dim) -> None:
        self.first, self.current = first, first
        self.step: Dim | None = 0

    @property
    def fixed(self) -> bool:
        return self.step is not None and same(self.step, 0)

    def enter(self, turn: Turn) -> Dim:
        if self.step is None:
            self.current = self._atom(turn.b)
        else:
            self.current = self.first + self.step * turn.number
        return self.current

    def holds(self, turn: Turn, following: Dim) -> bool:
        if self.step is None:
            return True
        change = following - self.current
        if not integers.from_data(change - self.step) and change == self.step:
            return True
        step = integers.substituted(change, turn.number, 0)
        self.step = step if self.fixed and not integers.from_data(step) and not same(step, 0) else None
        return False

    def last(self, turn: Turn) -> Dim:
        return self._atom(turn.b) if self.step is None else self.first + self.step * turn.count

    def _atom(self, b: Builder) -> Symbolic:
        return integers.new(b, max(b.scope.guess(self.first) or 0, integers.GUESS))

    def define(self, b: Builder, size: Dim, scalar: Callable[[], Value]) -> None:
        if self.step is None:
            assert isinstance(size, Symbolic)
            integers.define(b, size, scalar())


class Counter:
    """An integer that the body only adds a constant to. It is not carried, but computed from the turn's number."""

    def __init__(self, b: Builder, first: Value, step: int) -> None:
        self._first, self._dtype, self._step = integers.scalar(b, first), first.dtype, step

    def enter(self, turn: Turn) -> Item:
        return turn.b.const(self._first + self._step * turn.number, self._dtype)

    def leave(self, turn: Turn, following: Item) -> None:
        """The body's addition has checked that it does not overflow."""

    def holds(self, turn: Turn) -> bool:
        return True

    def finish(self, turn: Turn) -> Item:
        return turn.b.const(self._first + self._step * turn.count, self._dtype)


class TensorState:
    """`rounded_to` is the half-precision type that a widened state has in TensorFlow."""

    def __init__(self, b: Builder, first: Value, rounded_to: np.dtype | None = None) -> None:
        self._complex, self._rounded_to = first.dtype in PARTS, rounded_to
        self._first = self._current = self._following = b.as_pairs(first) if self._complex else first
        self._sizes = [Size(size) for size in self._first.shape]

    def enter(self, turn: Turn) -> Item:
        b = turn.b
        self._current = turn.open_body.parameter(self._first.dtype, [size.enter(turn) for size in self._sizes])
        return self._measured(b, self._current)

    def leave(self, turn: Turn, following: Item) -> None:
        assert isinstance(following, Value)
        b = turn.b
        self._following = b.as_pairs(following) if self._complex else following
        if self._rounded_to is not None:  # Or a sum would run away from TensorFlow's, turn by turn.
            self._following = widen(b, b.cast(self._following, self._rounded_to))

    def holds(self, turn: Turn) -> bool:
        if self._following.rank != self._first.rank:
            raise Unsupported(f"a state changes its rank, from shape {list(self._first.shape)}")
        held = [size.holds(turn, following) for size, following in zip(self._sizes, self._following.shape)]
        if any(same(size.first, 0) and not size.fixed for size in self._sizes):
            raise StartsEmpty("a state that grows is empty at first")
        return all(held)

    def finish(self, turn: Turn) -> Item:
        shape = [size.last(turn) for size in self._sizes]
        return self._measured(turn.b, turn.carry(self._first, self._current, self._following, shape))

    def _measured(self, b: Builder, x: Value) -> Value:
        for axis, size in enumerate(self._sizes):
            size.define(b, x.shape[axis], lambda axis=axis: integers.size_along(b, x, axis))  # type: ignore[misc]
        return b.as_complex(x) if self._complex else x


class ListState:
    """A list stays outside the loop: turns read from it as it was, and their writes are applied afterwards.

    That is right unless a turn reads what an earlier one wrote. If it reads only a fixed few turns back, those
    elements are carried. Otherwise the whole list is.
    """

    def __init__(self, b: Builder, first: TensorList) -> None:
        self._first = self._following = first
        self._readable = first if isinstance(first.stored, Earlier) else lists.flushed(b, first)
        self._earlier = Earlier(self._readable)
        self._length, self._length_now = Size(first.length), b.const(0, INT64)
        self._shape: Shape | None = lists.element_shape(first)
        self._written: tuple[Dim, int] | None = None  # Where each turn writes, if later turns read it.
        self._lag = 0
        self._whole: TensorState | None = None

    def enter(self, turn: Turn) -> Item:
        b = turn.b
        if self._whole is not None:
            whole = self._whole.enter(turn)
            assert isinstance(whole, Value)
            return replace(self._first, stored=lists.stacked(whole), writes=(), popped=False)
        length = self._length.enter(turn)
        self._length_now = turn.open_body.parameter(INT64, [])
        self._length.define(b, length, lambda: self._length_now)
        self._earlier = Earlier(self._readable)
        if self._written is not None and self._shape is not None and self._first.dtype is not None:
            start, step = self._written
            positions = [start + step * (turn.number - back) for back in range(1, self._lag + 1)]
            self._earlier.recent = [(at, turn.open_body.parameter(self._first.dtype, self._shape)) for at in positions]
        return replace(self._first, stored=self._earlier, writes=(), length=length)

    def leave(self, turn: Turn, following: Item) -> None:
        if not isinstance(following, TensorList) or following.dtype is not self._first.dtype:
            raise Unsupported("a list turns into something else")
        self._following = following
        if self._whole is not None:
            self._whole.leave(turn, lists.as_tensor(turn.b, following, self._shape))

    def holds(self, turn: Turn) -> bool:
        following = self._following
        if self._whole is not None:
            with turn.open_body:
                if not integers.agree(turn.b, [following.length], [self._first.length]):
                    raise Unsupported("a list that is read anywhere also changes its length")
            return self._whole.holds(turn)
        shape = lists.element_shape(following)
        self._shape = self._shape if shape is None or self._is_new(turn, shape) else shape
        if following.stored is not self._earlier:
            return self._carry_whole(turn.b, "is replaced in each turn")
        return self._length.holds(turn, following.length)

    def reads_hold(self, turn: Turn, turns: Dim | None) -> bool:
        """Whether no turn reads an earlier one's write unawares. Ask once all states hold, as positions may move."""
        writes = self._following.writes
        if self._whole is not None:
            return True
        if len({write.adds for write in writes}) > 1:
            return self._carry_whole(turn.b, "is both set and added to")
        if writes and self._length.fixed and same(self._first.length, 1) and self._first.dtype is not None:
            return self._carry_whole(turn.b, "has one element")
        lags = [_lag(turn, read, write) for read in self._earlier.reads for write in writes]
        line = turn.line(writes[0].position) if len(writes) == 1 and isinstance(writes[0], Put) else None
        if writes and not (line and line[1]) and self._overwrites_often(turns):
            return self._carry_whole(turn.b, "is overwritten in many turns")
        if self._written is not None:
            if not any(lags) and line is not None and all(map(same, line, self._written)) and not writes[0].adds:
                return True
        elif not any(lags):
            return True
        elif (
            max(lags) <= tuning.LONGEST_LAG
            and line is not None
            and not self._is_new(turn, line)
            and self._shape is not None
        ):
            self._written, self._lag = line, max(lags)
            return False
        return self._carry_whole(turn.b, "is read at positions that earlier turns may have written")

    def finish(self, turn: Turn) -> Item:
        b, first = turn.b, self._first
        if self._whole is not None:
            whole = self._whole.finish(turn)
            assert isinstance(whole, Value)
            return replace(first, stored=lists.stacked(whole), writes=(), popped=False)
        length = self._length.last(turn)
        ends = b.const(first.length, INT64), self._length_now, b.const(self._following.length, INT64)
        self._length.define(b, length, lambda: turn.carry(*ends))
        self._carry_recent(turn)
        if not self._following.writes:
            return replace(self._readable, length=length, popped=self._following.popped)
        writes = (*first.writes, self._all_writes(turn))
        return replace(first, writes=writes, length=length, popped=self._following.popped)

    @staticmethod
    def _is_new(turn: Turn, sizes: Sequence[Dim]) -> bool:
        """Whether these sizes belong to this translation of the body, and so mean nothing in the next."""
        return any(number >= integers.number_of(turn.number) for number in integers.data_atoms(sizes))

    def _is_small(self) -> bool:
        length = self._first.length
        return hint(length) <= tuning.SHORT_LIST or hint(length * product(self._shape or ())) <= tuning.SMALL_LIST

    def _overwrites_often(self, turns: Dim | None) -> bool:
        """Whether to record all the writes, as those to a ring buffer, may take far more memory than the list."""
        length = self._first.length
        if self._shape is None or self._first.dtype is None or not self._length.fixed or integers.from_data(length):
            return False
        if turns is None or integers.from_data(turns):
            return self._is_small()
        return hint(turns) > tuning.MOST_OVERWRITES * hint(length)

    def _carry_whole(self, b: Builder, cause: str) -> bool:
        shape = self._shape
        if shape is None or self._first.dtype is None or not self._length.fixed:
            raise Unsupported(f"a list that {cause} needs a fixed length and shape")
        if not self._is_small():
            raise Unsupported(f"a list {cause}, and is too long to copy in each turn")
        self._whole = TensorState(b, lists.as_tensor(b, self._first, shape))
        return False

    def _carry_recent(self, turn: Turn) -> None:
        if not self._earlier.recent:
            return
        b, (write,) = turn.b, self._following.writes
        assert isinstance(write, Put)
        newer = write.item
        for position, current in self._earlier.recent:
            first = lists.read(b, self._readable, integers.substituted(position, turn.number, 0), self._shape)
            assert isinstance(first, Value) and isinstance(newer, Value)
            with turn.open_body:
                if not all(integers.agree(b, x.shape, current.shape) for x in (first, newer)):
                    raise Unsupported("the elements of a list differ in shape")
            turn.carry(first, current, newer)
            newer = current

    def _all_writes(self, turn: Turn) -> Write:
        b, writes = turn.b, self._following.writes
        if len(writes) == 1 and isinstance(put := writes[0], Put) and (line := turn.line(put.position)) and line[1]:
            with turn.open_body:
                item = lists.settled(b, put.item)
            return Span(*line, _rows(turn, item), put.adds)
        with turn.open_body:
            scatters = [lists.as_scatter(b, write) for write in writes]
            positions = b.concat([scatter.positions for scatter in scatters], 0)
            items = lists.joined(b, [scatter.items for scatter in scatters])
        total = turn.count * positions.size
        return Scatter(
            integers.reshape(b, turn.record(positions), [total]),
            integers.reshape(b, turn.record(items), [total, *items.shape[1:]]),
            writes[0].adds,
        )


def _lag(turn: Turn, read: Dim | None, write: Write) -> int:
    """How many turns ago the write was to the position read: 0 if never, and more than the longest if unknown."""
    if read is not None and isinstance(write, Put) and (line := turn.line(write.position)):
        distance, step = write.position - read, line[1]
        if isinstance(distance, int) and (step or distance):
            return max(distance // step, 0) if step and distance % step == 0 else 0
    return tuning.LONGEST_LAG + 1


def _rows(turn: Turn, item: Item) -> Rows:
    """An item of every turn. Nothing is recorded for a tensor that follows from the turn's number."""
    if turn.open_body.computes(lists.sizes_of(item)):
        raise Unsupported("a list's elements change their shape or length from turn to turn")
    tensors, steps = [], []
    for tensor in lists.tensors_of(item):
        step: np.ndarray | None = np.zeros((), np.int64)
        if turn.open_body.holds(tensor):
            lines = [turn.line(size) for size in tensor.known.ravel().tolist()] if tensor.known is not None else [None]
            if tensor.known is not None and None not in lines:
                starts, slopes = (np.array(part, object).reshape(tensor.known.shape) for part in zip(*lines))
                tensor, step = turn.b.const(starts, tensor.dtype), slopes.astype(np.int64)
            else:
                tensor, step = turn.record(tensor), None
        tensors.append(tensor)
        steps.append(step)
    return Rows(lists.with_tensors(item, iter(tensors)), tuple(steps), turn.count)
