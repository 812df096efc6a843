"""Writes a routine as a function of LLVM.

The text is already vectorized, and each term stands in the outermost loop that it can, so LLVM need not optimize it.
A function takes the kernel's buffers, its own arguments, its part of the split axis and its task's number. It returns 1
if a pick is out of range, and else 0.
"""

import math
from collections.abc import Mapping

import numpy as np

from .assembly import Assembly, Register, constant, counting, number, stored_as, type_of
from .functions import in_instructions
from .language import Access, Size, Store
from .routines import Routine, Tile
from .terms import KINDS


def module(routines: Mapping[str, Routine]) -> str:
    declarations: dict[str, None] = {}
    functions = [_function(name, routine, Assembly(declarations)) for name, routine in routines.items()]
    return "\n".join([*functions, *declarations])


def identity(combine: str, dtype: str) -> float:
    """What a reduction starts from."""
    if combine not in ("max", "min"):
        return int(combine == "mul")
    kind = KINDS[dtype]
    limits = (-math.inf, math.inf) if kind == "f" else (0, 1) if kind == "b" else None
    return (limits or (np.iinfo(dtype).min, np.iinfo(dtype).max))[combine == "min"]


def _function(name: str, routine: Routine, code: Assembly) -> str:
    routine = routine._replace(sweep=in_instructions(routine.sweep))
    loops = _Loops(routine, code)
    if doubtful := [tile for tile in (routine.lanes, routine.rows) if tile and tile.may_not_fit]:
        fits = "true"
        for tile in doubtful:
            first, last = loops.bounds(tile.axis)
            long = code.line(f"icmp sge i64 {code.line(f'sub i64 {last}, {first}')}, {tile.length}")
            fits = code.line(f"and i1 {fits}, {long}")
        code.branch(fits, "fits", "short", "short")
        lanes, rows = (Tile(t.axis, 1) if t and t.may_not_fit else t for t in (routine.lanes, routine.rows))
        _Loops(routine._replace(lanes=lanes or routine.lanes, rows=rows), code).write()
        code.forget()
        code.start("fits")
    loops.write()
    head = f"define i32 @{name}(i8** %buffers, i64* %arguments, i64 %first, i64 %last, i64 %task) nounwind {{"
    return "\n".join([head, "entry:", *loops.reserved, *code.lines, "failed:", "ret i32 1", "}"])


