"""Comparisons, boolean logic and selection."""

from ..basics.dtypes import BOOL, INT64, PARTS, UINT64
from ..basics.errors import Invalid, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.elementwise import broadcast
from ..ir.values import Value
from .complex import parts
from .operands import broadcast_shape, require_same_shape


def _register(op: str, onnx_op: str) -> None:
    @translates(op)
    def binary(b: Builder, x: Value, y: Value) -> Value:
        broadcast_shape(x, y)
        return getattr(b, onnx_op)(x, y)


_register("Less", "Less")
_register("LessEqual", "LessOrEqual")
_register("Greater", "Greater")
_register("GreaterEqual", "GreaterOrEqual")
_register("LogicalAnd", "And")
_register("LogicalOr", "Or")
_register("BitwiseAnd", "BitwiseAnd")
_register("BitwiseOr", "BitwiseOr")
_register("BitwiseXor", "BitwiseXor")


@translates("LogicalNot")
def logical_not(b: Builder, x: Value) -> Value:
    return ~x


@translates("Equal")
def equal(b: Builder, x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    if not incompatible_shape_error:
        try:
            broadcast(x.shape, y.shape)
        except Invalid:
            return b.const(False)
    broadcast_shape(x, y)
    return b.And(*map(b.Equal, parts(b, x), parts(b, y))) if x.dtype in PARTS else b.Equal(x, y)


@translates("NotEqual")
def not_equal(b: Builder, x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    return ~equal(b, x, y, incompatible_shape_error=incompatible_shape_error)


@translates("ApproximateEqual")
def approximate_equal(b: Builder, x: Value, y: Value, *, tolerance: float) -> Value:
    require_same_shape(x, y)
    return b.Abs(x - y) <= tolerance


@translates("Select")
def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    require_same_shape(x, y)
    if condition.rank == 1 and x.rank > 1:
        require(condition.shape[0] == x.shape[0], f"{condition.shape[0]} conditions cannot pick {x.shape[0]} rows")
        condition = b.unsqueeze(condition, *range(1, x.rank))
    elif condition.rank:
        require_same_shape(condition, x)
    return select_v2(b, condition, x, y)


@translates("SelectV2")
def select_v2(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    shape = broadcast_shape(condition, x, y, most_runs=8)
    if condition.constant is not None and (condition.constant.all() or not condition.constant.any()):
        return b.expand(x if condition.constant.all() else y, shape)
    if x.dtype == BOOL:
        return (condition & x) | (~condition & y)
    if x.dtype == UINT64:  # It has no kernel, and no wider type.
        return b.cast(b.Where(condition, b.cast(x, INT64), b.cast(y, INT64)), UINT64)
    return b.Where(condition, x, y)
