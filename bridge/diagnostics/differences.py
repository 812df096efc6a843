"""Measures how far a backend's values are from TensorFlow's, and finds the node at which they part."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .. import numeric
from ..passes.graph import computes
from ..runtime import reference
from ..settings import Settings
from ..tensor import Tensor
from ..translators import Subgraph, Unsupported, nodes
from ..translators.control.list_ops import VARIANT
from ..translators.nodes import NodeDef, Port
from .running import Runner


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
        size = expected.size
        if actual.shape != expected.shape:
            return Difference(name, op, False, math.inf, math.inf, size, size)
        if not size or expected.dtype.kind in "OSU":
            wrong = int(np.count_nonzero(actual != expected))
            return Difference(name, op, not wrong, math.inf if wrong else 0.0, math.inf if wrong else 0.0, wrong, size)
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        got, want = (numeric.astype(Tensor(array), wide) for array in (actual, expected))
        scale = numeric.max(numeric.where(abs(want) < math.inf, abs(want), 0)).item()
        gaps = numeric.where(numeric.isclose(got, want, 0, 0, equal_nan=True), 0, abs(got - want))
        largest = numeric.max(numeric.where(gaps == gaps, gaps, math.inf)).item()
        if expected.dtype.kind in "biu":
            close = Tensor(actual) == Tensor(expected)
        else:
            atol = self.rtol * scale if self.atol is None else self.atol
            close = numeric.isclose(got, want, self.rtol, atol, equal_nan=True)
        wrong = size - numeric.count_nonzero(close).item()
        relative = largest / scale if scale else math.inf if largest else 0.0
        return Difference(name, op, not wrong, largest, relative, wrong, size)


def first_in_cluster(
    runner: Runner, frozen: Collection[int], inputs: Sequence[np.ndarray], tolerance: Tolerance, settings: Settings
) -> Difference | None:
    """The first of a cluster's nodes that is out of tolerance, when both engines start from these inputs."""
    subgraph = runner.subgraph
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
    for each in (Runner(probe, frozen, settings), runner):
        with suppress(Unsupported):
            values = zip(each.subgraph.outputs, each.run(inputs), reference.run(each.subgraph, inputs))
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
