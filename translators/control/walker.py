"""Translates the nodes of a graph that has loops or branches, at any depth.

An ordinary translator reads some operands at compile time. In a body those may change from turn to turn, so they are
handed over as symbolic integers, and whatever the translator then asks about them becomes a check in the model.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import tensorflow as tf

from ..basics.dtypes import INT32, INT64
from ..basics.errors import Unsupported
from ..graphdef import composite, nodes
from ..graphdef.nodes import NodeDef
from ..graphdef.subgraph import Subgraph, output_name, static_positions
from ..ir.builder import Builder
from ..ir.values import Value
from ..lookup.dispatch import translate_node, widen
from ..sizes.symbolic import Dim, never_negative
from . import branches, integers, loops
from .list_ops import LIST_OPS, is_list_op
from .lists import Item

#: On integers, these ops can be computed symbolically without a question about any of them.
_LINEAR = frozenset(
    "Add AddV2 Cast ConcatV2 ExpandDims Identity Neg Pack Reshape Slice Squeeze StridedSlice Sub Unpack".split()  # noqa: SIM905
)
_PRODUCTS = frozenset(["BroadcastGradientArgs", "ConcatOffset", "GatherV2", "Mul", "Prod"])
_ON_SIZES = _LINEAR | _PRODUCTS | {"FloorDiv", "FloorMod", "Maximum", "Minimum"}

#: These take an empty tensor, or a symbolic index, as it is.
_TAKE_EMPTY = frozenset(["Identity", "IdentityN", "Rank", "Shape", "ShapeN", "Size", "StopGradient"])
_TAKE_SYMBOLS = _TAKE_EMPTY | {"Gather", "GatherV2"}

_MOST_ELEMENTS = 32
_LARGEST_FACTOR = 1 << 16  # A product with a larger one is likely to be a hash, which means to overflow.


def has_control_flow(subgraph: Subgraph) -> bool:
    return any(composite.kind_of(node) or is_list_op(node) for node in subgraph.graph.node)


def is_ordinary(node: NodeDef, operands: Sequence[Item]) -> bool:
    """Whether a node outside all loops and branches can be translated with no knowledge of them."""
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    if composite.kind_of(node) or is_list_op(node) or len(tensors) < len(operands):
        return False
    if node.name.startswith(output_name(0)[:-1]):
        return True
    if node.op in _ON_SIZES and all(_holds_sizes(x) and x.known is not None for x in tensors):
        return False  # It may be a loop's limit.
    return not any(integers.from_data(size) for x in tensors for size in (*x.shape, *integers.symbols(x)))


class Walker:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._parts: dict[bytes, Subgraph] = {}

    def run(self, subgraph: Subgraph, inputs: Sequence[Item]) -> dict[str, list[Item]]:
        """The outputs of each node."""
        b, origin = self._b, self._b.scope.node
        values = {node.name: [item] for node, item in zip(subgraph.inputs, inputs)}
        for node in subgraph.graph.node[len(inputs) :]:
            operands = [values[name][index] for name, index in nodes.data_inputs(node)]
            try:
                values[node.name] = self.translate(node, operands, node.name in subgraph.needed_at_compile_time)
            except Unsupported as error:
                raise type(error)(f"{node.name} ({node.op}): {error}") from error
            finally:
                b.scope.node = origin
        return values

    def translate(self, node: NodeDef, operands: Sequence[Any], needed: bool) -> list[Any]:
        """`needed` says that another node reads the result at compile time."""
        b = self._b
        b.scope.node, b.folding = node.name, False
        if node.op == "Const":
            return [widen(b, b.const(nodes.constant_value(node)))]
        if (kind := composite.kind_of(node)) is not None:
            if not b.target.runs_bodies:
                raise Unsupported(f"backend {b.target.name} is given no loops or branches")
            parts = [self._part(content) for content in node.attr["parts"].list.s]
            operands = operands[: len(node.attr["Tin"].list.type)]
            if kind == composite.WHILE:
                return loops.while_loop(b, self.run, parts[0], parts[1], operands)
            return branches.case(b, self.run, parts, operands)
        if is_list_op(node):
            result = LIST_OPS[node.op](b, node, *operands)
            return result if isinstance(result, list) else [result]
        if not all(isinstance(operand, Value) for operand in operands):
            raise Unsupported("no translator for this op on lists")
        try:
            return self._on_tensors(node, list(operands), needed)
        finally:
            b.folding = False

    def _part(self, content: bytes) -> Subgraph:
        if content not in self._parts:
            self._parts[content] = Subgraph(nodes.GraphDef.FromString(content))
        return self._parts[content]

    def _on_tensors(self, node: NodeDef, operands: list[Value], needed: bool) -> list[Value]:
        b, static = self._b, static_positions(node)
        on_sizes = node.op in _ON_SIZES and all(map(_holds_sizes, operands)) and _gives_integers(node)
        for position, operand in enumerate(operands):
            if _holds_sizes(operand) and (position in static or (needed and on_sizes and node.op in _LINEAR)):
                operands[position] = operand if operand.known is not None else self._symbolic(operand)
        running = [any(map(integers.from_data, integers.symbols(operand))) for operand in operands]
        folds = (needed or on_sizes) and all(operand.known is not None for operand in operands)
        if folds and any(running):
            if needed and node.op not in _LINEAR | _PRODUCTS and (known := self._without_guess(node, operands)):
                return known
            folds = on_sizes and _folds_symbolically(node, operands, [running[at] for at in static], running)
        if node.op not in _TAKE_EMPTY:
            for size in filter(integers.from_data, (size for operand in operands for size in operand.shape)):
                for number in integers.data_atoms([size]):
                    b.scope.guesses.setdefault(number, integers.GUESS)
                b.scope.check(size - 1)  # Translators take it that a symbolic size is not 0.
        if not folds and node.op not in _TAKE_SYMBOLS:
            # A translator trusts what it knows, and would for example not protect a division from a 0.
            for at, operand in enumerate(operands):
                if running[at] and at not in static:
                    operands[at] = b.op("Identity", operand, shape=operand.shape)
        if "shrink_axis_mask" in node.attr and any(running):
            self._count_from_front(node, operands)
        b.folding = folds
        with integers.guessing(b):
            return translate_node(b, node, operands)

    def _without_guess(self, node: NodeDef, operands: list[Value]) -> list[Value] | None:
        """The node's outputs as symbols, if that takes no more for granted than that nothing overflows."""
        b = self._b
        checks, guards, b.folding = len(b.scope.checks), len(b.guards), True
        with suppress(Unsupported), integers.guessing(b):
            outputs = translate_node(b, node, operands)
            assumed = [size for size in b.scope.checks[checks:] if size.terms.get((), 0) < 1 << 30]
            if not assumed and all(value.known is not None and value.dtype.kind == "i" for value in outputs):
                return outputs
        del b.scope.checks[checks:], b.guards[guards:]
        b.folding = False
        return None

    def _symbolic(self, x: Value) -> Value:
        return self._b.const(integers.elements(self._b, x), x.dtype)

    def _count_from_front(self, node: NodeDef, operands: list[Value]) -> None:
        """`x[i]` may count from the end in one turn and from the front in the next, so no guess would hold."""
        b, (x, begin) = self._b, operands[:2]
        if begin.known is None or begin.rank != 1 or (node.op == "StridedSliceGrad" and x.known is None):
            return
        shape: list[Any] = list(x.known.flat if node.op == "StridedSliceGrad" and x.known is not None else x.shape)
        starts: list[Any] = begin.known.tolist()
        gaps, new, single = (
            nodes.attribute(node, f"{kind}_mask").i for kind in ("ellipsis", "new_axis", "shrink_axis")
        )
        taking = [entry for entry in range(len(starts)) if not (gaps | new) >> entry & 1]
        for order, entry in enumerate(taking if len(taking) <= len(shape) else ()):
            axis = order - len(taking) + len(shape) if gaps & ((1 << entry) - 1) else order
            index: Dim = starts[entry]
            if not single >> entry & 1 or not integers.from_data(index) or not b.scope.guess(shape[axis]):
                continue
            size = shape[axis]
            if node.op == "StridedSlice" and not x.empty:
                b.scope.check(index + size)
                b.scope.check(size - index - 1)
                operands[0], starts[entry] = b.gather(operands[0], b.dims([index]), axis), 0
            elif not never_negative(index):
                b.scope.check(index + size)
                b.scope.check(size - index - 1)
                wrapped = b.Mod(b.op("Identity", b.const(index, INT64), shape=[]), b.Max(b.const(size, INT64), 1))
                starts[entry] = integers.define(b, integers.new(b, 0), wrapped)
        operands[1] = b.const(starts, begin.dtype)


def _holds_sizes(x: Value) -> bool:
    return x.dtype in (INT32, INT64) and isinstance(x.size, int) and x.size <= _MOST_ELEMENTS


def _gives_integers(node: NodeDef) -> bool:
    return all(tf.as_dtype(dtype) in (tf.int32, tf.int64) for dtype in nodes.output_types(node))


def _folds_symbolically(node: NodeDef, operands: Sequence[Value], static: list[bool], running: list[bool]) -> bool:
    """`running` says which operands hold integers from the data, and `static` which compile-time operands do."""
    if any(static) or node.op not in _LINEAR | _PRODUCTS or (node.op == "GatherV2" and running[1]):
        return False
    if node.op != "Mul":
        return True
    factors = [operand.constant for operand in operands if operand.constant is not None]
    return not all(running) and all(abs(factor.astype(float)).max(initial=0) <= _LARGEST_FACTOR for factor in factors)
