"""Union-find. networkx has one, but importing that takes longer than rewriting most graphs."""

from collections.abc import Hashable, Iterable
from typing import Any


class DisjointSets:
    """`sets[item]` is the item that stands for its set. An item that was never joined to another stands for itself."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}
        self._sizes: dict[Hashable, int] = {}

    def __getitem__(self, item: Hashable) -> Any:
        while item in self._parents:
            item = self._parents[item]
        return item

    def union(self, first: Hashable, *others: Hashable) -> None:
        root, sizes = self[first], self._sizes
        for item in others:
            other = self[item]
            if other is not root and other != root:
                if sizes.get(root, 1) < sizes.get(other, 1):
                    root, other = other, root
                self._parents[other], sizes[root] = root, sizes.get(root, 1) + sizes.pop(other, 1)

    def partition(self, items: Iterable[Any]) -> list[list[Any]]:
        """The items by their sets, in the order given."""
        groups: dict[Hashable, list[Any]] = {}
        for item in items:
            groups.setdefault(self[item], []).append(item)
        return list(groups.values())
