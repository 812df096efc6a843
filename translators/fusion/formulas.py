"""ONNX's elementwise ops, written in the kernel language."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from .. import tuning
from ..basics.dtypes import BFLOAT16, FLOAT16, FLOAT32, HALVES
from ..ir import philox
from ..ir.values import Node
from ..kernels.terms import NAMES, Expression, where
from ..rewrites.matching import operands, scalar
from ..sizes.symbolic import hint

#: The type of the buffer for each type of tensor. A kernel only moves and converts numbers of half precision.
HELD_AS = NAMES | dict.fromkeys(HALVES, "uint16")
_EXPONENTS = (-2, -1, 1, 2, 3, 4)
#: The C library computes these one number at a time, and ORT may have a faster kernel.
_BY_LIBRARY = frozenset("Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan".split())  # noqa: SIM905


def has_formula(node: Node) -> bool:
    if node.domain or node.op not in _FORMULAS or None in node.inputs:
        return False
    inputs, y = operands(node), node.outputs[0]
    if not all(x.dtype in NAMES for x in (*inputs, y)):
        return node.op == "Cast" and (inputs[0].dtype, y.dtype) in _HALF_CASTS
    if node.op in _BY_LIBRARY or node.op == "Gelu":
        return hint(y.size) <= tuning.SMALL_TENSOR
    if node.op == "Pow":
        return y.dtype.kind == "f" and (inputs[1].dtype == y.dtype or scalar(inputs[1]) in _EXPONENTS)
    return True


def formula(node: Node) -> Callable[..., Expression]:
    """It takes the node's operands."""
    if node.op == "Cast":
        old, new = operands(node)[0].dtype, node.outputs[0].dtype
        return _HALF_CASTS.get((old, new)) or (lambda x: x.cast(NAMES[new]))
    return partial(_FORMULAS[node.op], **node.attrs)


def _power(x: Expression, exponent: Expression) -> Expression:
    if exponent.number not in _EXPONENTS:
        return x.call("pow", exponent)
    return reduce(operator.mul, [x if exponent.number > 0 else 1 / x] * int(abs(exponent.number)))


def _remainder(x: Expression, y: Expression, fmod: int = 0) -> Expression:
    if x.kind == "f":
        return x.call("fmod", y)
    rest = x.apply("rem", y)
    return rest if fmod or x.kind == "u" else where(~rest.equal(0) & ((rest ^ y) < 0), rest + y, rest)


def _shift(x: Expression, count: Expression, direction: str) -> Expression:
    bits = int(x.dtype.removeprefix("uint"))
    return where(count < bits, x << count if direction == "LEFT" else x >> count, 0)


def _sign(x: Expression) -> Expression:
    return where(x > 0, 1, where(x < 0, -1, x))


def _elu(x: Expression, alpha: float = 1.0) -> Expression:
    return where(x < 0, (x.apply("exp") - 1) * alpha, x)


def _softplus(x: Expression) -> Expression:
    small = (-abs(x)).apply("exp")
    rounded = small + 1
    return x.apply("max", 0) + (rounded.apply("log") + (small - (rounded - 1)) / rounded)


def _hard_sigmoid(x: Expression, alpha: float = 0.2, beta: float = 0.5) -> Expression:
    return (x * alpha + beta).apply("max", 0).apply("min", 1)


def _gelu(x: Expression, approximate: str = "none") -> Expression:
    if approximate == "tanh":
        return x * 0.5 * ((x * (x * x * 0.044715 + 1) * math.sqrt(2 / math.pi)).apply("tanh") + 1)
    return x * 0.5 * ((x * math.sqrt(0.5)).apply("erf") + 1)


def _is_infinite(x: Expression, detect_negative: int = 1, detect_positive: int = 1) -> Expression:
    ends = [end for end, wanted in ((-math.inf, detect_negative), (math.inf, detect_positive)) if wanted]
    return reduce(operator.or_, map(x.equal, ends), x.terms.constant(False, "bool"))


def _clip(x: Expression, low: Expression | None = None, high: Expression | None = None) -> Expression:
    """As in ORT, a NaN bound is ignored."""
    x = x if low is None else where(low > x, low, x)
    return x if high is None else where(high < x, high, x)


def _to_float16(x: Expression) -> Expression:
    size = abs(x)
    bits = size.bitcast("int32")
    denormal = (size + 0.5).bitcast("int32") - (126 << 23)  # The sum rounds to its last place.
    normal = (bits + (0xFFF - (112 << 23)) + ((bits >> 13) & 1)) >> 13
    large = where(x.equal(x), bits.like(0x7C00), 0x7E00)
    half = where(size < 2.0**-14, denormal, where(size < 65536, normal, large))
    return (half | ((x.bitcast("int32") >> 16) & 0x8000)).cast("uint16")


def _from_float16(half: Expression) -> Expression:
    bits = half.cast("int32")
    size = bits & 0x7FFF
    normal = (size << 13) + where(size < 0x7C00, size.like(112 << 23), 224 << 23)
    size = where(size < 0x400, (size.cast("float32") * 2.0**-24).bitcast("int32"), normal)
    return (size | ((bits & 0x8000) << 16)).bitcast("float32")


def _to_bfloat16(x: Expression) -> Expression:
    bits = x.bitcast("uint32")
    return where(x.equal(x), (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0).cast("uint16")


_HALF_CASTS: dict[tuple[np.dtype, np.dtype], Callable[[Expression], Expression]] = {
    (FLOAT32, FLOAT16): _to_float16,
    (FLOAT16, FLOAT32): _from_float16,
    (FLOAT32, BFLOAT16): _to_bfloat16,
    (BFLOAT16, FLOAT32): lambda half: (half.cast("uint32") << 16).bitcast("float32"),
}


def _applying(op: str) -> Callable[..., Expression]:
    return lambda x: x.apply(op)


def _calling(name: str) -> Callable[..., Expression]:
    return lambda x: x.call(name)


def _folding(op: str) -> Callable[..., Expression]:
    return lambda *xs: reduce(lambda x, y: x.apply(op, y), xs)


_FORMULAS: dict[str, Callable[..., Expression]] = {
    **{op: _applying(op.lower()) for op in "Cos Erf Exp Floor Log Round Sin Sqrt Tanh".split()},  # noqa: SIM905
    **{op: _folding(op.lower()) for op in "Add And Div Equal Less Max Min Mul Or Sub Xor".split()},  # noqa: SIM905
    **{f"Bitwise{op}": _folding(op.lower()) for op in ("And", "Or", "Xor")},
    **{op: _calling(op.lower()) for op in _BY_LIBRARY},
    "Abs": operator.abs,
    "BitShift": _shift,
    "BitwiseNot": operator.invert,
    "Cast": Expression.cast,
    "Ceil": lambda x: -(-x).apply("floor"),
    "Clip": _clip,
    "Elu": _elu,
    "Gelu": _gelu,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
    "IsInf": _is_infinite,
    "IsNaN": lambda x: ~x.equal(x),
    "LeakyRelu": lambda x, alpha=0.01: where(x < 0, x * alpha, x),
    "LessOrEqual": operator.le,
    "Mod": _remainder,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Pow": _power,
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: x.apply("max", 0),
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: _elu(x, alpha) * gamma,
    "Sigmoid": lambda x: 1 / ((-x).apply("exp") + 1),
    "Sign": _sign,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (abs(x) + 1),
    "Sum": _folding("add"),
    "Where": where,
    philox.OP: lambda key, low, high, word: key.apply(f"philox{word}", low, high).cast("uint32"),
}
