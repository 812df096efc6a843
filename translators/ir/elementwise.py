"""ONNX's elementwise ops: their broadcasting, and their values where the operands are known at compile time."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..basics.errors import Invalid
from ..sizes import symbolic
from ..sizes.symbolic import Dim, Shape, same

PREDICATES = frozenset(["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsInf", "IsNaN"])
OPS = PREDICATES | frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Clip Cos
    Cosh Div Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Max Min Mish Mod Mul Neg Not Or Pow PRelu
    Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh Where Xor""".split()  # noqa: SIM905
)


def broadcast(*shapes: Sequence[Dim]) -> Shape:
    """The shape that `shapes` broadcast to. Raises `Invalid` if they do not."""

    def merge(left: Dim, right: Dim) -> Dim:
        if left is right:
            return left
        if same(left, 1) or same(right, 1):
            return right if same(left, 1) else left
        if left == right:
            return left if isinstance(left, int) else right
        if left == 1 or right == 1:
            return right if left == 1 else left
        raise Invalid(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")

    ranked = [shape for shape in shapes if len(shape)]
    if len(ranked) < 2:
        return tuple(ranked[0] if ranked else ())
    rank = max(map(len, shapes))
    return tuple(reduce(merge, sizes) for sizes in zip(*((1,) * (rank - len(s)) + tuple(s) for s in shapes)))


def _divide(x: np.ndarray, y: np.ndarray) -> Any:
    if x.dtype.kind == "f":
        return x / y
    return x // y + ((x % y != 0) & ((x < 0) != (y < 0))).astype(x.dtype)


_NUMERIC: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *xs: reduce(np.maximum, xs),
    "Min": lambda *xs: reduce(np.minimum, xs),
    "Mod": lambda x, y, fmod=0: np.fmod(x, y) if fmod else np.mod(x, y),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Sum": lambda *xs: reduce(np.add, xs),
    "Where": np.where,
    "Xor": np.logical_xor,
}


def _truncate(x: Dim, y: Dim) -> Dim:
    return x // y if (x >= 0) == (y > 0) else -(-x // y)


_SYMBOLIC: dict[str, Callable[..., Any]] = {
    **_NUMERIC,
    "Div": np.frompyfunc(_truncate, 2, 1),
    "Max": lambda *xs: reduce(np.frompyfunc(symbolic.maximum, 2, 1), xs),
    "Min": lambda *xs: reduce(np.frompyfunc(symbolic.minimum, 2, 1), xs),
    "Mod": lambda x, y, fmod=0: x - _SYMBOLIC["Div"](x, y) * y if fmod else x % y,
}


def fold(op: str, arrays: Sequence[np.ndarray], attrs: dict[str, Any]) -> Any:
    """What ONNX Runtime would compute, or None to leave it to ONNX Runtime."""
    if op not in _NUMERIC:
        return None
    if any(array.dtype == object for array in arrays):
        # As arrays of one or more axes, so that NumPy never unwraps a symbolic scalar.
        return _SYMBOLIC[op](*(np.atleast_1d(array).astype(object) for array in arrays), **attrs)
    with np.errstate(all="ignore"):
        return _NUMERIC[op](*arrays, **attrs)
