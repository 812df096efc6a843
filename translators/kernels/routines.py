"""Chooses how a sweep is vectorized, and takes its sizes out of it, so that like sweeps share one routine."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .. import tuning
from .functions import cost, depth
from .language import Access, Buffer, Pick, Size, Split, Sweep, Term

#: For each set of instructions. `portable` is SSE2 on x86-64 and NEON on Arm.
VECTOR_BYTES = {"avx512": 64, "avx2": 32, "portable": 16}
#: The rows of a product's tile, best first, for one and two vectors in each. Eight totals keep a processor busy.
_ROWS = {1: (8, 7, 6, 5), 2: (5, 4, 6)}
_LONG = _MANY_TURNS = 1024  # What a symbol, and a loop's number of turns, are taken to be.


class Tile(NamedTuple):
    """Each step along `axis` takes `length` points. If it is `ragged`, the last step overlaps the one before."""

    axis: int
    length: int
    ragged: bool = False
    may_not_fit: bool = False  # The axis can turn out shorter, and is then taken point by point.


class Routine(NamedTuple):
    """All that decides a function's machine code.

    In its `sweep`, a name such as `n3` stands for that argument. Buffers are numbered in the order of `types`, and the
    first arguments say which of the kernel's they are.
    """

    instructions: str
    optimized: bool  # If not, LLVM takes a third of the time, and the code about twice as long.
    sweep: Sweep
    types: tuple[str, ...]
    lanes: Tile  # Its points are the lanes of a vector.
    rows: Tile | None  # Its points are written out one after the other, to share their loads.


class Call(NamedTuple):
    routine: Routine
    arguments: list[Size]
    step: int  # Tasks start at multiples of it, and are no shorter.


def as_call(
    sweep: Sweep, buffers: Sequence[Buffer], factors: Mapping[str, int], instructions: str, repeated: bool
) -> Call:
    """`factors` holds, for each symbol, a number that divides it. The sweep is `repeated` if it is in a loop."""
    work = math.prod(size if isinstance(size, int) else math.inf for size in sweep.sizes) * (cost(sweep.terms) + 1)
    work *= _MANY_TURNS if repeated else 1
    lanes, rows = _tiles(sweep, factors, VECTOR_BYTES[instructions], work >= tuning.WIDENED_INSTRUCTIONS)
    used = list(dict.fromkeys(access.buffer for access in sweep.accesses))
    arguments: list[Size] = list(used)
    names: dict[tuple[object, Size], str] = {}

    def argument(size: Size, role: object) -> Size:
        """Equal sizes of one role, such as the strides of an axis, share a register."""
        if (role, size) not in names:
            names[role, size] = f"n{len(arguments)}"
            arguments.append(size)
        return names[role, size]

    def unless_plain(size: Size, role: object) -> Size:
        return size if size in (0, 1, -1) else argument(size, role)

    def general(access: Access) -> Access:
        return Access(
            used.index(access.buffer) if access.buffer >= 0 else -1,
            access.offset and argument(access.offset, "offset"),
            tuple([unless_plain(stride, axis) for axis, stride in enumerate(access.strides)]),
            tuple([Pick(p.term, argument(p.limit, "limit"), unless_plain(p.stride, "pick")) for p in access.picks]),
            tuple([shift and argument(shift, "shift") for shift in access.shifts]),
            access.task_stride and argument(access.task_stride, "task"),
        )

    lengths = {tile.axis: tile.length for tile in (lanes, rows) if tile}
    shared = Sweep(
        tuple(n if n == lengths.get(axis) else argument(n, ("size", axis)) for axis, n in enumerate(sweep.sizes)),
        tuple(Term(*t[:3], general(t.detail)) if t.op in ("load", "position") else t for t in sweep.terms),
        tuple(store._replace(access=general(store.access)) for store in sweep.stores),
        Split(sweep.split.axis),
    )
    optimized = repeated or work > tuning.UNOPTIMIZED_INSTRUCTIONS
    routine = Routine(instructions, optimized, shared, tuple(buffers[at].dtype for at in used), lanes, rows)
    return Call(routine, arguments, lengths.get(sweep.split.axis, 1))


def _tiles(sweep: Sweep, factors: Mapping[str, int], vector_bytes: int, hot: bool) -> tuple[Tile, Tile | None]:
    def tile(axis: int, most: int) -> Tile:
        size = sweep.sizes[axis]
        if isinstance(size, str):
            return Tile(axis, most, factors[size] % most != 0, factors[size] < most)
        return Tile(axis, min(most, size), size > most and size % most != 0)

    types = {term.dtype for term in sweep.terms}
    native = vector_bytes // (8 if "float64" in types and "float32" not in types else 4)
    last = len(sweep.sizes) - 1
    axis = min(range(last, max(last - 2, -1), -1), key=lambda axis: _cost_along(sweep, axis, native))
    if any(access.shifts for access in sweep.accesses):
        by_one = all(access.strides[last] == 1 for access in sweep.accesses if access.shifts and access.shifts[last])
        return tile(last, native if by_one else 1), None
    first = sweep.stores[0]
    kept = [at for at, stride in enumerate(first.access.strides) if stride != 0 and at != axis]
    if first.combine != "dot" or len(sweep.stores) > 1 or not kept:
        return tile(axis, _widened(sweep, axis, native, factors) if hot else native), None
    size, height = sweep.sizes[axis], sweep.sizes[kept[-1]]
    vectors = 2 if first.access.strides[axis] != 0 and isinstance(size, int) and size >= 2 * native else 1
    choices = [tile(kept[-1], count) for count in _ROWS[vectors]]
    if first.accumulates:  # A row must not be added twice.
        choices = [each for each in choices if not each.ragged] or [Tile(kept[-1], 1)]
    waste = (lambda each: -height % each.length) if isinstance(height, int) else (lambda each: each.ragged)
    return tile(axis, vectors * native), min(choices, key=waste)


def _widened(sweep: Sweep, axis: int, native: int, factors: Mapping[str, int]) -> int:
    """Where each instruction waits for the one before, several registers take them side by side."""
    size, longest, total = sweep.sizes[axis], depth(sweep.terms), cost(sweep.terms)
    fitting = (count for count, least, side_by_side in tuning.WIDER_VECTORS if least <= longest > total / side_by_side)
    lanes = native * next(fitting, 1)
    is_long = size >= 8 * lanes if isinstance(size, int) else len(sweep.sizes) == 1
    return lanes if is_long else max(math.gcd(lanes, size if isinstance(size, int) else factors[size]), native)


def _cost_along(sweep: Sweep, axis: int, most: int) -> float:
    """Roughly, the instructions for each point with vectors along this axis."""
    size = sweep.sizes[axis]
    size = size if isinstance(size, int) else _LONG
    lanes = min(size, most)
    each = cost(sweep.terms) + sum(2 * lanes for access in sweep.accesses if access.strides[axis] not in (0, 1, -1))
    total = each * math.ceil(size / lanes)
    for store in sweep.stores:
        if store.combine and store.access.strides[axis] == 0:  # Lanes are joined, at the end or else in each step.
            total += lanes * (math.ceil(size / lanes) if any(store.access.strides[axis:]) else 1)
    return total / size
