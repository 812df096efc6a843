"""What happened to each graph and cluster, kept for reports. It holds no weights, sessions or graphs."""

import collections
import itertools
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .passes.analysis.context import Edge

#: The oldest graphs are forgotten beyond this many.
MAX_GRAPHS = 1000

#: The paths of a function's calls.
UNTOUCHED, CLUSTERED, DIRECT = "untouched", "clustered", "direct"

#: Some reasons that TensorFlow answers a cluster's call.
GUARDED = "its values need TensorFlow's kernels"
NOT_RUN, NOT_HOT, SEEN_ONCE, COMPILING, ON_TRIAL = UNDECIDED = (
    "has not run yet",
    "has not run long enough to repay compiling it",
    "has not been called twice with the same shapes",
    "is being compiled",
    "is being checked and timed",
)


@dataclass(eq=False)
class ClusterRecord:
    name: str
    backend: str
    nodes: dict[str, str] = field(default_factory=dict)  # Computing nodes, name to op.
    assignments: dict[str, str] = field(default_factory=dict)
    inputs: list["Edge"] = field(default_factory=list)
    outputs: list["Edge"] = field(default_factory=list)
    dump_folder: Path | None = None
    types_seen: dict[str, str] = field(default_factory=dict)  # For dumps: of tensors whose shape only a call tells.

    engine: str = "tensorflow"  # What its latest compilation runs in: a backend's name, or this.
    reason: str | None = NOT_RUN  # Why that is TensorFlow, or is not in the precision asked for.
    precision: str = "exact"  # What that engine computes in.
    compilations: int = 0
    compile_ms: float = 0.0
    bytes_held: int = 0  # Weights in the compilations that it keeps.
    evictions: int = 0  # Compilations dropped to stay within `max_memory_mb`.
    race_ms: tuple[float, float] | None = None  # A call in the backend and in TensorFlow, in the latest race.
    borrowed: dict[str, str] = field(default_factory=dict)  # Why nodes run with TensorFlow's kernels in its backend.
    failed_guards: dict[str, str] = field(default_factory=dict)  # A sentence for each.
    bypassed: bool = False  # Its function runs untouched, since that is faster.
    native_ids: set[int] = field(default_factory=set)  # Of the native clusters that are alive, for `counters.native`.
    past_counts: collections.Counter[str] = field(default_factory=collections.Counter)  # From those that are gone.


@dataclass(eq=False)
class FunctionRecord:
    """One trace of a function that the program calls from eager code, or a Keras model that took Keras's own path."""

    name: str
    path: str = UNTOUCHED  # What answers its calls.
    reason: str | None = None  # Why that is not the direct path.
    graphs: list[int] = field(default_factory=list)  # By number.
    calls: int = 0  # After the first, which TensorFlow spends on preparing the function.
    seconds: float = 0.0  # Of those calls.
    cost: float = 0.0  # Seconds of the bridge's work on it: loading, rewriting, compiling, checking and racing.
    saved: float = 0.0  # Seconds that its calls have saved, before that cost.
    race_seconds: tuple[float, float] | None = None  # A bridged and an untouched call, in the latest race.
    python_seconds: float = 0.0  # Of TensorFlow's Python code before each call, which a shortcut skips.
    eager_seconds: float | None = None  # If it is our trace of the program's eager code: what a call of that took.
    guard_seconds: float = 0.0  # What it then takes in each call to make sure that the trace still holds.

    def call_seconds(self) -> tuple[float, float] | None:
        """What the program's call takes with the bridge and without it, where both are known."""
        if self.eager_seconds is not None and self.calls:
            now = self.race_seconds[self.path == UNTOUCHED] if self.race_seconds else self.seconds / self.calls
            return now + self.guard_seconds, self.eager_seconds
        if self.race_seconds is None:
            return None
        return self.race_seconds[0], self.race_seconds[1] + self.python_seconds * (self.path != UNTOUCHED)


@dataclass(frozen=True)
class DeclinedNode:
    name: str
    op: str
    reason: str


@dataclass
class GraphRecord:
    number: int = field(default_factory=itertools.count().__next__)
    clusters: list[ClusterRecord] = field(default_factory=list)
    declined: list[tuple[str, str, str]] = field(default_factory=list)  # Name, op and reason of computing nodes.
    function: str = ""  # The name of the function whose graph it is, where that is known.
    variable_names: dict[int, str] = field(default_factory=dict)  # By the position of the function's argument.
    profile: Any = None  # The latest `Profile` of its function.

    @property
    def nodes_offloaded(self) -> int:
        return sum(len(cluster.nodes) for cluster in self.clusters)


graphs: collections.deque[GraphRecord] = collections.deque(maxlen=MAX_GRAPHS)
functions: collections.deque[FunctionRecord] = collections.deque(maxlen=MAX_GRAPHS)
clusters: weakref.WeakValueDictionary[str, ClusterRecord] = weakref.WeakValueDictionary()


def remember(graph: GraphRecord) -> None:
    if not any(each is graph for each in list(graphs)):
        graphs.append(graph)
    clusters.update({cluster.name: cluster for cluster in graph.clusters})


def remember_function(function: FunctionRecord, graph: GraphRecord | None = None) -> None:
    function.graphs += [graph.number] if graph else []
    if function not in functions.copy():
        functions.append(function)


def forget_function(function: FunctionRecord) -> None:
    function.name = ""  # So that it equals no other.
    if function in list(functions):
        functions.remove(function)
