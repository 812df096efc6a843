"""`Tensor`, and the decorators that lift functions of bare arrays to it."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal, ParamSpec, TypeVar

import numpy as np
import tensorflow as tf

from .. import private
from . import arithmetic, arrays, indexing
from .arithmetic import Binary
from .arrays import Array, DType, is_tf

Backend = Literal["numpy", "tensorflow"]
P = ParamSpec("P")
R = TypeVar("R")


def unwrap(x: Any) -> Any:
    """Replace each Tensor in nested lists and tuples by its data."""
    if isinstance(x, Tensor):
        return x.data
    if isinstance(x, (list, tuple)):
        return (list if isinstance(x, list) else tuple)(map(unwrap, x))
    if isinstance(x, slice):
        return slice(*unwrap((x.start, x.stop, x.step)))
    if isinstance(getattr(x, "value", None), tf.Variable):  # A Keras variable.
        return x.value
    return x


def unwrapped(function: Callable[P, R]) -> Callable[P, R]:
    """Call `function` with bare arrays, on the device of its first TensorFlow argument."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> R:
        args, kwargs = unwrap(args), {name: unwrap(value) for name, value in kwargs.items()}
        first = arrays.find_tf([args, *kwargs.values()])
        placed = tf.device(first.device) if first is not None and first.device else contextlib.nullcontext()
        with placed, np.errstate(all="ignore"):  # TensorFlow makes inf and NaN silently, so both backends do.
            return function(*args, **kwargs)

    # Nothing here branches on a traced value, and AutoGraph would take seconds to find that out.
    plain: Callable[P, R] = tf.autograph.experimental.do_not_convert(call)
    return plain


def operation(function: Callable[P, Array]) -> Callable[P, Tensor]:
    """As `unwrapped`, for a function that returns one array."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        return wrap(function(*args, **kwargs))

    return unwrapped(call)


def wrap(result: Array) -> Tensor:
    # The identity brings back a result that fell to the CPU for want of a kernel.
    return Tensor(tf.identity(result) if is_tf(result) else result)


def _is_operand(x: object) -> bool:
    return isinstance(
        unwrap(x), (int, float, complex, list, tuple, range, np.ndarray, np.generic, tf.Tensor, tf.Variable)
    )


def _method(function: Binary) -> Callable[[Tensor, Any], Tensor]:
    lifted = operation(function)

    def method(self: Tensor, other: Any) -> Any:
        return lifted(self, other) if _is_operand(other) else NotImplemented

    return method


def _reflected(function: Binary) -> Callable[[Tensor, Any], Tensor]:
    return _method(lambda x, y: function(y, x))


def _comparison(function: Binary) -> Callable[[Tensor, Any], Tensor]:
    return _method(lambda x, y: arithmetic.compare(function, x, y))


def _can_store(source: DType, target: DType) -> bool:
    """NumPy's "same_kind" rule for casts."""
    return "buifc".index(arrays.kind(source)) <= "buifc".index(arrays.kind(target))


def _in_place(function: Binary) -> Callable[[Tensor, Any], Tensor]:
    def update(x: Array, y: Any) -> Array:
        result, dtype = function(x, y), arrays.dtype_of(x)
        found = arrays.dtype_of(result)
        if not _can_store(found, dtype):
            raise TypeError(f"cannot store a result of dtype {found} in a Tensor of dtype {dtype}; cast it first")
        if not tf.TensorShape(x.shape).is_compatible_with(result.shape):
            raise ValueError(f"cannot store a result of shape {result.shape} in a Tensor of shape {x.shape}")
        return arrays.convert(result, is_tf(x), dtype)

    lifted = operation(update)

    def method(self: Tensor, other: Any) -> Any:
        if not _is_operand(other):
            return NotImplemented
        self._store(lifted(self, other).data)
        return self

    return method


