"""Decides which nodes share a sweep and which a kernel, so that the graph of kernels and other nodes has no cycle.

Each node gets a stage. A path that leaves the kernels, or that cannot stay in registers, leads to a later stage, so the
links of one stage can always be joined.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from networkx.utils import UnionFind

from .. import tuning
from ..ir.values import Body, Node, Value, ordered
from ..rewrites.matching import operands
from ..sizes.symbolic import Shape, hint, product, same
from . import grids
from .formulas import HELD_AS
from .links import COPY, Link, Setting, find_links
from .views import has_known_shape


class Group(NamedTuple):
    """What becomes one sweep."""

    links: list[Link]  # In order.
    grid: Shape


class Control(NamedTuple):
    """A loop or a branch, all of whose nodes a kernel takes. A grouping's results copy its body's outputs."""

    node: Node
    groupings: list[Grouping]


Piece = Group | Control


class Grouping:
    def __init__(self, results: Sequence[Value], nodes: Sequence[Node], setting: Setting, excluded: set[Node]) -> None:
        self.results = results
        self._links = find_links(nodes, setting, excluded)
        self._controls = {n: each for n in nodes if n.op in ("Loop", "If") and (each := _as_control(n, setting))}
        needed, self.nodes = set(results), list[Node]()
        for node in reversed(nodes):  # Less those that kernels read through.
            if not needed.isdisjoint(node.outputs):
                self.nodes.append(node)
                if node in self._links:
                    self._links[node] = [link for link in self._links[node] if link.result in needed]
                needed.update(value for value, _ in self._reads(node))
        self.nodes.reverse()
        self._sources = {node: self._find_sources(node) for node in self.nodes}
        self._stages = self._find_stages()

    def takes(self, node: Node) -> bool:
        return node in self._links or node in self._controls

    def pieces(self) -> list[Piece]:
        """Each comes after those that it reads."""
        links, stages, sets = (
            [link for n in self.nodes for link in self._links.get(n, ())],
            self._stages,
            UnionFind(),
        )
        for link in links:
            stage, size = stages[link.node], link.size
            related: list[Any] = [*self._joined(link)]
            if size > tuning.SMALL_TENSOR:  # Smaller ones are better kept apart, so that more sweeps are alike.
                related += [(stage, read.base) for read in link.reads if read.whole and read.base.known is None]
            elif not link.grid:
                related.append((stage, "scalars"))
            sets.union(link, *related)
        members = defaultdict(list)
        for link in links:
            members[sets[link]].append(link)
        found: list[Piece] = [group for each in members.values() for group in _runs(each)]
        found += [self._controls[node] for node in self.nodes if node in self._controls]
        return sorted(found, key=lambda piece: stages[nodes_of(piece)[0]])

    def kernels(self) -> list[list[Piece]]:
        """A piece is a kernel by itself, unless it shares a node with another, or both are small."""
        pieces, sets, stages = self.pieces(), UnionFind(), self._stages
        for piece in pieces:
            nodes = nodes_of(piece)
            sets.union(*nodes)
            if isinstance(piece, Group):  # A run that was cut stays in one kernel.
                sets.union(*nodes, *(feeder.node for link in piece.links for feeder in self._joined(link)))
        large = {sets[nodes_of(piece)[0]] for piece in pieces if not _is_small(piece)}
        small = {node for piece in pieces for node in nodes_of(piece) if sets[node] not in large}
        for node in self.nodes:
            if node in small:
                sets.union(node, ("small", stages[node]))
        self._join_small(small, sets)
        members = defaultdict(list)
        for piece in pieces:
            members[sets[nodes_of(piece)[0]]].append(piece)
        return list(members.values())

    def _joined(self, link: Link) -> list[Link]:
        return [each for each in link.feeders if each and self._stages[each.node] == self._stages[link.node]]

    def _join_small(self, small: set[Node], sets: UnionFind) -> None:
        """Those of successive stages join too, unless a path between them passes a node that is not small."""
        by_stage: dict[float, list[Node]] = defaultdict(list)
        for node in self.nodes:
            by_stage[self._stages[node]].append(node)
        inside: set[Node] = set()  # The kernel that is growing.
        after: set[Node] = set()  # The other nodes that need it.
        for _, nodes in sorted(by_stage.items()):
            for node in nodes:
                sources = [source for source, _ in self._sources[node]]
                if not after.isdisjoint(sources) or (node not in small and not inside.isdisjoint(sources)):
                    after.add(node)
            # A kernel needs what any of its nodes needs.
            waiting = {sets[node] for node in nodes if node in after}
            for node in nodes:
                if sets[node] in waiting or not after.isdisjoint(source for source, _ in self._sources[node]):
                    after.add(node)
            if newcomers := [node for node in nodes if node in small]:
                if inside and after.isdisjoint(newcomers):
                    sets.union(newcomers[0], next(iter(inside)))
                else:
                    inside, after = set(), set()
                inside.update(newcomers)

    def _reads(self, node: Node) -> Iterable[tuple[Value, Link | None]]:
        if node not in self._links:
            return [(x, None) for x in operands(node)]
        return [(read.base, feeder) for link in self._links[node] for read, feeder in zip(link.reads, link.feeders)]

    def _find_sources(self, node: Node) -> list[tuple[Node, bool]]:
        """The nodes that `node` reads, and whether it needs a later stage than each."""
        return [
            (x.producer, feeder is None and self.takes(x.producer)) for x, feeder in self._reads(node) if x.producer
        ]

    def _find_stages(self) -> dict[Node, float]:
        """As early as can be, except that a link waits for its first reader if it can then be in that one's sweep."""
        stages: dict[Node, float] = {}
        sources = self._sources
        for node in self.nodes:
            stages[node] = max((stages[source] + later for source, later in sources[node]), default=0)
        latest: dict[Node, float] = {value.producer: math.inf for value in self.results if value.producer}
        first_reader: dict[Node, float] = {}
        for node in reversed(self.nodes):
            if not self.takes(node) or first_reader.get(node) == latest[node]:
                stages[node] = latest[node]
            for source, later in sources[node]:
                latest[source] = min(latest.get(source, math.inf), stages[node] - later)
                if self.takes(source) and not later:
                    first_reader[source] = min(first_reader.get(source, math.inf), stages[node])
        return stages


