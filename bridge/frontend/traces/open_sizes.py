"""Sizes that a trace leaves open, which Python nevertheless takes for the integers that it sees in eager mode.

In a graph an open size is None, and code that meets None takes other branches and skips checks. So while we trace, the
program and Keras get a `Size` instead. Arithmetic on it builds an expression, which TensorFlow receives as a tensor.
A comparison is answered from the call at hand, and becomes a condition of the trace. So does the very value, where
Python needs that, as for `range` or a float.
"""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ... import threads
from ...private import graph_mode, keras
from . import origins
from .graphs import Evaluator
from .origins import Origin
from .watcher import Stop

Shapes = Sequence[Sequence[Any]]

_TENSOR_OPS = {operator.eq: tf.equal, operator.ne: tf.not_equal}
_ASKS_FOR_ITS_CALLER = frozenset(["is_tf_type", "executing_eagerly"])
_STATIC_SHAPE = graph_mode.SymbolicTensor.shape.fget


def asker() -> Origin:
    """On whose behalf the code that called us works."""
    frame = _asking_frame()
    return Origin.TENSORFLOW if frame is None else origins.of_frame(frame)


def _is_within(function: str) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame is not None


def _place() -> str:
    frame = _asking_frame() or sys._getframe()
    return origins.place(frame.f_code, frame.f_lineno)


def _asking_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        origin = origins.of_frame(frame)
        if origin is Origin.TENSORFLOW:
            if code.co_name not in _ASKS_FOR_ITS_CALLER and not code.co_filename.endswith("tensor_shape.py"):
                break
        elif origin in (Origin.KERAS, Origin.PROGRAM):
            return frame
        elif (
            origin is Origin.BRIDGE
            and code.co_filename not in (__file__, graph_mode.__file__)
            and code.co_name != "<lambda>"
        ):
            break
        frame = frame.f_back
    return None


class Condition(NamedTuple):
    compare: Callable[[Any, Any], Any]
    left: "Size"
    right: "Size | int"
    outcome: bool
    place: str

    def holds_for(self, shapes: Shapes) -> bool:
        def size(axis: Size) -> int:
            return shapes[axis._input][axis._operands[1]]  # type: ignore[index]

        try:
            return bool(self.compare(_value(self.left, size), _value(self.right, size))) == self.outcome
        except ZeroDivisionError:
            return False

    def as_tensor(self) -> Any:
        dtype = tf.int64 if _is_wide(self.left) or _is_wide(self.right) else tf.int32
        holds = _TENSOR_OPS.get(self.compare, self.compare)(_tensor(self.left, dtype), _tensor(self.right, dtype))
        return holds if self.outcome else tf.logical_not(holds)


