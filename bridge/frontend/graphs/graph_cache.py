"""Keeps rewritten graphs by their content, and with them their clusters' compilations and race results.

TensorFlow makes new kernels for a graph that it has run before, after `tf.random.set_seed` and for each pass over a
dataset. A graph that is answered from here names the same clusters, so its new kernels find those again. The graphs
of a function whose calls are wrapped are kept by its `Caller` instead, and go with the function.
"""

import collections
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

import xxhash

from ... import events, forks
from ...native.direct.plans import NativeCluster
from ...passes.clusters.encapsulate import OP
from ...records import GraphRecord
from ...runtime import background, controllers
from ...translators.graphdef.nodes import GraphDef

_MOST_BYTES, _MOST_GRAPHS = 32 << 20, 256
_MOST_IDLE = 8  # Graphs whose clusters no kernel uses.
_IDLE_SECONDS = 60.0


@dataclass(eq=False)
class Rewritten:
    record: GraphRecord
    content: bytes  # Empty if the graph has no cluster, and so runs as it came.
    clusters: list[NativeCluster]
    last_used: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, record: GraphRecord, result: GraphDef) -> "Rewritten | None":
        """None for a graph with so many constants that a second copy would hurt."""
        if record.clusters and result.ByteSize() > _MOST_BYTES // 4:
            return None
        content = result.SerializeToString() if record.clusters else b""
        return cls(record, content, [NativeCluster(node) for node in result.node if node.op == OP])

    @property
    def in_use(self) -> bool:
        return any(cluster.has_other_users for cluster in self.clusters)

    @property
    def reads_variables(self) -> bool:
        """A graph like it may then have other variables, so the two must not share compilations at the same time."""
        return any(edge.kind == "variable" for cluster in self.record.clusters for edge in cluster.inputs)


_lock = forks.lock()
_entries: collections.OrderedDict[Rewritten, Hashable] = collections.OrderedDict()  # Least recently used first.


def key_of(graph: GraphDef, *facts: Hashable) -> Hashable:
    """The names of the functions that it calls are left out: TensorFlow numbers them anew at each trace."""
    plain = GraphDef(node=graph.node, versions=graph.versions)
    for node in plain.node if graph.library.function else ():
        for attr in node.attr.values():
            if attr.HasField("func"):
                attr.func.name = ""
    return xxhash.xxh3_128_digest(plain.SerializeToString(deterministic=True)), *facts


def library_of(graph: GraphDef) -> bytes:
    """What `key_of` leaves out."""
    names = [attr.func.name for node in graph.node for attr in node.attr.values()] if graph.library.function else []
    return xxhash.xxh3_128_digest(graph.library.SerializeToString(deterministic=True) + " ".join(names).encode())


def find(key: Hashable) -> Rewritten | None:
    with _lock:
        for entry in [entry for entry, known in _entries.items() if known == key]:
            if not (entry.reads_variables and entry.in_use):
                entry.last_used = time.monotonic()
                _entries.move_to_end(entry)
                return entry
    return None


def keep(key: Hashable, entry: Rewritten) -> None:
    with _lock:
        _entries[entry] = key
        while len(_entries) > _MOST_GRAPHS or sum(len(each.content) for each in _entries) > _MOST_BYTES:
            _entries.popitem(last=False)
    tidy()


def forget(entry: Rewritten) -> None:
    with _lock:
        _entries.pop(entry, None)


@events.switched.listen
def clear() -> None:
    with _lock:
        _entries.clear()


def tidy() -> None:
    """Forget the graphs that have long been out of use."""
    with _lock:
        _forget_unwanted(time.monotonic())
    controllers.forget_dead()


def _forget_unwanted(now: float) -> None:
    idle = 0
    for entry in [each for each in reversed(_entries) if each.clusters]:
        if entry.in_use:
            entry.last_used = now
        else:
            idle += 1
            if idle > _MOST_IDLE or now - entry.last_used > _IDLE_SECONDS:
                forget(entry)


background.chores.append(tidy)
