"""Groups links into chains, so that the graph of chains and other nodes has no cycle.

Each link gets a stage. A path that leaves the chains, or that cannot stay in registers, leads to a later stage, so the
links of one stage can always be joined.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..basics.disjoint_sets import DisjointSets
from ..ir.values import Node
from ..rewrites import Graph
from ..rewrites.matching import operands
from ..sizes.symbolic import Shape, product
from . import grids
from .links import Link

_LONGEST = 256
#: Below this many elements a node costs more to start than to run, so even unrelated ones are joined.
_TINY = 1024


class Group(NamedTuple):
    links: list[Link]  # In order.
    grid: Shape


def group_links(graph: Graph, links: dict[Node, Link]) -> list[Group]:
    """Each group comes after those that it reads."""
    stages, sets = _stages(graph, links), DisjointSets()
    for node, link in links.items():
        stage, size = stages[node], product(link.grid)
        related: list[Any] = [each for each in link.feeders if each and stages[each.node] == stage]
        related += [(stage, link.dtype, read.base) for read in link.reads if read.whole and read.base.known is None]
        if isinstance(size, int) and size <= _TINY:
            related.append((stage, link.dtype, size))
        sets.union(link, *related)
    members = defaultdict(list)
    for link in links.values():
        members[sets[link]].append(link)
    return [group for each in sorted(members.values(), key=lambda each: stages[each[0].node]) for group in _runs(each)]


def _sources(node: Node, links: dict[Node, Link]) -> Iterator[tuple[Node, bool]]:
    """The nodes that `node` reads, and whether each could be in its chain."""
    link = links.get(node)
    reads = zip([read.base for read in link.reads], link.feeders) if link else [(x, None) for x in operands(node)]
    return ((value.producer, feeder is not None) for value, feeder in reads if value.producer)


def _stages(graph: Graph, links: dict[Node, Link]) -> dict[Node, float]:
    """As early as can be, except that a link waits for its first reader if it can then be in that one's chain."""
    stages: dict[Node, float] = {}
    for node in graph.nodes:
        after = (stages.get(source, 0) + (source in links and not joins) for source, joins in _sources(node, links))
        stages[node] = max(after, default=0)
    latest: dict[Node, float] = {value.producer: math.inf for value in graph.outputs.values() if value.producer}
    first_reader: dict[Node, float] = {}
    for node in reversed(graph.nodes):
        if node not in latest:  # Chains read through it.
            continue
        if node not in links or first_reader.get(node) == latest[node]:
            stages[node] = latest[node]
        for source, joins in _sources(node, links):
            latest[source] = min(latest.get(source, math.inf), stages[node] - (source in links and not joins))
            if joins:
                first_reader[source] = min(first_reader.get(source, math.inf), stages[node])
    return stages


def _runs(links: list[Link]) -> Iterator[Group]:
    """Cut a sequence wherever the next link fits no common grid."""
    run, grid = [links[0]], links[0].grid
    for link in links[1:]:
        finer = grids.common(grid, link.grid)
        if finer is None or not grids.is_efficient(finer) or len(run) == _LONGEST:
            yield Group(run, grid)
            run, finer = [], link.grid
        run.append(link)
        grid = finer
    yield Group(run, grid)
