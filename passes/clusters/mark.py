"""Decides which nodes may join a cluster, by trying their translators."""

import math
from typing import Any

import tensorflow as tf
import xxhash

from ... import effects
from ...effects import compiled_by_xla
from ...translators import TRANSLATORS, Invalid, Unsupported
from ...translators.basics.dtypes import from_tensorflow
from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import GraphDef, NodeDef, Port
from ...translators.graphdef.subgraph import SHAPE_OPS, static_positions
from ...translators.lookup import probe
from ...translators.lookup.borrowing import can_borrow
from ..analysis.context import Context
from ..analysis.graph import (
    ASSIGNMENTS,
    CONTROL_FLOW,
    MARK,
    XLA_REASON,
    Index,
    computes,
    ops_within,
    plain_op,
)
from ..analysis.overwritten import views_of_overwritten
from ..analysis.variables import Variables

_INDEX_TYPES = frozenset(dtype.as_datatype_enum for dtype in (tf.int32, tf.int64, tf.bool))
_FLOATS = frozenset(dtype.as_datatype_enum for dtype in (tf.float32, tf.float64))
_SIZE_TYPES = _INDEX_TYPES | _FLOATS

#: Most of a graph's nodes. On floats, their verdicts depend on no shape or value, so nobody need look those up.
_ANY_SHAPE = frozenset("AddV2 Exp Identity Mul Neg RealDiv Relu Rsqrt Sigmoid Sqrt Square Sub Tanh".split())  # noqa: SIM905

#: Nodes of one kind get one verdict, in this graph and in later ones.
_verdicts: dict[tuple[Any, ...], str | None] = {}
_MOST_VERDICTS = 20_000


def mark(graph: GraphDef, context: Context) -> GraphDef:
    """Mark the nodes that the backend can take, and record a reason for each other computing node."""
    index = context.index_of_copy(graph)
    judge = Judge(index, context)
    marked = set()
    for name in index.order:
        node = index.nodes[name]
        if (reason := judge.objection(node)) is None:
            marked.add(name)
        elif computes(node):
            context.reasons[name] = reason
    foldable = judge.foldable(marked)
    for name in marked:
        index.nodes[name].attr[MARK].b = name in foldable
    return index.graph