class OpenSizes:
    """Those of one trace, which this thread is making."""

    def __init__(self, inputs: Sequence[Any], evaluator: Evaluator, checks_shapes: bool) -> None:
        """If the real call never ran `set_shape`, then it is a hint for graphs alone, and `checks_shapes` is false."""
        self._checks_shapes = checks_shapes
        self.conditions: list[Condition] = []
        self.refusal: str | None = None  # Code may have caught the exception.
        self.is_tracing = False
        self._graph, self._evaluator, self._thread = tf.compat.v1.get_default_graph(), evaluator, threads.get_ident()
        self._inputs = {id(each): at for at, each in enumerate(inputs)}
        self._has_open_inputs = not all(each.shape.is_fully_defined() for each in inputs)
        self._shapes: dict[int, tuple[Any, Any, Any]] = {}
        self._decided: set[Any] = set()

    def on_inputs(self) -> list[Condition]:
        """The conditions that can be checked before a call."""
        return [each for each in self.conditions if _is_of_inputs(each.left) and _is_of_inputs(each.right)]

    def on_the_rest(self) -> list[Any]:
        """The others, as a list of at most one boolean tensor."""
        rest = [each for each in self.conditions if not (_is_of_inputs(each.left) and _is_of_inputs(each.right))]
        return [tf.reduce_all(tf.stack([each.as_tensor() for each in rest]))] if rest else []

    @contextmanager
    def shown(self) -> Iterator[None]:
        usual = {name: getattr(graph_mode.SymbolicTensor, name) for name in ("set_shape", "__len__", "__iter__")}

        def either(name: str, ours: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args, **kwargs: (ours if self._is_for_python() else usual[name])(*args, **kwargs)

        def set_shape(tensor: Any, shape: Any) -> None:
            """In a graph TensorFlow takes this on trust. In eager mode it checks."""
            wanted = tf.TensorShape(shape)
            is_a_hint = not self._checks_shapes or (tensor.graph is not self._graph and asker() is Origin.KERAS)
            if (
                not is_a_hint
                and _STATIC_SHAPE(tensor).rank is not None
                and not self._shape(tensor).is_compatible_with(wanted)
            ):
                raise ValueError("the shapes differ")
            if wanted.rank is not None:
                usual["set_shape"](tensor, [None if type(each) is Size else each for each in wanted.as_list()])

        with (
            keras.shapes_standardized_with(Size),
            graph_mode.symbolic_tensors_with(
                shape=property(lambda tensor: self._shape(tensor)),
                ndim=property(lambda tensor: self._shape(tensor).rank),
                get_shape=lambda tensor: self._shape(tensor),
                set_shape=either("set_shape", set_shape),
                __len__=either("__len__", lambda tensor: int(self._shape(tensor)[0])),
                __iter__=either("__iter__", lambda tensor: (tensor[at] for at in range(int(self._shape(tensor)[0])))),
            ),
        ):
            self.is_tracing = True
            try:
                yield
            finally:
                self.is_tracing = False

    def is_its_thread(self) -> bool:
        return threads.get_ident() == self._thread

    def _is_for_python(self) -> bool:
        return self.is_its_thread() and asker() is not Origin.TENSORFLOW

    def _shape(self, tensor: Any) -> Any:
        static = _STATIC_SHAPE(tensor)
        if static.is_fully_defined() or not self._is_for_python():
            return static
        if static.rank is None or tensor.graph is not self._graph:
            if not self._has_open_inputs and asker() is Origin.KERAS:  # Keras expects no more of a loop's body.
                return static
            if static.rank is None:
                self.refuse("reads a shape whose rank is not known")
        known = self._shapes.get(id(tensor))
        if known is None or known[1] is not static:
            at = self._inputs.get(id(tensor))
            sizes = [Size(self, None, (tensor, axis), at) if size is None else size for axis, size in enumerate(static)]
            known = self._shapes[id(tensor)] = tensor, static, OpenShape(sizes)
        return known[2]

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or f"{_place()} {reason}"
        raise Stop

    def example(self, size: "Size | int") -> int:
        """Its value in the call at hand."""

        def of_axis(axis: Size) -> int:
            tensor, at = axis._operands
            if axis._example is None:
                if tensor.graph is not self._graph:
                    self.refuse("depends on a size within a loop or a branch")
                axis._example = int(self._evaluator.value(tensor).shape[at])
            return axis._example

        return _value(size, of_axis)

    def decide(self, compare: Callable[[Any, Any], Any], left: "Size", right: "Size | int") -> bool:
        if left is right:
            return bool(compare(0, 0))
        if left._operation is None and type(right) is int and (right < 0 or (right == 0 and compare in _SAME_FROM_0)):
            return bool(compare(0, right))
        outcome = bool(compare(self.example(left), self.example(right)))
        key = compare, id(left), (id(right),) if type(right) is Size else right
        if self.is_tracing and key not in self._decided:
            self._decided.add(key)
            self.conditions.append(Condition(compare, left, right, outcome, _place()))
        return outcome

    def settled(self, value: Any) -> Any:
        """An integer in place of a `Size`, at the price of a condition."""
        if type(value) is not Size:
            return value
        self.decide(operator.eq, value, example := self.example(value))
        return example


_SAME_FROM_0 = (operator.lt, operator.ge)


def _method(operation: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    compares = operation.__name__ in ("eq", "ne", "lt", "le", "gt", "ge")
    stays_open = operation.__name__ in ("add", "sub", "mul", "floordiv", "mod")

    def method(size: "Size", other: Any) -> Any:
        sizes, kind = size._sizes, type(other)
        if issubclass(kind, (tf.Tensor, tf.Variable)):
            return NotImplemented
        if size._is_a_tensor():
            left, other = _converted(size), _converted(other) if kind is Size else other
        elif sizes.is_tracing and (compares or stays_open) and (kind is Size or (kind is int and abs(other) < 2**31)):
            if compares:
                return sizes.decide(operation, size, other)
            if operation in (operator.floordiv, operator.mod) and (is_reflected or kind is Size or not other):
                operation(1, bool(size if is_reflected else other))  # Python's own error, for 0.
            if kind is int and other == {operator.mul: 1, operator.add: 0}.get(operation):
                return size
            return Size(sizes, operation, (other, size) if is_reflected else (size, other))
        elif compares and not issubclass(kind, (int, float, np.number, np.ndarray)) and kind is not Size:
            return NotImplemented
        else:
            left, other = sizes.settled(size), sizes.settled(other)
        return operation(other, left) if is_reflected else operation(left, other)

    return method


class Size:
    """To TensorFlow it is a tensor, and to everybody else an integer.

    It is an axis, whose operands are a tensor and a position, or else an operation on two sizes.
    """

    def __init__(self, sizes: OpenSizes, operation: Any, operands: tuple[Any, Any], at: int | None = None) -> None:
        self._sizes, self._operation, self._operands, self._input = sizes, operation, operands, at
        self._example: int | None = None
        self._tensors: dict[Any, Any] = {}

    def _is_a_tensor(self) -> bool:
        return self._sizes.is_tracing and asker() is Origin.TENSORFLOW

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return graph_mode.SymbolicTensor if self._is_a_tensor() else int

    def __getattr__(self, name: str) -> Any:
        if self._is_a_tensor() and name != "__tf_tensor__":  # That would not be told which dtype is preferred.
            return getattr(_converted(self), name)
        if name == "dtype" and asker() is Origin.KERAS:  # It falls back on the class.
            return int
        getattr(0, name)
        return getattr(int(self), name)

    def __index__(self) -> int:
        if self._is_a_tensor():
            raise TypeError("an open size is no constant")
        return self._sizes.settled(self)

    def __int__(self) -> int:
        return self.__index__()

    def __float__(self) -> float:
        return float(self.__index__())

    def __bool__(self) -> bool:
        return self._sizes.decide(operator.ne, self, 0)

    def __neg__(self) -> Any:
        return operator.sub(0, self)

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __hash__(self) -> int:
        return hash(self.__index__())

    def __repr__(self) -> str:
        return "<open size>" if self._is_a_tensor() else repr(int(self))

    def __format__(self, specification: str) -> str:
        return repr(self) if self._is_a_tensor() else format(int(self), specification)

    def __round__(self, digits: Any = None) -> Any:
        return round(int(self), digits)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self._is_a_tensor():
            raise NotImplementedError("an open size is no array")
        return np.array(int(self), dtype)

    def __deepcopy__(self, _: Any) -> "Size":
        return self

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _method, (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
    )


for _name in ("add", "sub", "mul", "floordiv", "mod", "truediv", "pow", "lshift", "rshift", "and", "or", "xor"):
    setattr(Size, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
    setattr(Size, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), is_reflected=True))


def _converted(size: Size, dtype: Any = None, name: Any = None, as_ref: bool = False) -> Any:
    """It takes any numeric dtype, as an integer does."""
    if not size._sizes.is_tracing:  # It has outlived its trace, in a cache.
        return tf.constant(int(size), dtype)
    if dtype in (None, tf.int32, tf.int64):
        return _tensor(size, dtype or tf.int32)
    if not (dtype.is_floating or dtype.is_integer):
        raise TypeError(f"a size is no {dtype.name}")
    return tf.cast(_tensor(size, tf.int64 if _is_wide(size) else tf.int32), dtype)


tf.register_tensor_conversion_function(Size, _converted)


class OpenShape(graph_mode.ComputedShape):
    """It has a `Size` among its sizes. TensorFlow sees None there, but can convert it to a tensor."""

    def __init__(self, sizes: Sequence[Any]) -> None:
        self._sizes = tuple(sizes)

    def sizes(self) -> tuple[Any, ...]:
        first = next(each for each in self._sizes if type(each) is Size)
        if not first._is_a_tensor():
            return self._sizes
        if _is_within("ensure_shape"):
            return tuple(map(first._sizes.settled, self._sizes))  # It would not check a None.
        return tuple(None if type(each) is Size else each for each in self._sizes)

    def __getitem__(self, key: Any) -> Any:
        sizes = self.sizes()[key]
        return _shape_of(sizes) if type(key) is slice else sizes

    def concatenate(self, other: Any) -> Any:
        return _shape_of([*self, *tf.TensorShape(other)])

    def __radd__(self, other: Any) -> Any:
        return _shape_of([*tf.TensorShape(other), *self])

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> Any:
        return tf.stack([_tensor(each, dtype or tf.int32) for each in self._sizes])


def _shape_of(sizes: Sequence[Any]) -> Any:
    return OpenShape(sizes) if Size in map(type, sizes) else tf.TensorShape(sizes)


def _value(size: Any, of_axis: Callable[[Size], int]) -> int:
    if type(size) is not Size:
        return int(size)
    if size._operation is None:
        return of_axis(size)
    return int(size._operation(*(_value(each, of_axis) for each in size._operands)))


def _is_of_inputs(size: Any) -> bool:
    if type(size) is not Size:
        return True
    return size._input is not None if size._operation is None else all(map(_is_of_inputs, size._operands))


def _is_wide(size: Any) -> bool:
    """Whether it has a product in it, which need not fit in 32 bits."""
    if type(size) is not Size or size._operation is None:
        return False
    return size._operation is operator.mul or any(map(_is_wide, size._operands))


def _tensor(size: Any, dtype: Any) -> Any:
    if type(size) is not Size:
        return tf.constant(size, dtype)
    key = tf.compat.v1.get_default_graph(), dtype
    if key not in size._tensors:
        if size._operation is None:
            size._tensors[key] = tf.shape(size._operands[0], dtype)[size._operands[1]]
        elif dtype == tf.int32 and size._operation in (operator.floordiv, operator.mod) and _is_wide(size):
            size._tensors[key] = tf.cast(_tensor(size, tf.int64), dtype)
        else:
            size._tensors[key] = size._operation(*(_tensor(each, dtype) for each in size._operands))
    return size._tensors[key]
