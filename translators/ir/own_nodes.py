"""Makes the nodes of tfbridge's own domain."""

import math
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..sizes.symbolic import Dim, Shape, Symbolic, same
from .builder import Builder
from .values import Node, Value

DOMAIN = "tfbridge"


def own_node(
    b: Builder,
    op: str,
    inputs: Sequence[Value],
    outputs: Iterable[tuple[Shape, np.dtype]],
    work: Dim | None = None,
    /,
    **lists: Iterable[Dim],
) -> list[Value]:
    """Each attribute is a list of integers. Those that are symbolic come to the kernel in one more input.

    `work`, in multiplications, decides whether the session gets threads.
    """
    symbols: list[Symbolic] = []

    def encoded(item: Dim) -> int:
        if not isinstance(item, Symbolic):
            return int(item)
        if not any(same(item, symbol) for symbol in symbols):
            symbols.append(item)
        return -1 - next(index for index, symbol in enumerate(symbols) if same(item, symbol))

    attrs: dict[str, Any] = {name: list(map(encoded, items)) for name, items in lists.items()}
    attrs["symbols"] = [len(inputs), len(symbols)]
    if work is not None:
        attrs["work"] = math.inf if isinstance(work, Symbolic) else float(work)
    node = Node(op, [*inputs, *([b.dims(symbols)] if symbols else [])], attrs, DOMAIN, b.scope.node)
    node.outputs = [b.value(dtype, shape, producer=node) for shape, dtype in outputs]
    return node.outputs


def real_bits(number: float) -> int:
    """A float64 as an item of an attribute."""
    return struct.unpack("q", struct.pack("d", number))[0]
