"""Finds the nodes that always run together. Only those may share a cluster."""

import re
from collections.abc import Hashable
from typing import NamedTuple

from .graph import Index, plain_op

#: Ops that may wait for another op of the same run, along no edge.
_MAY_BLOCK = re.compile(
    r"Collective(?!.*(AssignGroup|Initialize))|Queue(Enq|Deq)|Barrier|[sS]tage|MutexLock|Recv$|Send$"
)


class _Condition(NamedTuple):
    """Something that must hold for a tensor to be live: a branch taken, or a frame entered."""

    depth: int  # How many loops it lies in.
    subject: Hashable
    branch: int


class Regions:
    """`key(name)` is equal for two nodes only if one runs exactly when, and where, the other does."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self.frames: dict[str, tuple[str, ...]] = {}  # The loops that each node's outputs lie in, outermost first.
        self._live: dict[str, frozenset[_Condition]] = {}
        self._follow_control_flow()
        self._wanted_by = self._find_fetches()
        self._waits_for = self._find_waits()

    def key(self, name: str) -> Hashable:
        return self._index.nodes[name].device, self._live[name], self._wanted_by.get(name), self._waits_for.get(name)

    def _follow_control_flow(self) -> None:
        index = self._index
        for name in index.order[len(index.embedded) :]:
            node, sources = index.nodes[name], list(index.dependencies.pred[name])
            op = plain_op(node)
            frame = max((self.frames[source] for source in sources), key=len, default=())
            data = [self._on_port(source, at) for source, at in index.inputs[name] if source in self._live]
            live = frozenset().union(*data, *(self._live[source] for source in sources))
            if op == "Enter":
                frame = (*frame, node.attr["frame_name"].s.decode())
                live |= {_Condition(len(frame), frame, 0)}
            elif op == "Exit":
                live = frozenset(condition for condition in live if condition.depth < len(frame))
                frame = frame[:-1]
            elif op == "Merge" and not any(plain_op(index.nodes[s]) == "NextIteration" for s, _ in index.inputs[name]):
                live = self._merged(name, data, len(frame))
            elif op in ("_Recv", "_HostRecv", "ControlTrigger"):
                live |= {_Condition(len(frame), name, 0)}
            self.frames[name], self._live[name] = frame, live

    def _on_port(self, source: str, position: int) -> frozenset[_Condition]:
        op = plain_op(self._index.nodes[source])
        if op not in ("Switch", "_SwitchN"):
            return self._live[source]
        return self._live[source] | {_Condition(len(self.frames[source]), (op, self._predicate(source)), position)}

    def _predicate(self, switch: str) -> tuple[str, int]:
        port = self._index.inputs[switch][1]
        while self._index.nodes[port[0]].op == "Identity" and port[0] not in self._index.feedable:
            port = self._index.inputs[port[0]][0]
        return port

    def _merged(self, name: str, branches: list[frozenset[_Condition]], depth: int) -> frozenset[_Condition]:
        if len(branches) == len(self._index.inputs[name]):
            common = frozenset.intersection(*branches)
            rest = [branch - common for branch in branches]
            if len(rest) == 2 and all(len(each) == 1 for each in rest):
                (left,), (right,) = rest
                if left.subject == right.subject and isinstance(left.subject, tuple) and left.subject[0] == "Switch":
                    return common
            return common | {_Condition(depth, name, 0)}
        return frozenset([_Condition(depth, name, 0)])

    def _find_fetches(self) -> dict[str, int]:
        """For each node of a Session's graph, the nearest preserved nodes that need it, as bits.

        Any of those may be fed, or fetched in a later partial run, and then what only they need must not run.
        """
        index = self._index
        wanted = {name: 1 << bit for bit, name in enumerate(sorted(index.feedable))}
        for name in reversed(index.order if wanted else []):
            for source in index.dependencies.pred[name]:
                if source not in index.feedable:
                    wanted[source] = wanted.get(source, 0) | wanted.get(name, 0)
        return wanted

    def _find_waits(self) -> dict[str, int]:
        """For each node, its ancestors that may block, as bits. A node that waited for more could deadlock."""
        index = self._index
        blocking = [name for name, node in index.nodes.items() if _MAY_BLOCK.search(node.op)]
        waits = {name: 1 << bit for bit, name in enumerate(blocking)}
        if len(blocking) < 2:
            return {}
        for name in index.order:
            for source in index.dependencies.pred[name]:
                waits[name] = waits.get(name, 0) | waits.get(source, 0)
        return {name: bits for name, bits in waits.items() if bits}
