"""What happened to each graph and cluster, kept for reports. It holds no weights, sessions or graphs."""

import collections
import itertools
import weakref
from dataclasses import dataclass, field
from pathlib import Path

from .passes.context import Edge

#: The oldest graphs are forgotten beyond this many.
MAX_GRAPHS = 1000


@dataclass
class ClusterRecord:
    name: str
    backend: str
    nodes: dict[str, str] = field(default_factory=dict)  # Computing nodes, name to op.
    assignments: dict[str, str] = field(default_factory=dict)
    inputs: list[Edge] = field(default_factory=list)
    outputs: list[Edge] = field(default_factory=list)
    dump_folder: Path | None = None

    engine: str = "tensorflow"  # What its latest compilation runs in: a backend's name, or this.
    reason: str | None = "has not run yet"  # Why that is TensorFlow, or is not in the precision asked for.
    precision: str = "exact"  # What that engine computes in.
    compilations: int = 0
    compile_ms: float = 0.0
    bytes_held: int = 0  # Weights in the compilations that it keeps.
    kernels: set[int] = field(default_factory=set)  # Those alive, for `counters.native`.
    past_counts: collections.Counter[str] = field(default_factory=collections.Counter)  # From kernels that are gone.


@dataclass
class GraphRecord:
    number: int = field(default_factory=itertools.count().__next__)
    clusters: list[ClusterRecord] = field(default_factory=list)
    declined: list[tuple[str, str, str]] = field(default_factory=list)  # Name, op and reason of computing nodes.

    @property
    def nodes_offloaded(self) -> int:
        return sum(len(cluster.nodes) for cluster in self.clusters)


graphs: collections.deque[GraphRecord] = collections.deque(maxlen=MAX_GRAPHS)
clusters: weakref.WeakValueDictionary[str, ClusterRecord] = weakref.WeakValueDictionary()


def remember(graph: GraphRecord) -> None:
    graphs.append(graph)
    clusters.update({cluster.name: cluster for cluster in graph.clusters})