class _Loops:
    """One loop for each axis. Level -1 is before them all, and level `k` is within the loop of axis `k`."""

    def __init__(self, routine: Routine, code: Assembly) -> None:
        self._code, self._sweep, self._types = code, routine.sweep, routine.types
        self._tiles = {tile.axis: tile for tile in (routine.lanes, routine.rows) if tile}
        self._lane_axis, self._lanes = routine.lanes[:2]
        self._row_axis, self._rows = (routine.rows or Tile(-1, 1))[:2]
        self.reserved: list[str] = []  # Room on the stack, which only the first block can take for free.
        self._axes: list[frozenset[int]] = []  # Those along which each term changes.
        for term in self._sweep.terms:
            own = self._axes_of(term.detail) if term.op in ("load", "position") else frozenset()
            self._axes.append(own.union(*(self._axes[index] for index in term.operands)))
        self._widened = {store.term for store in self._sweep.stores}.union(
            *(term.operands for term, axes in zip(self._sweep.terms, self._axes) if self._lane_axis in axes)
        )
        self._values: dict[tuple[int, int], Register] = {}  # By term and row.
        self._totals: dict[tuple[Store, int], Register] = {}  # By store and row.
        self._counters: dict[int, str] = {}
        self._repeated: str | None = None  # How many lanes the step before has covered already.
        self._seams: dict[Access, str] = {}

    def write(self) -> None:
        self._level(-1)
        self._code.lines.append("ret i32 0")

    def bounds(self, axis: int) -> tuple[str, str]:
        size = self._sweep.sizes[axis]
        return (
            ("%first", "%last") if axis == self._sweep.split.axis and isinstance(size, str) else ("0", self._size(size))
        )

    def _axes_of(self, access: Access) -> frozenset[int]:
        own = frozenset(axis for axis, stride in enumerate(access.strides) if stride != 0)
        return own.union(*(self._axes[pick.term] for pick in access.picks))

    def _level(self, level: int) -> None:
        sweep, rows = self._sweep, range(self._rows)
        for index, axes in enumerate(self._axes):
            for row in rows if max(axes, default=-1) == level else ():
                self._values[index, row] = self._term(index, row)
                if index in self._widened:
                    self._value(index, row, self._lanes)
        innermost = level == len(sweep.sizes) - 1
        for access in () if innermost else sweep.accesses:  # Their outer parts are then found again, not computed.
            for row in rows:
                self._pointer(access, row, level)
            if access.shifts and access.shifts[-1] and level == len(sweep.sizes) - 2 and self._lanes > 1:
                self._join_ends(access)
        reductions = [s for s in sweep.stores if s.combine and max(self._axes_of(s.access), default=-1) == level]
        for store in reductions:
            like = Register("", sweep.terms[store.term].dtype, self._lanes)
            self._totals |= {(store, row): number(identity(store.combine, like.dtype), like) for row in rows}
        if innermost:
            for store in sweep.stores:
                for row in rows:
                    self._visit(store, row)
        else:
            self._loop(level + 1)
        for store in reductions:
            for row in rows:
                self._finish(store, row)

    def _loop(self, axis: int) -> None:
        code, tile, (first, last) = self._code, self._tiles.get(axis, Tile(axis, 1)), self.bounds(axis)
        if self._sweep.sizes[axis] == tile.length:
            self._counters[axis] = "0"
            return self._level(axis)
        latest = code.line(f"sub i64 {last}, {tile.length}") if tile.ragged else ""
        before, top, counter, initial = code.block, code.fresh("loop"), code.fresh(), dict(self._totals)
        code.lines.append(f"br label %{top}")
        code.start(top)
        place = len(code.lines)
        self._totals = {key: total._replace(name=code.fresh()) for key, total in initial.items()}
        carried, self._counters[axis] = dict(self._totals), counter
        if tile.ragged:
            within = code.line(f"icmp slt i64 {counter}, {latest}")
            self._counters[axis] = code.line(f"select i1 {within}, i64 {counter}, i64 {latest}")
            if axis == self._lane_axis:
                self._repeated = code.line(f"sub i64 {counter}, {self._counters[axis]}")
        self._level(axis)
        following, after = code.line(f"add nsw i64 {counter}, {tile.length}"), code.fresh("after")
        phis = [(counter, "i64", first, following)]
        phis += [(x.name, x.type, initial[key].name, self._totals[key].name) for key, x in carried.items()]
        code.lines[place:place] = [f"{x} = phi {t} [{a}, %{before}], [{b}, %{code.block}]" for x, t, a, b in phis]
        code.branch(code.line(f"icmp slt i64 {following}, {last}"), top, after, after)

    def _size(self, size: Size) -> str:
        if not isinstance(size, str):
            return str(int(size))
        return self._code.load(self._code.advance("%arguments", "int64", size[1:]), "int64", 1).name

    def _times(self, counter: str, stride: Size) -> str:
        if stride == 0 or counter == "0":
            return "0"
        return counter if stride == 1 else self._code.line(f"mul i64 {counter}, {self._size(stride)}")

    def _value(self, index: int, row: int, lanes: int) -> Register:
        return self._code.spread(self._values[index, row], lanes)

    def _term(self, index: int, row: int) -> Register:
        code, term = self._code, self._sweep.terms[index]
        lanes = self._lanes if self._lane_axis in self._axes[index] else 1
        xs = [self._value(each, row, lanes) for each in term.operands]
        if term.op == "constant":
            return constant(term.detail, term.dtype)
        if term.op == "load":
            return self._load(term.detail, row, lanes)
        if term.op == "position":
            return self._position(term.detail, row, lanes)
        if term.op in ("cast", "bitcast"):
            return (code.cast if term.op == "cast" else code.bitcast)(xs[0], term.dtype)
        if term.op == "call":
            return code.call(term.detail, xs)
        return code.call_if(term.detail, *xs) if term.op == "call_if" else code.apply(term.op, *xs)

    def _counter(self, access: Access, axis: int, row: int) -> str:
        code, counter = self._code, self._counters[axis]
        if axis == self._row_axis and row:
            counter = code.line(f"add i64 {counter}, {row}")
        if access.shifts and access.shifts[axis]:
            size, ahead = self._size(self._sweep.sizes[axis]), self._size(access.shifts[axis])
            moved = code.line(f"add i64 {counter}, {ahead}")
            within, wrapped = code.line(f"icmp slt i64 {moved}, {size}"), code.line(f"sub i64 {moved}, {size}")
            return code.line(f"select i1 {within}, i64 {moved}, i64 {wrapped}")
        return counter

    def _position(self, access: Access, row: int, lanes: int) -> Register:
        code, total = self._code, Register(self._size(access.offset), "int64")
        for axis, stride in enumerate(access.strides):
            if stride != 0:
                total = code.apply(
                    "add", total, Register(self._times(self._counter(access, axis, row), stride), "int64")
                )
        if lanes == 1:
            return total
        apart = code.spread(Register(self._size(access.strides[self._lane_axis]), "int64"), lanes)
        steps = code.apply("mul", apart, apart._replace(name=counting(range(lanes), "int64")))
        return code.apply("add", code.spread(total, lanes), steps)

    def _pointer(self, access: Access, row: int, level: int) -> str:
        """To the first lane's element, as far as this level knows it. Picks that differ between lanes are left out."""
        code, dtype = self._code, self._types[access.buffer]
        slot = code.line(f"getelementptr i8*, i8** %buffers, i64 {self._size(f'n{access.buffer}')}")
        pointer = code.line(f"bitcast i8* {code.line(f'load i8*, i8** {slot}')} to {type_of(stored_as(dtype))}*")
        pointer = code.advance(pointer, dtype, self._size(access.offset))
        pointer = code.advance(pointer, dtype, self._times("%task", access.task_stride))
        for size in (*access.strides, *access.shifts) if level < 0 else ():
            self._size(size)
        for axis in range(-1, level + 1):
            if axis >= 0 and access.strides[axis] != 0:
                step = self._times(self._counter(access, axis, row), access.strides[axis])
                pointer = code.advance(pointer, dtype, step)
            for term, count, stride in access.picks:
                if max(self._axes[term], default=-1) == axis and self._values[term, row].lanes == 1:
                    pointer = code.advance(pointer, dtype, self._times(self._checked(term, row, count).name, stride))
        return pointer

    def _checked(self, term: int, row: int, count: Size) -> Register:
        code, x = self._code, self._values[term, row]
        if x.dtype != "int64":
            raise TypeError(f"a pick is {x.dtype}")
        written = len(code.lines)
        outside = code.line(f"icmp uge {x}, {code.spread(Register(self._size(count), 'int64'), x.lanes).name}")
        if len(code.lines) > written:
            within = code.fresh("within")
            code.branch(code.any(Register(outside, "bool", x.lanes)), "failed", within, within)
        return x

    def _pointers(self, access: Access, row: int, lanes: int) -> list[str]:
        """One for each lane, or only one if their elements lie in order."""
        code, dtype, stride = self._code, self._types[access.buffer], access.strides[self._lane_axis]
        start = self._pointer(access, row, max(self._axes_of(access), default=-1))
        picks = [(self._checked(t, row, n), step) for t, n, step in access.picks if self._values[t, row].lanes > 1]
        if lanes == 1 or (stride == 1 and not picks):
            return [start]
        pointers = [code.advance(start, dtype, self._times(str(lane), stride)) for lane in range(lanes)]
        for x, by in picks:
            pointers = [code.advance(p, dtype, self._times(code.lane(x, at).name, by)) for at, p in enumerate(pointers)]
        return pointers

    def _load(self, access: Access, row: int, lanes: int, changes: bool = False) -> Register:
        code, dtype = self._code, self._types[access.buffer]
        if lanes > 1 and access.strides[self._lane_axis] == -1 and not access.picks:
            last = code.advance(self._pointers(access, row, 1)[0], dtype, str(1 - lanes))
            return code.shuffle(code.load(last, dtype, lanes, changes), range(lanes - 1, -1, -1))
        pointers = self._pointers(access, row, lanes)
        if not row and self._rows > 1 and access.strides[self._row_axis] == 1 and access.strides[-1] not in (0, 1):
            code.prefetch(pointers[0], dtype)  # A tile reads down a column, and a later one will want the next lines.
        if len(pointers) > 1:
            return code.vector([code.load(each, dtype, 1, changes) for each in pointers])
        if access in self._seams:
            past = code.line(f"sub i64 {self._counter(access, self._lane_axis, row)}, {self._last_vector()}")
            crosses, kind = code.line(f"icmp sgt i64 {past}, 0"), type_of(stored_as(dtype))
            seam = code.advance(self._seams[access], dtype, past)
            pointers = [code.line(f"select i1 {crosses}, {kind}* {seam}, {kind}* {pointers[0]}")]
        return code.load(pointers[0], dtype, lanes, changes)

    def _last_vector(self) -> str:
        return self._code.line(f"sub i64 {self._size(self._sweep.sizes[-1])}, {self._lanes}")

    def _join_ends(self, access: Access) -> None:
        """Lay a shifted row's last vector and its first side by side, for the one load that wraps round."""
        code, dtype, lanes = self._code, stored_as(self._types[access.buffer]), self._lanes
        start = self._pointer(access, 0, len(access.strides) - 2)
        self._seams[access] = seam = code.fresh()
        self.reserved.append(f"{seam} = alloca {type_of(dtype)}, i32 {2 * lanes}, align 16")
        code.store(seam, code.load(code.advance(start, dtype, self._last_vector()), dtype, lanes))
        code.store(code.advance(seam, dtype, str(lanes)), code.load(start, dtype, lanes))

    def _store(self, access: Access, row: int, x: Register) -> None:
        code = self._code
        x, pointers = code.cast(x, self._types[access.buffer]), self._pointers(access, row, x.lanes)
        for at, pointer in enumerate(pointers):
            code.store(pointer, code.lane(x, at) if len(pointers) > 1 else x)

    def _visit(self, store: Store, row: int) -> None:
        code, x = self._code, self._value(store.term, row, self._lanes)
        if not store.combine:
            return self._store(store.access, row, x)
        total, term = self._totals[store, row], self._sweep.terms[store.term]
        if store.combine == "dot":
            joined = code.apply("muladd", *(self._value(each, row, self._lanes) for each in term.operands), total)
        else:
            joined = self._join(store.combine, total, x)
        counts_twice = store.accumulates or store.access.strides[self._lane_axis] == 0
        if self._repeated and counts_twice and store.combine not in ("max", "min"):
            repeated = code.spread(code.cast(Register(self._repeated, "int64"), "int32"), x.lanes)
            new = code.apply("less_equal", repeated, repeated._replace(name=counting(range(x.lanes))))
            if store.combine == "dot":
                joined = code.apply("where", new, joined, total)
            else:  # This keeps the choice off the path from one step's total to the next one's.
                neutral = number(identity(store.combine, x.dtype), x)
                joined = self._join(store.combine, total, code.apply("where", new, x, neutral))
        self._totals[store, row] = joined

    def _finish(self, store: Store, row: int) -> None:
        code, total = self._code, self._totals.pop((store, row))
        while total.lanes > 1 and store.access.strides[self._lane_axis] == 0:
            half, odd = divmod(total.lanes, 2)
            parts = [[at] for at in range(total.lanes)] if odd else [list(range(half)), list(range(half, 2 * half))]
            total, *others = (code.shuffle(total, part) for part in parts)
            for other in others:
                total = self._join(store.combine, total, other)
        if store.accumulates:
            earlier = self._load(store.access, row, total.lanes, changes=True)
            total = self._join(store.combine, earlier, code.cast(total, earlier.dtype))
        self._store(store.access, row, total)

    def _join(self, combine: str, total: Register, x: Register) -> Register:
        code = self._code
        if combine not in ("max", "min"):
            return code.apply("mul" if combine == "mul" else "add", total, x)
        found = code.apply("where", code.apply("less", *((total, x) if combine == "max" else (x, total))), x, total)
        return code.apply("where", code.apply("equal", x, x), found, x) if KINDS[x.dtype] == "f" else found
