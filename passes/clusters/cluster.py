"""Groups marked nodes into clusters.

Whatever must keep two nodes apart is drawn as a path between them, through a node that joins no cluster. Merging
them would then make a cycle, and that is the only test needed.
"""

from collections.abc import Hashable, Iterator

import networkx as nx
from networkx.utils import UnionFind

from ...translators import TRANSLATORS, tuning
from ...translators.graphdef.nodes import GraphDef, attribute
from ...translators.graphdef.subgraph import SHAPE_OPS, static_positions
from ..analysis.context import Context
from ..analysis.graph import CLUSTER, MARK, Index, components, computes, digraph
from ..analysis.regions import Regions
from .contraction import Contraction
from .late_errors import split_for_writes


def cluster(graph: GraphDef, context: Context) -> GraphDef:
    """Give each marked node the number of its cluster."""
    index = context.index_of_copy(graph)
    regions = Regions(index)
    keys = {name: regions.key(name) for name in _candidates(index, context)}
    constraints = digraph(index.dependencies, index.dependencies.edges)
    _close_loops(constraints, index, regions)
    _separate(constraints, index, keys)
    edges = [(a, b) for b in keys for a in index.dependencies.pred[b] if a in keys and keys[a] == keys[b]]

    # Most edges are settled at once, by layer. The few between layers need a search for cycles.
    layer = _layers_with(context.list_groups, constraints, keys)
    seeds = UnionFind()
    for a, b in edges:
        if layer[a] == layer[b]:
            seeds.union(a, b)
    for siblings in _siblings(index, keys):
        first: dict[Hashable, str] = {}
        for name in siblings:
            seeds.union(first.setdefault((keys[name], layer[name]), name), name)
    seed = {node: seeds[node] for node in constraints}
    crossing = ((seed[a], seed[b]) for a, b in constraints.edges if seed[a] != seed[b])
    contraction = Contraction(digraph(seed.values(), crossing))
    between = list(dict.fromkeys((seed[a], seed[b]) for a, b in edges if seed[a] != seed[b]))
    for sweep in (reversed(between), between):  # One merge may remove the path that forbade another.
        for edge in sweep:
            contraction.contract(*edge)

    groups: dict[Hashable, list[str]] = {}
    for name in keys:
        groups.setdefault(contraction.group(seed[name]), []).append(name)
    for number, members in enumerate(split_for_writes(list(groups.values()), index)):
        for name in members:
            index.nodes[name].attr[CLUSTER].i = number
    return index.graph


def _candidates(index: Index, context: Context) -> dict[str, None]:
    """The marked nodes in order, less those that would only do a cluster harm."""
    found: dict[str, None] = {}
    for name in index.order:
        node = index.nodes[name]
        if MARK not in node.attr or name in context.around_loops:
            continue
        if context.options.prune_by_cost and _is_large_sparse_product(name, index, context):
            context.reasons[name] = "TensorFlow's kernel is several times faster for so large a sparse product"
        # One that only hands on what TensorFlow gives it would be pruned, but first it could split its cluster: the
        # reads of a loop's weights wait for such a node.
        elif node.op not in ("Identity", "NoOp") or any(source in found for source in index.dependencies.pred[name]):
            found[name] = None
    return found


def _siblings(index: Index, keys: dict[str, Hashable]) -> Iterator[list[str]]:
    """Groups of candidates that hang on the same nodes which only hand things on, as all of a loop's body does."""
    graph = index.dependencies
    passing = [
        name for name, node in index.nodes.items() if name not in keys and MARK in node.attr and not computes(node)
    ]
    for group in components(graph, passing):
        yield [follower for name in sorted(group) for follower in graph.succ[name] if follower in keys]


def _is_large_sparse_product(name: str, index: Index, context: Context) -> bool:
    if index.nodes[name].op != "SparseTensorDenseMatMul":
        return False
    _, values, _, dense = (context.shape(port) or (None, None) for port in index.inputs[name])
    sizes = [size or 1 for size in dense[:: -1 if attribute(index.nodes[name], "adjoint_b").b else 1]]
    return (values[0] or sizes[0]) * sizes[-1] > tuning.MOST_SPARSE_TERMS


def _close_loops(constraints: nx.DiGraph, index: Index, regions: Regions) -> None:
    """Each exit of a loop depends on all that enters it, if only by way of a back edge."""
    for name, frame in regions.frames.items():
        op = index.ops[name].removeprefix("Ref")
        if op == "Enter":
            constraints.add_edges_from([(name, ("loop", frame))])
        elif op == "Exit":
            constraints.add_edges_from([(("loop", regions.frames[index.inputs[name][0][0]]), name)])


def _separate(constraints: nx.DiGraph, index: Index, marked: dict[str, Hashable]) -> None:
    for name in marked:
        node, inputs = index.nodes[name], index.inputs[name]
        # Its consumers cannot be compiled with it: it may be fed, or its shape is unknown until it has run.
        sized_by_data = node.op in TRANSLATORS and TRANSLATORS[node.op].sized_by_data and not node.attr[MARK].b
        if name in index.feedable or sized_by_data:
            for reader in index.readers[name]:
                constraints.add_edges_from([(name, ("finished", name)), (("finished", name), reader)])
        # What a translator reads at compile time comes from outside its cluster, or else from shapes.
        constraints.add_edges_from((("known", inputs[position][0]), name) for position in static_positions(node))
    for name in reversed(list(marked)):
        node = index.nodes[name]
        if ("known", name) in constraints and node.op not in SHAPE_OPS:
            sources = [("known", source) for source, _ in index.inputs[name]] if node.attr[MARK].b else [name]
            constraints.add_edges_from((source, ("known", name)) for source in sources)


def _layers_with(groups: list[list[str]], constraints: nx.DiGraph, keys: dict[str, Hashable]) -> dict[Hashable, int]:
    """Layers in which the nodes of each group, which hand lists to each other, are level wherever they can be."""
    lowest: dict[Hashable, int] = {}
    for _ in range(tuning.MOST_LIST_LIFTS):
        layer = _layers(constraints, keys, lowest)
        uneven = [group for group in groups if len({layer[name] for name in group}) > 1]
        if not uneven:
            return layer
        for group in uneven:
            lowest.update(dict.fromkeys(group, max(layer[name] for name in group)))
    return _layers_with([group for group in groups if group is not uneven[0]], constraints, keys)


def _layers(constraints: nx.DiGraph, keys: dict[str, Hashable], lowest: dict[Hashable, int]) -> dict[Hashable, int]:
    """A path that leaves marked nodes of one region ends in a higher layer, so a layer can merge freely."""
    layer: dict[Hashable, int] = {}
    for node in nx.topological_sort(constraints):
        key = keys.get(node)
        after = [layer[s] + (s in keys and keys[s] != key) for s in constraints.pred[node]]
        layer[node] = max([lowest.get(node, 0), *after])
    return layer
