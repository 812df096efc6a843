"""A directed graph in two dictionaries. networkx takes longer to import than most graphs take to rewrite."""

import heapq
from collections import deque
from collections.abc import Hashable, Iterable
from typing import Any

from ...translators.basics.disjoint_sets import DisjointSets


class Digraph:
    """`pred` and `succ` give each node's neighbours, in the order in which the edges were added."""

    def __init__(self, nodes: Iterable[Hashable] = (), edges: Iterable[tuple[Hashable, Hashable]] = ()) -> None:
        self.pred: dict[Any, dict[Any, None]] = {node: {} for node in nodes}
        self.succ: dict[Any, dict[Any, None]] = {node: {} for node in self.pred}
        self.add_edges(edges)

    def add_edges(self, edges: Iterable[tuple[Hashable, Hashable]]) -> None:
        pred, succ = self.pred, self.succ
        for source, target in edges:
            if source not in pred:
                pred[source], succ[source] = {}, {}
            if target not in pred:
                pred[target], succ[target] = {}, {}
            pred[target][source] = succ[source][target] = None

    def remove(self, node: Hashable) -> None:
        for source in self.pred.pop(node):
            del self.succ[source][node]
        for target in self.succ.pop(node):
            del self.pred[target][node]

    def edges(self) -> Iterable[tuple[Any, Any]]:
        return ((source, target) for source, targets in self.succ.items() for target in targets)

    def copy(self) -> "Digraph":
        result = Digraph()
        result.pred = {node: each.copy() for node, each in self.pred.items()}
        result.succ = {node: each.copy() for node, each in self.succ.items()}
        return result

    def order(self, by_name: bool = False) -> list[Any]:
        """Topological: breadth first, or with the least of the nodes that are ready first. A cycle raises."""
        waiting = {node: len(sources) for node, sources in self.pred.items()}
        first = [node for node, count in waiting.items() if not count]
        ready: Any = sorted(first) if by_name else deque(first)
        pop: Any = heapq.heappop if by_name else deque.popleft
        push: Any = heapq.heappush if by_name else deque.append
        order = []
        while ready:
            order.append(node := pop(ready))
            for target in self.succ[node]:
                waiting[target] -= 1
                if not waiting[target]:
                    push(ready, target)
        if len(order) < len(waiting):
            raise ValueError("the graph has a cycle")
        return order

    def is_acyclic(self) -> bool:
        try:
            self.order()
        except ValueError:
            return False
        return True

    def components(self, nodes: Iterable[Hashable]) -> list[list[Any]]:
        """These nodes, in the groups that edges among them join."""
        chosen, sets = dict.fromkeys(nodes), DisjointSets()
        for node in chosen:
            sets.union(node, *(source for source in self.pred[node] if source in chosen))
        return sets.partition(chosen)
