"""Turns a variable that a loop assigns into a value that it carries: read ahead of it, and committed behind it.

If the loop only adds to the variable, the commit is an addition too, so that threads lose no update. That is done
for a float only if the loop never reads it, since a difference of two floats may lose the smaller.
"""

import zlib

import tensorflow as tf

from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import AttrValue, NodeDef
from ..analysis.context import Context
from ..analysis.new_nodes import Tensor
from ..clusters.late_errors import KEEP
from .loop_editor import LoopEditor
from .reading import expect

_FIRST_VALUE = "/tfbridge_first"


class CarriedVariable:
    """Its reads and writes are given to it in an order in which TensorFlow could run them."""

    def __init__(self, handle: Tensor, argument: NodeDef, editor: LoopEditor) -> None:
        self._handle, self._editor, self._shape = handle, editor, argument.attr["_handle_shapes"].list.shape[0]
        self._number = (1 << 32) + zlib.crc32(argument.name.encode())  # See `KEEP`. It is above those of outputs.
        name = f"{editor.reading.construct.name}/{argument.name}{_FIRST_VALUE}"
        dtype = argument.attr["_handle_dtypes"].list.type[0]
        self._first = handle.apply("ReadVariableOp", name=name, after=editor.early, dtype=dtype)
        self._state = editor.carry(self._first)
        self._is_read, self._is_replaced, self._latest = False, False, list[str]()

    def read(self, node: NodeDef) -> Tensor:
        self._is_read |= node.op != "VariableShape" and not node.name.endswith(_FIRST_VALUE)
        return self._state.current if node.name in self._editor.reading.in_body else self._state.in_condition

    def add(self, change: Tensor, node: NodeDef) -> Tensor:
        """As the variable's own ops do, `AddN` raises for a change of another shape."""
        return self._write(self._editor.inside.add("AddN", self._state.current, change, after=self._waits(node)))

    def assign(self, value: Tensor, node: NodeDef) -> Tensor:
        self._is_replaced = True
        if node.op == "AssignVariableOp" and nodes.attribute(node, "validate_shape").b:
            value = self.with_its_shape(value)
        return self._write(value.apply("Identity", after=self._waits(node)))

    def with_its_shape(self, value: Tensor) -> Tensor:
        expect(tf.TensorShape(self._shape).is_fully_defined(), "it updates a variable whose shape is open")
        return value.apply("EnsureShape", shape=AttrValue(shape=self._shape))

    @property
    def writes(self) -> list[str]:
        """What has run once its latest write has."""
        return self._latest

    def commit(self, context: Context) -> None:
        self._state.close(self._latest)
        first, last = self._first, self._state.last()
        kind = tf.as_dtype(first.dtype)
        if self._is_replaced or (self._is_read and not kind.is_integer) or kind.is_complex:
            write = self._handle.apply("AssignVariableOp", last)
        elif kind.is_integer:
            write = self._handle.apply("AssignAddVariableOp", last - first)
        else:
            write = self._handle.apply(
                "AssignAddVariableOp", first.apply("IsFinite").apply("SelectV2", last - first, last)
            )
        self._editor.commit(write)
        context.carried[last.port[0]] = self._number
        shape = tf.TensorShape(self._shape)
        context.declare(first.port[0], None if shape.rank is None else tuple(shape.as_list()))

    def _waits(self, node: NodeDef) -> list[str]:
        editor = self._editor
        expect(node.name in editor.reading.in_body, "its condition assigns a variable")
        return [*editor.inside.anchor, *editor.index.controls[node.name], *self._latest]

    def _write(self, value: Tensor) -> Tensor:
        """The value is kept in case a later turn fails."""
        self._state.current = value
        self._latest = [value.apply(KEEP, number=self._number, T=[value.dtype]).port[0]]
        return value
