"""Measures how far a backend's values are from TensorFlow's, and finds the node at which they part."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .. import deviation
from ..passes.analysis.graph import computes
from ..runtime import reference
from ..runtime.unattached import UnattachedCluster
from ..settings import Settings
from ..translators import Subgraph, Unsupported
from ..translators.control.list_ops import VARIANT
from ..translators.graphdef import nodes
from ..translators.graphdef.nodes import NodeDef, Port


@dataclass(frozen=True)
class Difference:
    """How one tensor differs. `name` is that of an output, a variable or a node."""

    name: str
    op: str | None  # For a node.
    ok: bool
    max_abs_error: float
    relative_error: float  # The same, over TensorFlow's largest finite magnitude in this tensor.
    mismatched: int  # Elements out of tolerance.
    size: int


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float | None  # None is `rtol` times the largest magnitude in each tensor.

    def compare(self, name: str, op: str | None, actual: np.ndarray, expected: np.ndarray) -> Difference:
        """Integers, booleans, strings and shapes must be equal."""
        found = deviation.measure(actual, expected)
        wrong = found.unequal
        if wrong and not found.exact_type and actual.shape == expected.shape:
            atol = self.rtol * found.largest_value if self.atol is None else self.atol
            wrong = deviation.count_outside(actual, expected, self.rtol, atol)
        relative = deviation.ratio(found.largest_gap, found.largest_value)
        return Difference(
            name, op, not wrong and found.largest_gap < math.inf, found.largest_gap, relative, wrong, found.size
        )


def first_in_cluster(
    cluster: UnattachedCluster, inputs: Sequence[np.ndarray], tolerance: Tolerance, settings: Settings
) -> Difference | None:
    """The first of a cluster's nodes that is out of tolerance, when both engines start from these inputs."""
    subgraph = cluster.subgraph
    edges = {node.name for node in (*subgraph.inputs, *subgraph.outputs)}
    body = [node for node in subgraph.graph.node if node.name not in edges]
    used = {port for node in subgraph.graph.node for port in nodes.data_inputs(node)}
    ports = [
        ((node.name, at), dtype)
        for node in filter(computes, body)
        for at, dtype in enumerate(nodes.output_types(node))
        if (node.name, at) in used and dtype != VARIANT
    ]
    probe = Subgraph.build((node.attr["dtype"].type for node in subgraph.inputs), body, ports)
    probe.graph.versions.CopyFrom(subgraph.graph.versions)
    # Making each value an output undoes the fusions, so a fault in one of them shows only in the cluster as it runs.
    for each in (UnattachedCluster(probe, settings, {}, cluster.fixed), cluster):
        with suppress(Unsupported):
            values = zip(each.subgraph.outputs, each.run_in_backend(inputs), reference.run(each.subgraph, inputs))
            for output, actual, expected in values:
                node = producer(each.subgraph.nodes, (output.name, 0))
                if not (difference := tolerance.compare(node.name, node.op, actual, expected)).ok:
                    return difference
    return None


def producer(graph: dict[str, NodeDef], port: Port) -> NodeDef:
    """The node that computes a value, behind any that pass it on."""
    while (node := graph[port[0]]).op in ("Identity", "IdentityN", "_Retval"):
        port = nodes.data_inputs(node)[port[1]]
    return node
