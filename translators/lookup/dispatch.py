"""Calls the translator of one TensorFlow node, and handles float16 and bfloat16 for all of them.

Half-precision tensors are held in float32 inside a cluster. float16 is rounded after each op, so that it overflows and
underflows where it does in TensorFlow. bfloat16 has float32's range, so it is rounded only where it is made from
another type, where it becomes another type, and at the cluster's edge.
"""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..basics.dtypes import BFLOAT16, FLOAT16, FLOAT32, HALVES, from_tensorflow
from ..basics.errors import NeedsKernel, Unsupported, require
from ..basics.registry import TRANSLATORS, Translator
from ..graphdef import nodes
from ..graphdef.nodes import NodeDef
from ..ir.builder import Builder
from ..ir.values import Source, Static, Value
from ..sizes.symbolic import Dim, hint, is_short, same
from .borrowing import borrow, may_borrow

_PICKING = frozenset("Abs Concat Expand Gather Max Min Neg Relu Reshape Slice Split Tile Transpose Where".split())  # noqa: SIM905
_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def translator_of(node: NodeDef) -> Translator:
    if node.op not in TRANSLATORS or nodes.op_def(node.op) is None:
        raise Unsupported("no translator for this op")
    return TRANSLATORS[node.op]


def widen(b: Builder, value: Value) -> Value:
    return b.cast(value, FLOAT32) if value.dtype in HALVES else value


def translate_node(b: Builder, node: NodeDef, inputs: Sequence[Value]) -> list[Value]:
    """The node's outputs. Half-precision inputs and outputs are in their widened form."""
    translator = translator_of(node)
    b.scope.node = node.name
    takes = nodes.operand_types(node)
    gives = [from_tensorflow(dtype) for dtype in nodes.output_types(node)]
    inputs = [
        b.cast(value, dtype) if not translator.widens else _rounded(b, value, dtype, unless_in=gives)
        for value, dtype in zip(inputs, takes)
    ]
    args, attrs = _arguments(node, translator, inputs), _attributes(node, translator)
    guards = len(b.guards)
    try:
        result = translator.function(b, *args, **attrs)
    except NeedsKernel:
        if b.folding or not may_borrow(b, node):
            raise
        return borrow(b, node, inputs)
    results = list(result) if isinstance(result, Iterable) else [result]
    if not all(isinstance(value, Value) for value in results):
        raise TypeError(f"the translator of {node.op} returned {result!r}, not values made by the builder")
    outputs = [widen(b, value) for value in results]
    expected = [FLOAT32 if dtype in HALVES else dtype for dtype in gives]
    if [value.dtype for value in outputs] != expected:
        raise TypeError(f"the translator of {node.op} returned {outputs}, not {[dtype.name for dtype in expected]}")
    _require_room(inputs, outputs)
    if node.name in b.borrowed and not b.folding and may_borrow(b, node):  # The translator has given the shapes.
        del b.guards[guards:]
        return borrow(b, node, inputs, [[_unless_new(size, inputs) for size in value.shape] for value in outputs])
    source = Source(node.name, node.op, args, attrs)
    for value in outputs:
        value.source = value.source or source
    halves = {value for value, dtype in zip(inputs, takes) if dtype == FLOAT16}
    return [
        _in_float16(b, value, halves) if dtype == FLOAT16 else _rounded(b, value, dtype, unless_in=takes)
        for value, dtype in zip(outputs, gives)
    ]


def _unless_new(size: Dim, inputs: Sequence[Value]) -> Dim | None:
    """None for a size that the op takes from the data."""
    is_known = getattr(size, "hint", size) is not None
    return size if is_known or any(same(size, each) for value in inputs for each in value.shape) else None


def _require_room(inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    """TensorFlow fails at once on a result that it cannot allocate. ORT would first fill the tables that lead to it."""
    if all(type(size := value.size) is int and size * value.dtype.itemsize <= _MEMORY for value in outputs):
        return
    given = [value.size for value in inputs]
    if any(hint(size) > _MEMORY for size in given):  # These sizes are a probe's guess.
        return
    for value in outputs:
        size = value.size
        if getattr(size, "hint", size) is not None and not any(same(size, each) for each in given):
            require(is_short(size, _MEMORY // value.dtype.itemsize), f"a tensor {value} does not fit in memory")


def _rounded(b: Builder, value: Value, dtype: np.dtype, unless_in: Sequence[np.dtype]) -> Value:
    return widen(b, b.cast(value, dtype)) if dtype == BFLOAT16 and dtype not in unless_in else value


def _in_float16(b: Builder, value: Value, halves: set[Value]) -> Value:
    """Rounded, unless it only picks among `halves`, which are rounded already."""

    def is_rounded(x: Value) -> bool:
        node = x.producer
        if x in halves or node is None:
            return x in halves
        sources = [each for each in node.inputs if each is not None and each.dtype.kind == "f"]
        if node.op == "Cast":
            return [each.dtype for each in sources] == [FLOAT16]
        return node.op in _PICKING and all(map(is_rounded, sources))

    return value if is_rounded(value) else widen(b, b.cast(value, FLOAT16))


def _arguments(node: NodeDef, translator: Translator, inputs: Sequence[Value]) -> list[Any]:
    args: list[Any] = []
    remaining = iter(inputs)
    for index, argument in enumerate(nodes.parameters(node.op)):
        is_list = argument.number_attr or argument.type_list_attr
        values: list[Any] = [next(remaining) for _ in (nodes.argument_types(node, argument) if is_list else [0])]
        if index in translator.static:
            if any(value.known is None for value in values):
                raise Unsupported(f"needs its operand {argument.name} at compile time")
            values = [Static(value.known, value.dtype) for value in values]
        args.append(values if is_list else values[0])
    return args


def _attributes(node: NodeDef, translator: Translator) -> dict[str, Any]:
    attrs = {}
    for name, kind, is_implied in _declared_attributes(node.op):
        if translator.attributes is None or name in translator.attributes:
            item = nodes.decode(nodes.attribute(node, name))
            widened = kind == "type" and translator.widens and name not in translator.declared
            attrs[name] = FLOAT32 if widened and item in HALVES else item
        elif not is_implied and not nodes.is_default(node, name):
            raise Unsupported(f"attribute {name}={nodes.decode(node.attr[name])!r} is not translated")
    return attrs


@cache
def _declared_attributes(op: str) -> list[tuple[str, str, bool]]:
    """The name and kind of each, and whether it only gives the type or number of some operands or results."""
    lengths = {each.number_attr for side in ("input_arg", "output_arg") for each in nodes.parameters(op, side)}
    return [(attr.name, attr.type, "type" in attr.type or attr.name in lengths) for attr in nodes.op_def(op).attr]