class Tensor:
    """A NumPy array, or a TensorFlow tensor or variable, with NumPy's semantics either way.

    The data is not copied: writing to the Tensor updates an array or a variable. A `tf.Tensor` cannot change, so it
    is replaced. Anything else, such as a list, becomes a NumPy array.
    """

    __array_ufunc__ = None  # Makes `ndarray + Tensor` call `__radd__`.
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, data: Any) -> None:
        data = unwrap(data)
        self._data: Array = data if is_tf(data) else arrays.array(data)
        arrays.dtype_of(self._data)  # Rejects strings and objects.

    @property
    def data(self) -> Array:
        """The wrapped array, tensor or variable."""
        return self._data

    @property
    def shape(self) -> tuple[int, ...]:
        """While tracing, an unknown length is None."""
        return tuple(self._data.shape)

    @property
    def ndim(self) -> int:
        return len(self._data.shape)

    @property
    def size(self) -> int:
        return math.prod(arrays.shape_of(self._data))

    @property
    def dtype(self) -> DType:
        """A NumPy dtype on both backends."""
        return arrays.dtype_of(self._data)

    @property
    def backend(self) -> Backend:
        return "tensorflow" if is_tf(self._data) else "numpy"

    @property
    def device(self) -> str:
        """Such as "CPU:0" or "GPU:1". Empty for a traced tensor that is not placed yet."""
        return str(self._data.device).rpartition("device:")[2] if is_tf(self._data) else "CPU:0"

    def numpy(self) -> np.ndarray[Any, Any]:
        """The wrapped array itself, or a copy of a TensorFlow value."""
        return np.asarray(self._data.numpy() if is_tf(self._data) else self._data)

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.numpy().item()

    def _store(self, value: Array) -> None:
        if isinstance(self._data, tf.Variable):
            self._data.assign(value)
        elif is_tf(self._data):
            self._data = value
        else:
            self._data[...] = value

    def __getitem__(self, key: Any) -> Tensor:
        return _read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if is_tf(self._data):
            self._store(_written(self, key, value).data)
        else:
            indexing.write(self._data, unwrap(key), unwrap(value))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a Tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any((self == value).numpy())) if _is_operand(value) else False

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"the truth of a Tensor of shape {self.shape} is ambiguous; use numeric.any or numeric.all"
            )
        return bool(self._data)

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        return operator.index(self.numpy())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        return f"Tensor({self._data!r})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False and (is_tf(self._data) or (dtype is not None and dtype != self.dtype)):
            raise ValueError(f"a {self.backend} Tensor of dtype {self.dtype} cannot give this array without a copy")
        return self.numpy().astype(self.dtype if dtype is None else dtype, copy=bool(copy))

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Array:
        # TensorFlow would truncate an array of floats to suit an integer operand. Refusing leads it to `__radd__`.
        adapts = dtype is not None and not is_tf(self._data) and _can_store(self.dtype, arrays.as_dtype(dtype))
        value = arrays.convert(self._data, True, arrays.as_dtype(dtype) if adapts else None)
        return tf.convert_to_tensor(value, dtype, name=name)

    # These three let a Tensor be an argument or a result of a tf.function.
    def __tf_tracing_type__(self, context: Any) -> Any:
        # What tf.function would build by itself, did it not take anything with `__array__` for an ndarray.
        return private.container_trace_type(Tensor, self._data, context)

    def __tf_flatten__(self) -> tuple[tuple[()], tuple[Array]]:
        return (), (self._data,)

    @classmethod
    def __tf_unflatten__(cls, metadata: tuple[()], components: tuple[Any]) -> Tensor:
        tensor = cls.__new__(cls)  # TensorFlow also passes specs through here.
        (tensor._data,) = components
        return tensor

    def __neg__(self) -> Tensor:
        return _negative(self)

    def __abs__(self) -> Tensor:
        return _absolute(self)

    __eq__ = _comparison(operator.eq)  # type: ignore[assignment]
    __ne__ = _comparison(operator.ne)  # type: ignore[assignment]
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)

    __add__ = _method(arithmetic.add)
    __radd__ = _reflected(arithmetic.add)
    __iadd__ = _in_place(arithmetic.add)
    __sub__ = _method(arithmetic.subtract)
    __rsub__ = _reflected(arithmetic.subtract)
    __isub__ = _in_place(arithmetic.subtract)
    __mul__ = _method(arithmetic.multiply)
    __rmul__ = _reflected(arithmetic.multiply)
    __imul__ = _in_place(arithmetic.multiply)
    __truediv__ = _method(arithmetic.divide)
    __rtruediv__ = _reflected(arithmetic.divide)
    __itruediv__ = _in_place(arithmetic.divide)
    __floordiv__ = _method(arithmetic.floor_divide)
    __rfloordiv__ = _reflected(arithmetic.floor_divide)
    __ifloordiv__ = _in_place(arithmetic.floor_divide)
    __pow__ = _method(arithmetic.power)
    __rpow__ = _reflected(arithmetic.power)
    __ipow__ = _in_place(arithmetic.power)
    __matmul__ = _method(arithmetic.matmul)
    __rmatmul__ = _reflected(arithmetic.matmul)
    __imatmul__ = _in_place(arithmetic.matmul)


_read = operation(indexing.read)
_written = operation(indexing.written)
_negative = operation(arithmetic.negative)
_absolute = operation(arithmetic.absolute)
