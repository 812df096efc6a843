"""Follows small integers, such as shapes, bounds and counts, that are known only when the model runs.

A translator reads some operands at compile time. In a loop's body they may change from turn to turn, and in an exported
file from call to call. So they are handed over as symbols, and what it asks about them is checked later.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

import tensorflow as tf

from ..basics.dtypes import INT32, INT64
from ..basics.errors import Unsupported
from ..graphdef import nodes
from ..graphdef.nodes import NodeDef
from ..graphdef.subgraph import static_positions
from ..ir.builder import Builder
from ..ir.values import Value
from ..lookup.dispatch import translate_node
from ..sizes.symbolic import Dim, Symbolic, never_negative
from ..tuning import LARGEST_SIZE_FACTOR, MOST_FOLLOWED_INTEGERS
from . import integers

#: On integers, these ops can as a rule be computed symbolically without a question about any of them.
_EXACT = frozenset(
    """Add AddV2 BroadcastGradientArgs Cast ConcatOffset ConcatV2 ExpandDims GatherV2 Identity Mul Neg Pack Prod Reshape
    Slice Squeeze StridedSlice Sub Unpack""".split()  # noqa: SIM905
)
ON_SIZES = _EXACT | {"FloorDiv", "FloorMod", "Maximum", "Minimum"}

#: These take an empty tensor, or a symbolic index, as it is.
_TAKE_EMPTY = frozenset(["Identity", "IdentityN", "Rank", "Shape", "ShapeN", "Size", "StopGradient"])
_TAKE_SYMBOLS = _TAKE_EMPTY | {"Gather", "GatherV2"}


class Unknowns(Protocol):
    """What stands for the integers that are not known: `Guesses` in a cluster, and size variables in an export."""

    def read(self, node: NodeDef, position: int, x: Value) -> Value:
        """The node's operand `x`, with a symbol for each element."""

    def is_open(self, symbol: Symbolic) -> bool:
        """Whether the translation should not be tied to its value."""

    def translate(self, node: NodeDef, operands: list[Value]) -> list[Value]:
        """The outputs of a node that cannot be worked out at compile time."""


def follow(b: Builder, unknowns: Unknowns, node: NodeDef, given: Sequence[Value], needed: bool) -> list[Value]:
    """Translate a node on tensors. `needed` says that another node reads the result at compile time."""
    static = static_positions(node)

    def read(positions: Sequence[int]) -> list[Value]:
        wanted = [at in positions and x.known is None and holds_sizes(x) for at, x in enumerate(given)]
        return [unknowns.read(node, at, x) if wanted[at] else x for at, x in enumerate(given)]

    def is_open(x: Value) -> bool:
        return any(map(unknowns.is_open, integers.symbols(x)))

    on_sizes = node.op in ON_SIZES and all(map(holds_sizes, given)) and _gives_integers(node)
    operands = read(range(len(given)) if needed and on_sizes else static)
    if (needed or on_sizes) and all(x.known is not None for x in operands):
        opened = list(map(is_open, operands))
        if not any(opened):
            return _folded(b, node, operands)
        may_wrap = node.op == "Mul" and on_sizes and (any(map(_is_large, operands)) or (all(opened) and not needed))
        if (needed or node.op in _EXACT) and not may_wrap and (outputs := _folded_freely(b, unknowns, node, operands)):
            return outputs
    operands = read(static)
    for at, x in enumerate(operands):
        # A translator trusts what it knows, and would for example not protect a division from a 0.
        if at not in static and node.op not in _TAKE_SYMBOLS and is_open(x):
            operands[at] = b.op("Identity", x, shape=x.shape)
    return unknowns.translate(node, operands)


def holds_sizes(x: Value) -> bool:
    return x.dtype in (INT32, INT64) and isinstance(x.size, int) and x.size <= MOST_FOLLOWED_INTEGERS


def only_bounds_int32(size: Symbolic) -> bool:
    """Whether `size >= 0` says no more than that some integer does not overflow."""
    return size.terms.get((), 0) >= 1 << 30


