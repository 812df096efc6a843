"""Decides which of a cluster's nodes may compute in lower precision."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase

from ..graphdef import nodes
from ..graphdef.nodes import NodeDef
from ..graphdef.subgraph import Subgraph
from ..ir.values import Node

_PRODUCT = re.compile(r"MatMul|Einsum|Conv(?!ert)")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradient_tape|gradients)(_\d+)?/")

#: Rewrites fold these into the product before them, which then has the last one's name.
_FOLDED = re.compile(
    r"Add|AddN|AddV2|BiasAdd|Div|RealDiv|Mul|Sub|_?FusedBatchNorm.*|ExpandDims|Identity|Reshape|Squeeze|Transpose"
)


class Selection:
    def __init__(self, subgraph: Subgraph, patterns: Collection[str]) -> None:
        """A pattern excludes the nodes in whose names it matches one or more whole parts between slashes."""
        self._products = _with_folded(subgraph, lambda node: bool(_PRODUCT.search(node.op)))
        self.excluded = _with_folded(subgraph, lambda node: any(_matches(node.name, each) for each in patterns))

    def allows(self, node: Node) -> bool:
        return node.origin not in self.excluded

    def is_layer(self, node: Node) -> bool:
        """Whether the program asked for this product. Others spell a Fourier transform or a resize, and stay exact."""
        return node.origin in self._products and self.allows(node)


def computes_gradients(subgraph: Subgraph) -> bool:
    return any(_GRADIENT_SCOPE.search(node.name) for node in subgraph.graph.node)


def has_convolutions(subgraph: Subgraph) -> bool:
    return any("Conv" in node.op for node in subgraph.graph.node)


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(f"/{name}/", f"*/{pattern.strip('/')}/*")


def _with_folded(subgraph: Subgraph, chosen: Callable[[NodeDef], bool]) -> set[str]:
    """The names of the chosen nodes, and of those that may have taken their place."""
    sources = {node.name: {name for name, _ in nodes.data_inputs(node)} for node in subgraph.graph.node}
    readers = Counter(name for names in sources.values() for name in names)
    found: set[str] = set()
    for node in subgraph.graph.node:
        if chosen(node) or (_FOLDED.fullmatch(node.op) and any(readers[n] == 1 for n in sources[node.name] & found)):
            found.add(node.name)
    return found
