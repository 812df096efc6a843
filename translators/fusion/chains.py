"""Replaces groups of elementwise nodes, and the reductions at their end, with `Chain` nodes.

Arithmetic, comparisons and roots round exactly as the separate nodes do, and NaN and infinity pass through alike. Sums
are grouped differently, and exp, log and tanh differ by a few roundings.
"""

from collections import defaultdict

from ..ir.builder import Builder
from ..ir.values import Node, Value
from ..rewrites import Graph
from ..rewrites.matching import operands
from ..sizes.symbolic import Shape, same
from . import grids
from .formulas import REDUCTIONS, spell
from .grouping import Group, group_links
from .links import Link, find_links
from .program import Code, Program, Term, TooLarge
from .views import View, only_number


def fuse_chains(graph: Graph) -> None:
    groups = [group for group in group_links(graph, find_links(graph)) if _pays(group)]
    readers = _readers(graph, {link.node: link for group in groups for link in group.links})
    replaced: dict[Value, Value] = {}
    pending = groups[::-1]
    while pending:
        links, grid = pending.pop()
        inside = {link.node for link in links}
        wanted = [link for link in links if not inside.issuperset(readers[link.result])]
        graph.b.scope.node = links[-1].node.origin
        try:
            replaced.update(_emit(graph.b, links, grid, wanted, replaced))
        except TooLarge:
            pending += [Group(links[len(links) // 2 :], grid), Group(links[: len(links) // 2], grid)]
    graph.rewrite(lambda node: replaced.get(node.outputs[0]))


def _pays(group: Group) -> bool:
    """A lone node stays, for ORT to merge into its neighbours, unless ORT's kernel is slow or needs a copy made."""
    if len(group.links) > 1:
        return True
    node = group.links[0].node
    if node.op in REDUCTIONS or node.op == "Where" or any(not same(read.period, 0) for read in group.links[0].reads):
        return True
    return node.op != "Concat" and any(x.producer and x.producer.op in ("Expand", "Tile") for x in operands(node))


def _readers(graph: Graph, fused: dict[Node, Link]) -> dict[Value, list[Node | None]]:
    """Who will read each value once the chains read through views. None stands for the graph's outputs."""
    readers: dict[Value, list[Node | None]] = defaultdict(list)
    for value in graph.outputs.values():
        readers[value].append(None)
    for node in reversed(graph.nodes):
        if any(value in readers for value in node.outputs):
            for value in [read.base for read in fused[node].reads] if node in fused else operands(node):
                readers[value].append(node)
    return readers


def _emit(
    b: Builder, links: list[Link], grid: Shape, wanted: list[Link], replaced: dict[Value, Value]
) -> dict[Value, Value]:
    p = Program(links[0].dtype, grid)
    terms: dict[Link | None, Term] = {}

    def load(link: Link, read: View) -> Term:
        if (number := only_number(read.base)) is not None:
            return p.constant(number)
        strides = grids.refine(read.strides, link.grid, grid)
        return p.load(read._replace(base=replaced.get(read.base, read.base), strides=strides))

    for link in links:
        results = [terms.get(feeder) or load(link, read) for read, feeder in zip(link.reads, link.feeders)]
        if not link.ends_chain:
            terms[link] = spell(p, link.node, results)
            results = [terms[link]]
        if link in wanted:
            output, code = p.output(link.result), REDUCTIONS.get(link.node.op, Code.COPY)
            for term, (offset, strides) in zip(results, link.writes):
                p.store(term, output, offset, grids.refine(strides, link.grid, grid), code)
    return dict(zip([link.result for link in wanted], p.emit(b)))