def sliced_axes(node: NodeDef, entries: int, rank: int) -> Iterator[tuple[int, int, bool]]:
    """For each entry of a strided slice that takes from an axis: its position, the axis, and if it is one index."""
    ellipsis, new, single = (nodes.attribute(node, f"{k}_mask").i for k in ("ellipsis", "new_axis", "shrink_axis"))
    taking = [entry for entry in range(entries) if not (ellipsis | new) >> entry & 1]
    for order, entry in enumerate(taking if len(taking) <= rank else ()):
        yield entry, order - len(taking) + rank if ellipsis & ((1 << entry) - 1) else order, bool(single >> entry & 1)


def _gives_integers(node: NodeDef) -> bool:
    return all(tf.as_dtype(dtype) in (tf.int32, tf.int64) for dtype in nodes.output_types(node))


def _is_large(x: Value) -> bool:
    return x.constant is not None and abs(x.constant.astype(float)).max(initial=0) > LARGEST_SIZE_FACTOR


def _folded(b: Builder, node: NodeDef, operands: Sequence[Value]) -> list[Value]:
    b.folding = True
    try:
        with integers.guessing(b):
            return translate_node(b, node, operands)
    finally:
        b.folding = False


def _folded_freely(b: Builder, unknowns: Unknowns, node: NodeDef, operands: Sequence[Value]) -> list[Value] | None:
    """The node's outputs as symbols, if that takes no more for granted than that nothing overflows.

    The model can compare and round by itself, where an assumption would hold for only one outcome.
    """
    scope = b.scope
    conditions, checks, guards = dict(scope.conditions), len(scope.checks), len(b.guards)
    with suppress(Unsupported):
        outputs = _folded(b, node, operands)
        asked = [each for each in scope.conditions if each not in conditions and unknowns.is_open(each[1])]
        asked += [(">=", size) for size in scope.checks[checks:]]
        guessed_floats = any(x.dtype.kind != "i" and any(map(integers.from_data, integers.symbols(x))) for x in outputs)
        is_free = all(relation == ">=" and only_bounds_int32(size) for relation, size in asked)
        if is_free and not guessed_floats and all(x.known is not None for x in outputs):
            return outputs
    scope.conditions = conditions
    del scope.checks[checks:], b.guards[guards:]
    return None


class Guesses:
    """Each unknown integer has a guessed value. The model checks the answers that it gave, and falls back."""

    def __init__(self, b: Builder) -> None:
        self._b = b

    def read(self, node: NodeDef, position: int, x: Value) -> Value:
        return self._b.const(integers.elements(self._b, x), x.dtype)

    def is_open(self, symbol: Symbolic) -> bool:
        return integers.from_data(symbol)

    def translate(self, node: NodeDef, operands: list[Value]) -> list[Value]:
        b = self._b
        if node.op not in _TAKE_EMPTY:
            for size in filter(integers.from_data, (size for operand in operands for size in operand.shape)):
                for number in integers.data_atoms([size]):
                    b.scope.guesses.setdefault(number, integers.GUESS)
                b.scope.check(size - 1)  # Translators take it that a symbolic size is not 0.
        if "shrink_axis_mask" in node.attr and any(map(integers.from_data, integers.symbols(operands[1]))):
            self._count_from_front(node, operands)
        with integers.guessing(b):
            return translate_node(b, node, operands)

    def _count_from_front(self, node: NodeDef, operands: list[Value]) -> None:
        """`x[i]` may count from the end in one turn and from the front in the next, so no guess would hold."""
        b, (x, begin) = self._b, operands[:2]
        if begin.known is None or begin.rank != 1 or (node.op == "StridedSliceGrad" and x.known is None):
            return
        shape: list[Any] = list(x.known.flat if node.op == "StridedSliceGrad" and x.known is not None else x.shape)
        starts: list[Dim] = begin.known.tolist()
        for entry, axis, is_index in sliced_axes(node, len(starts), len(shape)):
            index, size, gathers = starts[entry], shape[axis], node.op == "StridedSlice" and not x.empty
            if not is_index or not integers.from_data(index) or not b.scope.guess(size):
                continue
            if gathers or not never_negative(index):
                b.scope.check(index + size)
                b.scope.check(size - index - 1)
            if gathers:
                operands[0], starts[entry] = b.gather(operands[0], b.dims([index]), axis), 0
            elif not never_negative(index):
                wrapped = b.Mod(b.op("Identity", b.const(index, INT64), shape=[]), b.Max(b.const(size, INT64), 1))
                starts[entry] = integers.define(b, integers.new(b, 0), wrapped)
        operands[1] = b.const(starts, begin.dtype)