class Judge:
    """Says why a node cannot join a cluster."""

    def __init__(self, index: Index, context: Context) -> None:
        self._index, self._context, self._options = index, context, context.options
        self._variables, self._overwritten = Variables(index), views_of_overwritten(index)
        self._on_lists = {name for group in context.list_groups for name in group}
        self._operands: dict[Port, probe.Operand] = {}

    def objection(self, node: NodeDef) -> str | None:
        try:
            return self._objection(node)
        except Exception as error:
            return self._failure(node, error)

    def lends_kernel(self, node: NodeDef) -> bool:
        """Whether TensorFlow's own kernel can run the node within a loop or a branch, if it is not translated."""
        if not (self._options.target.is_cpu and can_borrow(node)):
            return False
        shapes = (self._context.shape((node.name, at)) for at in range(len(nodes.output_types(node))))
        return node.name not in self._overwritten and None not in shapes

    def _objection(self, node: NodeDef) -> str | None:
        index = self._index
        if node.op in ("_Arg", "_Retval"):
            return "is an argument or a result"
        if node.name in self._context.loops:  # It has been judged already, with sizes that fit each other.
            return None
        if node.name in self._on_lists:
            return None
        if compiled_by_xla(node):
            return XLA_REASON
        if not self._context.is_local(node.device):
            return f"is placed on {node.device or 'no device'}, not on a CPU of this process"
        if not self._options.disabled_ops.isdisjoint(ops_within(node)):
            return "is disabled by the disabled_ops setting"
        if plain_op(node) in CONTROL_FLOW:
            return self._context.control_flow.get(node.name, "is control flow")
        if node.name in self._overwritten:
            return "shares memory that a Python op or an in-place op may write into"
        if node.op in ASSIGNMENTS:
            return _type_objection(node)
        if node.name in index.feedable and not computes(node):
            return "may be fed"
        if node.op == "NoOp":
            return None if node.name not in self._context.preserved else "must run"
        if node.op == "ReadVariableOp":
            return _type_objection(node) if self._variables.follows_assignment(node.name) else "reads a variable"
        if not computes(node):
            if any(self._is_reference(source) for source, _ in index.inputs[node.name]):
                return "shares the buffer of a reference variable"
            if node.op not in TRANSLATORS:
                return "no translator for this op"
        if effects.is_check(node.op):
            if reason := self._check_objection(node):
                return reason
        elif not effects.is_pure(node.op) and nodes.op_def(node.op) is not None:
            return "has state or side effects"
        ports, target = index.inputs[node.name], self._options.target
        if node.op in _ANY_SHAPE and target.is_cpu and (dtype := node.attr["T"].type) in _FLOATS:
            operands = [probe.Operand((2,))] * len(ports)
            key: tuple[Any, ...] = target, node.op, TRANSLATORS[node.op], dtype
        else:
            operands = [self._operand(port) for port in ports]
            key = target, *_kind(node, operands)
        try:
            return _verdicts[key]
        except KeyError:
            if len(_verdicts) >= _MOST_VERDICTS:
                _verdicts.clear()
        return _verdicts.setdefault(key, self._try(node, operands))

    def _failure(self, node: NodeDef, error: Exception) -> str:
        """Record a bug, which costs this node alone its place. Returns the node's reason."""
        if self._options.strict:
            raise error
        self._context.faults.append(f"the translator of {node.op} failed: {error!r}")
        return f"its translator failed: {error!r}"

    def foldable(self, marked: set[str]) -> set[str]:
        """Of the nodes that lead to a compile-time operand, those that a translation can compute from shapes."""
        index = self._index
        wanted: set[str] = set()
        for name in reversed(index.order):
            if name in marked:
                wanted.update(index.inputs[name][position][0] for position in static_positions(index.nodes[name]))
                if name in wanted and self._on_sizes(name):
                    wanted.update(source for source, _ in index.inputs[name])
        found: set[str] = set()
        verdicts: dict[tuple[Any, ...], bool] = {}
        for name in index.order:
            if name not in wanted or name not in marked:
                continue
            node, ports = index.nodes[name], index.inputs[name]
            # Any other vector or float is data. Following its elements would mean a compilation for each call.
            derived = all(
                p[0] in found or p[0] in index.embedded or (t in _INDEX_TYPES and self._context.shape(p) in ((), (1,)))
                for p, t in zip(ports, nodes.input_types(node))
            )
            if node.op in SHAPE_OPS:
                found.add(name)
            elif derived and self._on_sizes(name):
                operands = [self._operand(port) for port in ports]
                key = _kind(node, operands)
                if key not in verdicts:
                    verdicts[key] = self._folds(node, operands)
                if verdicts[key]:
                    found.add(name)
        return found

    def _check_objection(self, node: NodeDef) -> str | None:
        index = self._index
        if node.op == "Assert" and node.name in index.feedable:
            return "must run"
        ports = zip(index.inputs[node.name], nodes.input_types(node))
        if any(dtype == nodes.TEXT and source not in index.embedded for (source, _), dtype in ports):
            return "its message has text that is not a constant"
        return None

    def _on_sizes(self, name: str) -> bool:
        node = self._index.nodes[name]
        return node.op not in SHAPE_OPS and set(nodes.input_types(node)) <= _SIZE_TYPES

    def _try(self, node: NodeDef, operands: list[probe.Operand]) -> str | None:
        try:
            probe.check(node, operands, self._options.target)
        except Invalid as error:
            return f"TensorFlow rejects it: {error}"
        except Unsupported as error:
            return str(error)
        return None

    def _folds(self, node: NodeDef, operands: list[probe.Operand]) -> bool:
        try:
            return probe.folds(node, operands, self._options.target)
        except Exception as error:  # Its result is then handed to the cluster that needs it.
            self._failure(node, error)
            return False

    def _operand(self, port: Port) -> probe.Operand:
        if port not in self._operands:
            shape, elements = self._context.shape(port), None
            if port[0] in self._index.embedded:
                node = self._index.nodes[port[0]]
                shape = tuple(dim.size for dim in node.attr["value"].tensor.tensor_shape.dim)
                if _type_objection(node) is None and math.prod(size or 0 for size in shape) <= 1 << 20:
                    elements = nodes.constant_value(node).tobytes()
            self._operands[port] = probe.Operand(shape, elements)
        return self._operands[port]

    def _is_reference(self, name: str) -> bool:
        definition = nodes.op_def(self._index.ops[name])
        return definition is not None and any(output.is_ref for output in definition.output_arg)


def _kind(node: NodeDef, operands: list[probe.Operand]) -> tuple[Any, ...]:
    """All that a translator's verdict on the node depends on, with no constant's elements in it."""
    attrs, digest = node.attr, xxhash.xxh3_128()
    for key in sorted(attrs):
        if key[0] != "_":
            digest.update(b"%s=%s;" % (key.encode(), attrs[key].SerializeToString()))
    for operand in operands:
        digest.update(b"?" if operand.elements is None else b"%d:%s" % (len(operand.elements), operand.elements))
    return node.op, TRANSLATORS.get(node.op), digest.digest(), *(operand.shape for operand in operands)


def _type_objection(node: NodeDef) -> str | None:
    try:
        from_tensorflow(node.attr["dtype"].type)
    except Unsupported as error:
        return str(error)
    return None
