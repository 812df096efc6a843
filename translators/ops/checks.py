"""Ops that raise on bad values. They become guards: TensorFlow runs a call that fails one, and raises its own error."""

from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from ..lookup.dispatch import widen
from .data_guards import guard_finite
from .shape_operands import require_scalar


@translates("Assert")
def assert_true(b: Builder, condition: Value, data: list[Value], *, summarize: int) -> list[Value]:
    del data, summarize  # For the message.
    require_scalar(condition, "the condition")
    b.guard(condition, "its condition to hold")
    return []


@translates("CheckNumerics", "CheckNumericsV2", widens=False)  # A finite float32 may be infinite in a half type.
def check_numerics(b: Builder, x: Value, *, message: str) -> Value:
    del message
    guard_finite(b, widen(b, x))
    return x
