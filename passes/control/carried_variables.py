"""Turns a variable that a loop assigns into a value that it carries: read ahead of it, and committed behind it.

If the loop only adds to the variable, the commit is an addition too, so that threads lose no update. That is done
for a float only if the loop never reads it. A difference of two floats may lose the smaller, so that is added too.
"""

import tensorflow as tf

from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import AttrValue, NodeDef
from ..analysis.new_nodes import Tensor
from .editors import Editor, State, number_for
from .reading import expect

_FIRST_VALUE = "/tfbridge_first"


class CarriedVariable:
    """`add` and `assign` return the node that has run once the write has."""

    def __init__(self, handle: Tensor, argument: NodeDef, editor: Editor) -> None:
        self._handle, self._editor, self._shape = handle, editor, argument.attr["_handle_shapes"].list.shape[0]
        name, dtype = (
            f"{editor.construct.name}/{argument.name}{_FIRST_VALUE}",
            argument.attr["_handle_dtypes"].list.type[0],
        )
        self._first = handle.apply("ReadVariableOp", name=name, after=editor.outside.anchor, dtype=dtype)
        self._state = State(editor, self._first, number_for(argument.name))
        self._is_read = self._is_replaced = False
        shape = tf.TensorShape(self._shape)
        editor.context.declare(name, None if shape.rank is None else tuple(shape.as_list()))

    def read(self, node: NodeDef) -> Tensor:
        self._is_read |= node.op != "VariableShape" and not node.name.endswith(_FIRST_VALUE)
        return self._state.get(node)

    def add(self, change: Tensor, node: NodeDef) -> str:
        """As the variable's own ops do, `AddN` raises for a change of another shape."""
        return self._state.put(node, self._state.get(node).apply("AddN", change, after=self._state.waits(node)))

    def assign(self, value: Tensor, node: NodeDef) -> str:
        self._is_replaced = True
        if node.op == "AssignVariableOp" and nodes.attribute(node, "validate_shape").b:
            value = self.with_its_shape(value)
        return self._state.put(node, value.apply("Identity", after=self._state.waits(node)))

    def with_its_shape(self, value: Tensor) -> Tensor:
        expect(tf.TensorShape(self._shape).is_fully_defined(), "it updates a variable whose shape is open")
        return value.apply("EnsureShape", shape=AttrValue(shape=self._shape))

    def commit(self) -> None:
        first, last, kind = self._first, self._state.last(), tf.as_dtype(self._first.dtype)
        if self._is_replaced or (self._is_read and not kind.is_integer) or kind.is_complex:
            write = self._handle.apply("AssignVariableOp", last)
        elif kind.is_integer:
            write = self._handle.apply("AssignAddVariableOp", last - first)
        else:
            change = first.apply("IsFinite").apply("SelectV2", last - first, last)
            write, lost = self._handle.apply("AssignAddVariableOp", change), last - (first + change)
            lost = lost.apply("IsFinite").apply("SelectV2", lost, lost.like(0))
            write = self._handle.apply("AssignAddVariableOp", lost, after=[write.port[0]])
        self._editor.commits.append(write.port[0])
