"""Makes the nodes of tfbridge's own domain."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..builder import Builder
from ..ir import Node, Value
from ..symbolic import Dim, Shape, Symbolic, same

DOMAIN = "tfbridge"


def own_node(
    b: Builder, op: str, inputs: Sequence[Value], outputs: Iterable[tuple[Shape, np.dtype]], **lists: Iterable[Dim]
) -> list[Value]:
    """Each attribute is a list of integers. Those that are symbolic come to the kernel in one more input."""
    symbols: list[Symbolic] = []

    def encoded(item: Dim) -> int:
        if not isinstance(item, Symbolic):
            return int(item)
        if not any(same(item, symbol) for symbol in symbols):
            symbols.append(item)
        return -1 - next(index for index, symbol in enumerate(symbols) if same(item, symbol))

    attrs = {name: list(map(encoded, items)) for name, items in lists.items()}
    attrs["symbols"] = [len(inputs), len(symbols)]
    node = Node(op, [*inputs, *([b.dims(symbols)] if symbols else [])], attrs, DOMAIN, b.scope.node)
    node.outputs = [b.value(dtype, shape, producer=node) for shape, dtype in outputs]
    return node.outputs
