"""Contracts edges of an acyclic graph without making a cycle."""

from collections.abc import Callable, Hashable, Mapping

import networkx as nx
from networkx.utils import UnionFind

from ...translators import tuning


class Contraction:
    """Keeps a topological order, so that each search for a cycle stays between the edge's two ends."""

    def __init__(self, graph: nx.DiGraph) -> None:
        self._graph = graph
        self._groups = UnionFind()
        order = list(nx.topological_sort(graph))
        # Sources first and sinks last: there, no search meets them.
        order.sort(key=lambda node: bool(graph.pred[node]) + (bool(graph.pred[node]) and not graph.succ[node]))
        self._rank = {node: position for position, node in enumerate(order)}

    def group(self, node: Hashable) -> Hashable:
        return self._groups[node]

    def contract(self, source: Hashable, target: Hashable) -> bool:
        """Merge the groups at the ends of an edge, unless another path joins them."""
        graph, rank = self._graph, self._rank
        source, target = self._groups[source], self._groups[target]
        if source == target:
            return False
        later = self._between(source, target, graph.succ, lambda node: rank[node] < rank[target])
        if later is None:
            return False
        earlier = self._between(target, source, graph.pred, lambda node: rank[node] > rank[source])
        if earlier is None:
            return False
        self._groups.union(source, target)
        kept = self._groups[source]
        gone = target if kept == source else source
        slots = sorted(rank[node] for node in (*earlier, source, target, *later))
        moved = [*sorted(earlier, key=rank.__getitem__), kept, gone, *sorted(later, key=rank.__getitem__)]
        rank.update(zip(moved, slots))
        graph.add_edges_from([(node, kept) for node in graph.pred[gone] if node != kept])
        graph.add_edges_from([(kept, node) for node in graph.succ[gone] if node != kept])
        graph.remove_node(gone)
        return True

    @staticmethod
    def _between(start: Hashable, end: Hashable, edges: Mapping, inside: Callable[[Hashable], bool]) -> set | None:
        """What `start` reaches inside the window, or None if that leads to `end`."""
        pending = [node for node in edges[start] if inside(node)]
        found = set(pending)
        while pending:
            neighbours = edges[pending.pop()]
            if end in neighbours or len(found) > tuning.LONGEST_CYCLE_SEARCH:
                return None
            fresh = [node for node in neighbours if node not in found and inside(node)]
            found.update(fresh)
            pending += fresh
        return found
