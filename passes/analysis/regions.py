"""Finds the nodes that always run together. Only those may share a cluster."""

import re
from collections.abc import Hashable
from typing import NamedTuple

from ...translators.graphdef.nodes import Port
from .graph import Index, plain_op

#: Ops that may wait for another op of the same run, along no edge.
_MAY_BLOCK = re.compile(
    r"Collective(?!.*(AssignGroup|Initialize))|Queue(Enq|Deq)|Barrier|[sS]tage|MutexLock|Recv$|Send$"
)

_MAY_BE_DEAD = re.compile(r"Enter|Merge|Switch|Recv|ControlTrigger")


class Condition(NamedTuple):
    """Something that must hold for a tensor to be live: a branch taken, or a frame entered."""

    depth: int  # How many loops it lies in.
    subject: Hashable
    branch: int


class Regions:
    """`key(name)` is equal for two nodes only if one runs exactly when, and where, the other does."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self.frames: dict[str, tuple[str, ...]] = {}  # The loops that each node's outputs lie in, outermost first.
        self._live: dict[str, frozenset[Condition]] = {}
        self._ways: dict[Hashable, int] = {}  # For the subject of each Switch, how many branches it has.
        self._follow_control_flow()
        self._wanted_by = self._find_fetches()
        self._waits_for = self._find_waits()

    def key(self, name: str) -> Hashable:
        return self._index.nodes[name].device, self._live[name], self._wanted_by.get(name), self._waits_for.get(name)

    def live(self, name: str, position: int | None = None) -> frozenset[Condition]:
        """What must hold for a node to run, or for one of its outputs to have a value."""
        if name not in self._live:  # An embedded constant runs when all that it waits for has.
            self._live[name] = frozenset().union(*map(self.live, self._index.controls[name]))
        return self._live[name] if position is None else self._on_port(name, position)

    def frame(self, name: str) -> tuple[str, ...]:
        """`frames`, for embedded constants too."""
        if name in self.frames:
            return self.frames[name]
        return max(map(self.frame, self._index.controls[name]), key=len, default=())

    def choice(self, merge: str) -> tuple[Hashable, list[Port]] | None:
        """If a Merge joins all the branches of one choice and no more: that choice, and the value from each branch."""
        ports = self._index.inputs[merge]
        branches = [self.live(*port) for port in ports]
        own = [branch - frozenset.intersection(*branches) for branch in branches]
        if any(len(each) != 1 for each in own):
            return None
        conditions = [condition for (condition,) in own]
        subject, taken = conditions[0].subject, {each.branch: port for each, port in zip(conditions, ports)}
        if any(each.subject != subject for each in conditions) or not len(taken) == len(ports) == self._ways.get(
            subject
        ):
            return None
        return subject, [taken[branch] for branch in sorted(taken)]

    def _follow_control_flow(self) -> None:
        index = self._index
        straight = not any(map(_MAY_BE_DEAD.search, set(index.ops.values())))
        for name in index.order[len(index.embedded) :]:
            if straight:
                self.frames[name], self._live[name] = (), frozenset()
                continue
            node, sources = index.nodes[name], list(index.dependencies.pred[name])
            op = plain_op(node)
            frame = max((self.frames[source] for source in sources), key=len, default=())
            data = [self.live(source, at) for source, at in index.inputs[name] if source in self.frames]
            live = frozenset().union(*data, *(self._live[source] for source in sources))
            if op == "Enter":
                frame = (*frame, node.attr["frame_name"].s.decode())
                live |= {Condition(len(frame), frame, 0)}
            elif op == "Exit":
                live = frozenset(condition for condition in live if condition.depth < len(frame))
                frame = frame[:-1]
            elif op == "Merge" and not any(plain_op(index.nodes[s]) == "NextIteration" for s, _ in index.inputs[name]):
                live = self._merged(name, len(frame))
            elif op in ("_Recv", "_HostRecv", "ControlTrigger"):
                live |= {Condition(len(frame), name, 0)}
            self.frames[name], self._live[name] = frame, live

    def _on_port(self, source: str, position: int) -> frozenset[Condition]:
        op = plain_op(self._index.nodes[source])
        if op not in ("Switch", "_SwitchN"):
            return self._live[source]
        ways = 2 if op == "Switch" else self._index.nodes[source].attr["num_outs"].i
        subject = op, self._predicate(source), ways
        self._ways[subject] = ways
        return self._live[source] | {Condition(len(self.frames[source]), subject, position)}

    def _predicate(self, switch: str) -> tuple[str, int]:
        port = self._index.inputs[switch][1]
        while self._index.nodes[port[0]].op == "Identity" and port[0] not in self._index.feedable:
            port = self._index.inputs[port[0]][0]
        return port

    def _merged(self, name: str, depth: int) -> frozenset[Condition]:
        common = frozenset.intersection(*(self.live(*port) for port in self._index.inputs[name]))
        return common if self.choice(name) else common | {Condition(depth, name, 0)}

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
        ops = set(filter(_MAY_BLOCK.search, set(index.ops.values())))
        blocking = [name for name, op in index.ops.items() if op in ops]
        waits = {name: 1 << bit for bit, name in enumerate(blocking)}
        if len(blocking) < 2:
            return {}
        for name in index.order:
            for source in index.dependencies.pred[name]:
                waits[name] = waits.get(name, 0) | waits.get(source, 0)
        return {name: bits for name, bits in waits.items() if bits}
