"""Small questions that several rewrites ask about values."""

import math

import numpy as np

from ..ir.values import Node, Value
from ..sizes.symbolic import Dim, same

MICROSOFT = "com.microsoft"
WINDOWED = frozenset(["Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize"])


def operands(node: Node) -> list[Value]:
    return [value for value in node.inputs if value is not None]


def made_by(value: Value, op: str) -> list[Value]:
    """The operands of the node that makes `value`, or none if that node is not an `op`."""
    return operands(value.producer) if value.producer is not None and value.producer.op == op else []


def attribute(value: Value, name: str) -> list[int]:
    """A list attribute of the node that makes `value`. It is empty if there is none."""
    return list(value.producer.attrs.get(name, ())) if value.producer is not None else []


def scalar(value: Value) -> float | None:
    """The number in a constant of one element."""
    return float(value.constant.item()) if value.constant is not None and value.constant.size == 1 else None


def near(number: float, wanted: float) -> bool:
    """Equal but for the rounding of a few float32 constants."""
    return math.isclose(number, wanted, rel_tol=5e-7)


def with_scalar(value: Value, op: str) -> tuple[Value, float] | None:
    """The two operands of a commutative `op`, if one is a number."""
    pair = made_by(value, op)
    for x, other in zip(pair, reversed(pair)):
        if (number := scalar(other)) is not None and other.rank <= x.rank:
            return x, number
    return None


def reduced_axes(node: Node) -> list[int]:
    """The axes of a Reduce node, counted from the front. There are none if they are not constant."""
    x, *rest = operands(node)
    return sorted(int(axis) % x.rank for axis in rest[0].constant) if rest and rest[0].constant is not None else []


def long_axes(shape: tuple[Dim, ...]) -> list[int]:
    """The axes whose size is not always 1."""
    return [axis for axis, size in enumerate(shape) if not same(size, 1)]


def along(array: np.ndarray, shape: tuple[Dim, ...], start: int, stop: int) -> np.ndarray | None:
    """`array`, broadcast to `shape`, as a vector over the axes from `start` to `stop`, if it varies on no other."""
    sizes = (1,) * (len(shape) - array.ndim) + array.shape
    block = [size for size in shape[start:stop] if isinstance(size, int)]
    if len(block) < stop - start or array.ndim > len(shape) or math.prod(sizes[start:stop]) != array.size:
        return None
    return np.broadcast_to(array.reshape(sizes[start:stop]), block).ravel()
