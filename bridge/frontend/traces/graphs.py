"""What a traced graph must be like to do what eager ops did, and a way to run it as those would."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ... import effects
from ...private import graph_mode

_READS_SHAPE_ALONE = frozenset(["Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"])
_NEVER_RAISES = _READS_SHAPE_ALONE | {
    "Const",
    "Placeholder",
    "Identity",
    "Cast",
    "ReadVariableOp",
    "LogicalNot",
    "NoOp",
}
#: If all shapes are known, tracing has checked these.
_RAISES_ON_SHAPES_ALONE = frozenset(
    """AddV2 Sub Mul RealDiv Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr SelectV2 Pack
    ExpandDims MatMul BiasAdd Relu Tanh Sigmoid Softmax All Any Max Sum Mean""".split()  # noqa: SIM905
)
_MONOTONIC = frozenset(
    """Acos Acosh Asin Asinh Atan Atanh Ceil Elu Erf Erfc Exp Expm1 Floor Log Log1p Relu Relu6 Rint Rsqrt Selu Sigmoid
    Sign Sinh Softplus Softsign Sqrt Tanh""".split()  # noqa: SIM905
)


class Evaluator:
    """Runs a graph's ops one by one in eager mode, with none of Grappler's rewrites."""

    def __init__(self, inputs: Sequence[Any], values: Sequence[Any]) -> None:
        self._outputs: dict[Any, Sequence[Any]] = {each.op: [value] for each, value in zip(inputs, values)}

    def value(self, tensor: Any) -> Any:
        known, todo = self._outputs, [tensor.op]
        if tensor.op not in known:
            known.update((inner.op, [outer]) for outer, inner in graph_mode.captures(tensor.graph))
        with tf.init_scope():
            while todo:
                op = todo[-1]
                if op in known:
                    todo.pop()
                elif missing := [each.op for each in op.inputs if each.op not in known]:
                    todo += missing
                elif effect := _effect_of(op):
                    raise ValueError(f"{effect} has side effects")
                else:
                    inputs = [known[each.op][each.value_index] for each in op.inputs]
                    known[op] = graph_mode.run_eagerly(op, inputs)
        return known[tensor.op][tensor.value_index]

    def forget(self) -> None:
        self._outputs.clear()


def side_effect(graph: Any) -> str | None:
    """An op that must run exactly once in each call."""
    return next(filter(None, map(_effect_of, graph.get_operations())), None)


def _effect_of(op: Any) -> str | None:
    if effects.may_repeat(op.type) and not any("func" in each.type for each in op.op_def.attr):
        return None
    if effects.effect_of(op.type) not in (effects.Effect.CALLS, effects.Effect.PURE):
        return str(op.type)
    for node in graph_mode.nodes_called_by(op):
        if not effects.may_repeat(node.op) and effects.effect_of(node.op) is not effects.Effect.CALLS:
            return str(node.op)
    return None


def unread_checks(graph: Any, results: Sequence[Any]) -> list[Any]:
    """An output of each op that can raise, and which TensorFlow would drop, since no result needs its value."""
    needed, kept = {each.op for each in results}, []
    for op in reversed(graph.get_operations()):
        is_kept_anyway = effects.is_check(op.type) or effects.effect_of(op.type) is effects.Effect.CALLS
        if op not in needed and not is_kept_anyway:
            outputs = [each for each in op.outputs if each.dtype not in (tf.resource, tf.variant)]
            if not outputs or not _may_raise(op):
                continue
            kept.append(outputs[0])
        if op.type not in _READS_SHAPE_ALONE:
            needed.update(each.op for each in op.inputs)
    return kept


def _may_raise(op: Any) -> bool:
    if op.type in _NEVER_RAISES:
        return False
    if op.type == "StridedSlice":
        source, *bounds = op.inputs
        return not (source.shape.is_fully_defined() and all(each.op.type == "Const" for each in bounds))
    shapes = [each.shape for each in (*op.inputs, *op.outputs)]
    return op.type not in _RAISES_ON_SHAPES_ALONE or not all(each.is_fully_defined() for each in shapes)


def keep_from_grappler(graph: Any, results: Sequence[Any], zero: Any) -> None:
    """Add `zero`, a variable, to each operand with which Grappler would rewrite its op to more than rounding."""
    needed = {each.op for each in results}
    for op in reversed(graph.get_operations()):
        if op in needed and op.type not in _READS_SHAPE_ALONE:
            needed.update(each.op for each in op.inputs)
            for at, operand in enumerate(list(op.inputs)):
                if operand.dtype.is_floating and _invites_a_rewrite(op, at):
                    graph_mode.replace_input(op, at, operand + tf.cast(zero, operand.dtype))


def _invites_a_rewrite(op: Any, at: int) -> bool:
    source = op.inputs[at].op
    if op.type == "Mul":  # A product with a constant 0 becomes a constant, even that of a NaN.
        value = 0 if source.type == "ZerosLike" else tf.get_static_value(op.inputs[at])
        return value is not None and not np.any(value) and tf.get_static_value(op.inputs[1 - at]) is None
    if op.type == "AddV2" and source.type == "BiasAdd":  # It would swap in a constant that is no bias, and then fail.
        value = tf.get_static_value(op.inputs[1 - at])
        return value is not None and np.ndim(value) > 1 and value.shape[-1] == 1
    if op.type in ("ArgMax", "ArgMin"):  # It would skip the function, and so its ties.
        return source.type in _MONOTONIC
    return bool(op.type == "Log" and source.type == "Softmax")  # It would be finite where that underflows.
