"""Puts a picture's boxes in rows, with the Graphviz that pygraphviz's wheel contains.

Graphviz takes far more than linear time, and recurses on a graph's depth. So it gets one band of boxes at a time,
and only as many long links as it can route quickly. The page draws the others directly.
"""

import statistics
import threading
from collections.abc import Iterable
from dataclasses import dataclass

import networkx as nx
import numpy as np

from .boxes import Picture

BOX_WIDTH = 180  # In pixels, which are Graphviz's points.

_BAND = 150  # Boxes.
_BENDS = 600  # In one band: a link has one in each row that it passes.
_HEADER = f'nodesep=0.3 splines=polyline nslimit=4 node [shape=box label="" fixedsize=true width={BOX_WIDTH / 72}]'

_lock = threading.Lock()  # Graphviz has global state.


@dataclass
class GraphLayout:
    places: dict[int, tuple[int, int]]  # Each box's row, and the x of its centre.
    routes: dict[tuple[int, int], list[int]]  # For the ends of a link, its x in each row between them.


def lay_out(picture: Picture) -> GraphLayout:
    graph = nx.DiGraph()
    graph.add_nodes_from(range(len(picture.boxes)))
    graph.add_edges_from((link.source, link.target) for link in picture.links if not link.back)
    _open_loops(graph)
    order, result, first_row = _branch_by_branch(graph), GraphLayout({}, {}), 0
    for start in range(0, len(order), _BAND):
        members = order[start : start + _BAND]
        band = _band(members, _routable(graph, members))
        middle = statistics.median_low(x for _, x in band.places.values())
        result.places.update({box: (first_row + row, x - middle) for box, (row, x) in band.places.items()})
        result.routes.update({ends: [x - middle for x in route] for ends, route in band.routes.items()})
        first_row += 1 + max(row for row, _ in band.places.values())
    return result


def _postorder(starts: Iterable[int], links: Iterable[tuple[int, int]]) -> list[int]:
    """Depth first, taking starts and links in the order given."""
    graph = nx.DiGraph()
    graph.add_node(-1)
    graph.add_edges_from([*((-1, box) for box in starts), *links])
    return list(nx.dfs_postorder_nodes(graph, -1))[:-1]


def _open_loops(graph: nx.DiGraph) -> None:
    order = _postorder(sorted(graph, key=lambda box: graph.in_degree(box) > 0), graph.edges)
    position = {box: index for index, box in enumerate(order)}
    graph.remove_edges_from([(source, target) for source, target in graph.edges if position[source] < position[target]])


def _branch_by_branch(graph: nx.DiGraph) -> list[int]:
    """A topological order that keeps each branch together, such as one variable's update in a training step."""
    depth = {box: row for row, boxes in enumerate(nx.topological_generations(graph)) for box in boxes}
    upward = sorted(((target, source) for source, target in graph.edges), key=lambda link: -depth[link[1]])
    return _postorder((box for box in depth if not graph.succ[box]), upward)


def _routable(graph: nx.DiGraph, members: list[int]) -> list[tuple[int, int]]:
    """The shortest links among `members`, which are in topological order."""
    band, depth = nx.DiGraph(graph.subgraph(members)), dict[int, int]()
    for box in members:
        depth[box] = max((depth[source] + 1 for source in band.pred[box]), default=0)
    for box in reversed(members):  # As in Graphviz, arguments and the like move down to their readers.
        if band.succ[box] and len(band.pred[box]) <= len(band.succ[box]):
            depth[box] = min(depth[target] for target in band.succ[box]) - 1
    chosen, bends = list[tuple[int, int]](), 0
    for span, source, target in sorted((depth[t] - depth[s], s, t) for s, t in band.edges):
        bends += span - 1
        if bends > _BENDS or len(chosen) > 3 * _BAND:
            break
        chosen.append((source, target))
    return chosen


def _band(members: list[int], links: list[tuple[int, int]]) -> GraphLayout:
    import pygraphviz  # Here, so that a program that dumps nothing does not load its libraries.

    statements = [*map(str, members), *(f"{source} -> {target}" for source, target in links)]
    with _lock:
        graph = pygraphviz.AGraph(string=f"digraph {{ {_HEADER} edge [dir=none] {'; '.join(statements)} }}")
        graph.layout("dot")
        centres = {int(node): _points(node.attr["pos"])[0] for node in graph.nodes()}
        curves = {(int(edge[0]), int(edge[1])): _points(edge.attr["pos"] or "") for edge in graph.edges()}
        graph.close()
    heights = sorted({y for _, y in centres.values()}, reverse=True)
    rows = {y: row for row, y in enumerate(heights)}
    result = GraphLayout({box: (rows[y], round(x)) for box, (x, y) in centres.items()}, {})
    for (source, target), points in curves.items():
        if corners := points[::-3]:  # From the bottom up, less the control points.
            between = heights[result.places[source][0] + 1 : result.places[target][0]]
            route = np.interp(between, [y for _, y in corners], [x for x, _ in corners])
            result.routes[source, target] = [round(x) for x in route]
    return result


def _points(text: str) -> list[tuple[float, ...]]:
    return [tuple(map(float, point.split(","))) for point in text.split()]
