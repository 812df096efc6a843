"""The builder's core: constants, nodes checked against the backend's kernels, and elementwise ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from ..basics.dtypes import BOOL, INT32, INT64, ONNX_TYPES, PARTS, WIDER
from ..basics.errors import Unsupported
from ..sizes import scaled
from ..sizes.symbolic import Dim, Scope, Symbolic, hint, product
from ..tuning import FOLD_LIMIT
from . import elementwise
from .target import Target
from .values import Node, Operand, Value


class Emitter:
    """Makes values and nodes. `b.Add(x, y)` and the other elementwise ONNX ops are attributes."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.scope = Scope()
        #: True while translating a node whose result another needs at compile time. Symbolic integers are then
        #: computed on, even if that costs conditions.
        self.folding = False
        #: Boolean tensors that must be true throughout, or the call is run again in TensorFlow.
        self.guards: list[Value] = []
        #: For each of those, its node and what that needs.
        self.guard_names: dict[Value, tuple[str, str]] = {}
        #: The nodes to run with TensorFlow's own kernels, although they have translators.
        self.borrowed: frozenset[str] = frozenset()
        #: For each size that depends on the data, a value and axis that have it.
        self.measured: dict[Symbolic, tuple[Value, int]] = {}
        #: For each integer that loops and branches take from the data, by its atom's number, an int64 scalar.
        self.defined: dict[int, Value] = {}
        #: The tensors that have been read as such integers, with what they gave.
        self.read_as_sizes: dict[Value, np.ndarray] = {}
        #: False once the nodes that compute such integers have been made.
        self.takes_guessed = True
        self._values: list[Value] = []

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if op not in elementwise.OPS:
            raise AttributeError(f"{op} is not an elementwise op; use b.op({op!r}, ..., shape=...)")
        return partial(self._elementwise, op)

    @property
    def values(self) -> Sequence[Value]:
        """Every value so far, each after those that it is made from."""
        return self._values

    def value(self, dtype: np.dtype, shape: Sequence[Dim], **fields: Any) -> Value:
        """A new value. Whether each size is 0 is settled here, for all calls."""
        sizes = tuple([size if type(size) is int else self._settled(size) for size in shape])
        self._values.append(Value(self, np.dtype(dtype), sizes, **fields))
        return self._values[-1]

    def const(self, elements: Any, dtype: np.dtype | None = None) -> Value:
        """A known tensor. Its integers may be symbolic; without `dtype`, those are int64."""
        array = np.asarray(elements)
        if array.dtype != object and (dtype is None or dtype == array.dtype):
            return self.value(array.dtype, array.shape, known=array)
        if array.dtype == object and not self.takes_guessed and any(map(self.scope.is_guessed, array.flat)):
            raise Unsupported("needs a size that depends on the data")
        if array.dtype == object and any(isinstance(item, scaled.Scaled) for item in array.flat):
            return self.value(np.dtype(dtype), array.shape, known=array)
        if array.dtype == object and any(isinstance(item, Symbolic) for item in array.flat):
            if dtype is not None and dtype not in (INT32, INT64):
                return self.cast(self.const(array), dtype)
            return self.value(INT64 if dtype is None else dtype, array.shape, known=array)
        with np.errstate(all="ignore"):
            array = (np.array(array.tolist()) if array.dtype == object else array).astype(
                dtype or array.dtype, copy=False
            )
        return self.value(array.dtype, array.shape, known=array)

    def dims(self, sizes: Sequence[Dim]) -> Value:
        """An int64 vector, as ONNX takes shapes, axes and pads."""
        return self.const(list(sizes), INT64)

    def unknown_size(self) -> Symbolic:
        """A size that depends on the data, for an op's output shape. See `sized_by_data` in `translates`."""
        return self.scope.atom("data", len(self.scope.atoms), 0, None, 0)

    def guard(self, ok: Value, needs: str = "values for which its translation holds") -> None:
        """Send a call to TensorFlow unless all of `ok` is true. ORT still runs the graph: keep its inputs safe.

        A report says that the node "needs" this.
        """
        if not ok.empty and (ok.constant is None or not ok.constant.all()):
            self.guards.append(ok)
            self.guard_names.setdefault(ok, (self.scope.node, needs))

    def op(
        self, op: str, *inputs: Value | None, shape: Sequence[Dim], dtype: np.dtype | None = None, **attrs: Any
    ) -> Value:
        """Any ONNX op with one output, of the first input's dtype unless stated. `domain=` picks another op set."""
        first = inputs[0]
        assert first is not None
        return self.ops(op, *inputs, outputs=[(shape, first.dtype if dtype is None else dtype)], **attrs)[0]

    def ops(
        self,
        op: str,
        *inputs: Value | None,
        outputs: Sequence[tuple[Sequence[Dim], np.dtype]],
        domain: str = "",
        **attrs: Any,
    ) -> list[Value]:
        """Any ONNX op. Without a kernel for its dtype it is computed in a wider one, or else declined."""
        node = Node(op, list(inputs), attrs, domain, self.scope.node)
        node.outputs = [self.value(dtype, shape, producer=node) for shape, dtype in outputs]
        operands = [value for value in inputs if value is not None]
        for value in (*operands, *node.outputs):
            if value.dtype in PARTS:
                raise Unsupported(f"backend {self.target.name} has no {op} kernel for {value.dtype}")
        if all(value.empty for value in node.outputs):
            return [self._nothing(value) for value in node.outputs]
        for value in node.outputs:
            for axis, size in enumerate(value.shape):
                if isinstance(size, Symbolic) and self.scope.guess(size) is None:
                    self.measured.setdefault(size, (value, axis))
        if self.target.runs(node):
            return node.outputs
        return self._widened(node, operands[-1 if op == "Where" else 0].dtype)

    def cast(self, x: Value, dtype: np.dtype) -> Value:
        dtype = np.dtype(dtype)
        if x.dtype == dtype:
            return x
        if x.dtype in PARTS or dtype in PARTS:
            raise Unsupported(f"backend {self.target.name} has no Cast kernel from {x.dtype} to {dtype}")
        if x.constant is not None:
            return self.const(x.constant, dtype)
        if x.known is not None and {x.dtype, dtype} == {INT32, INT64} and (self.folding or dtype == INT64):
            return self._folded(x.known, dtype, x.shape)
        return self.op("Cast", x, shape=x.shape, dtype=dtype, to=ONNX_TYPES[dtype])

    def foldable(self, *values: Value, shape: Sequence[Dim] = ()) -> bool:
        """Whether a result of this shape, made from `values`, should be computed now."""
        if any(value.known is None or (value.constant is None and not self.folding) for value in values):
            return False
        if not self.folding and any(isinstance(size, Symbolic) for size in shape):
            return False
        return hint(product(shape)) <= max([FOLD_LIMIT, *(hint(value.size) for value in values)])

    def release(self) -> None:
        """Break the graph's reference cycles, so that weights are freed now and not at some later collection."""
        for value in self._values:
            value.known = value.producer = value.source = None
        self._values.clear()

    def _settled(self, size: Dim) -> Dim:
        if not isinstance(size, Symbolic):
            return int(size)
        return size if not self.scope.can_decide(size) or size != 0 else 0

    def _elementwise(self, op: str, *operands: Operand, **attrs: Any) -> Value:
        typed = operands[1:] if op == "Where" else operands
        dtype = next(operand.dtype for operand in typed if isinstance(operand, Value))
        values = [operand if isinstance(operand, Value) else self.const(operand, dtype) for operand in operands]
        shape = elementwise.broadcast(*(value.shape for value in values))
        result = BOOL if op in elementwise.PREDICATES else dtype
        if dtype not in PARTS and self.foldable(*values, shape=shape):
            arrays = [cast(np.ndarray, value.known) for value in values]
            if dtype.kind == "f" and any(array.dtype == object for array in arrays):
                if (exact := scaled.fold(op, arrays, dtype)) is not None:
                    return self._folded(exact, result, shape)
                arrays = [scaled.today(array, value.dtype) for array, value in zip(arrays, values)]
            array = elementwise.fold(op, arrays, attrs)
            if array is not None:
                return self._folded(array, result, shape)
        if dtype == INT64 and op in ("Clip", "Max", "Min", "Sign"):
            return self._by_comparison(op, *values)
        return self.op(op, *values, shape=shape, dtype=result, **attrs)

    def _by_comparison(self, op: str, x: Value, *others: Value) -> Value:
        """ORT 1.23's int64 kernels for these ops misorder numbers that differ in bit 31. Its comparisons do not."""
        if op == "Sign":
            return self.cast(x > 0, INT64) - self.cast(x < 0, INT64)
        for step, y in zip(("Max", "Min") if op == "Clip" else [op] * len(others), others):
            x = y + (x - y) * self.cast(x > y if step == "Max" else x < y, INT64)
        return x

    def _folded(self, elements: Any, dtype: np.dtype, shape: Sequence[Dim]) -> Value:
        array = np.asarray(elements).reshape([int(size) for size in shape])
        if array.dtype == object and dtype == INT32 and not all(-(2**31) <= item < 2**31 for item in array.flat):
            raise Unsupported("a size overflows int32")
        return self.const(array, dtype)

    def _nothing(self, like: Value) -> Value:
        """A tensor with no elements, made without a kernel: many of ORT's mishandle them."""
        if all(isinstance(size, int) for size in like.shape):
            return self.const(np.zeros(cast(tuple[int, ...], like.shape), like.dtype))
        node = Node("Reshape", [self.const([], like.dtype), self.dims(like.shape)], {"allowzero": 1})
        node.outputs = [self.value(like.dtype, like.shape, producer=node)]
        return node.outputs[0]

    def _widened(self, node: Node, narrow: np.dtype) -> list[Value]:
        fixed = 1 if node.op == "Where" else 0  # Its condition stays boolean.
        for wide in WIDER.get(narrow, ()) if node.op != "Cast" else ():
            inputs = [
                self.cast(value, wide) if value is not None and value.dtype == narrow and index >= fixed else value
                for index, value in enumerate(node.inputs)
            ]
            wider = Node(node.op, inputs, node.attrs, node.domain, node.origin)
            keeps_type = node.op not in elementwise.PREDICATES
            wider.outputs = [
                self.value(wide if keeps_type and value.dtype == narrow else value.dtype, value.shape, producer=wider)
                for value in node.outputs
            ]
            if self.target.runs(wider):
                for size, (value, axis) in self.measured.items():
                    if value.producer is node:
                        self.measured[size] = (wider.outputs[node.outputs.index(value)], axis)
                return [self.cast(value, wanted.dtype) for value, wanted in zip(wider.outputs, node.outputs)]
        raise Unsupported(f"backend {self.target.name} has no {node.op} kernel for {narrow}")
