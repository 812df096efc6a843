"""Checks on ranks and compile-time operands that the ops which move data have in common."""

from collections.abc import Sequence

from ..basics.errors import Unsupported, require
from ..ir.values import Static, Value
from ..sizes.symbolic import Dim


def require_scalar(operand: Value | Static, name: str) -> None:
    require(operand.rank == 0, f"{name} must be a scalar, got shape {list(operand.shape)}")


def require_shape(shape: Sequence[Dim], expected: Sequence[Dim], name: str) -> None:
    require(list(shape) == list(expected), f"{name} must have shape {list(expected)}, got {list(shape)}")


def limit_rank(rank: int, limit: int) -> None:
    """Many of TensorFlow's kernels raise above some rank, which may depend on its version."""
    if rank > limit:
        raise Unsupported(f"needs rank {limit} or less, got {rank}")


def scalar(operand: Static, name: str) -> Dim:
    require_scalar(operand, name)
    return operand.item()


def vector(operand: Static, name: str, length: int | None = None) -> list[Dim]:
    require(operand.rank == 1, f"{name} must be a vector, got shape {list(operand.shape)}")
    require(length in (None, operand.shape[0]), f"{name} must have {length} elements, got {operand.shape[0]}")
    return operand.dims()


def sizes(items: list[Dim], name: str) -> list[Dim]:
    require(all(item >= 0 for item in items), f"{name} must not be negative, got {items}")
    return items


def margins(operand: Static, name: str, axes: int) -> list[tuple[Dim, Dim]]:
    """A (before, after) pair of sizes for each axis."""
    require_shape(operand.shape, (axes, 2), name)
    widths = sizes(operand.dims(), name)
    return list(zip(widths[::2], widths[1::2]))
