"""Ops that hand their input on unchanged."""

from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value


@translates("Identity", "Snapshot", "StopGradient", "DeepCopy", "DebugGradientIdentity")
def identity(b: Builder, x: Value) -> Value:
    return x


@translates("PreventGradient")
def prevent_gradient(b: Builder, x: Value, *, message: str) -> Value:
    del message  # For whoever asks for the gradient.
    return x


@translates("IdentityN")
def identity_n(b: Builder, xs: list[Value]) -> list[Value]:
    return xs