def nodes_of(piece: Piece) -> list[Node]:
    return [piece.node] if isinstance(piece, Control) else list(dict.fromkeys(link.node for link in piece.links))


def _is_small(piece: Piece) -> bool:
    """It takes less time than ORT needs to start a few nodes."""
    if isinstance(piece, Control):
        return False
    most = tuning.PRODUCT_IN_BODY if piece.links[0].combine == "dot" else tuning.SMALL_TENSOR
    return hint(product(piece.grid)) <= most


def _as_control(node: Node, setting: Setting) -> Control | None:
    states = len(node.bodies[0].inputs) - 2 if node.op == "Loop" else len(node.outputs)
    # A list of unknown length can only be an output of the kernel.
    lists = [] if setting is Setting.KERNEL else node.outputs[states:]
    values = [*operands(node), *(y for y in node.outputs if y not in lists)]
    values += [x for body in node.bodies for x in (*body.inputs, *body.outputs)]
    if not all(x.dtype in HELD_AS and has_known_shape(x) for x in values):
        return None
    groupings = []
    for body in node.bodies:
        groupings.append(grouping := _grouping_of(node, body))
        if not all(map(grouping.takes, grouping.nodes)):
            return None
    return Control(node, groupings)


def _grouping_of(node: Node, body: Body) -> Grouping:
    """A loop's condition is left out if the body only hands it on."""
    copies = []
    for x in body.outputs[1:] if node.op == "Loop" and body.outputs[0] is body.inputs[1] else body.outputs:
        copy = Node(COPY, [x], {}, origin=node.origin)
        copy.outputs = [x.b.value(x.dtype, x.shape, producer=copy)]
        copies += copy.outputs
    return Grouping(copies, ordered(copies), Setting.KERNEL, set())


def _runs(links: list[Link]) -> Iterator[Group]:
    """Cut a sequence wherever the next link fits no common grid."""
    run, grid, rolling = [links[0]], links[0].grid, _rolling(links[0])
    for link in links[1:]:
        finer, rolling = grids.common(grid, link.grid), rolling + _rolling(link)
        if finer is None or len(run) == tuning.LONGEST_SWEEP or any(_cuts_axis(*each, finer) for each in rolling):
            yield Group(run, grid)
            run, finer, rolling = [], link.grid, _rolling(link)
        run.append(link)
        grid = finer
    yield Group(run, grid)


def _rolling(link: Link) -> list[tuple[Shape, Shape]]:
    return [(read.shifts, link.grid) for read in link.reads if read.shifts]


def _cuts_axis(shifts: Shape, grid: Shape, finer: Shape) -> bool:
    return sum(not same(shift, 0) for shift in grids.refine(shifts, grid, finer)) > 1
