"""Finds the loops and branches in a graph of Switch and Merge nodes.

Only one with no other in it is read. Once that has become a node, the one around it has none in it either.
"""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from ...translators.graphdef import composite
from ...translators.graphdef.nodes import Port
from ..analysis.graph import CONTROL_FLOW, Index, plain_op
from ..analysis.regions import Regions

#: In the name of a Merge that we add.
OWN_MERGE = "tfbridge_state"


@dataclass
class Construct:
    """A loop or a branch. Its `name` is that of its LoopCond, or of its first Merge."""

    kind: str
    name: str
    members: list[str]  # In topological order.
    ends: list[str]  # Its Exits or Merges.
    skeleton: set[str]  # Those of its members that are its own control flow.
    branches: dict[str, list[Port]] = field(default_factory=dict)  # For each Merge, the value from each branch.
    is_nested: bool = False  # A loop that lies in a loop or a branch; a branch that lies in a loop.

    def is_innermost(self, index: Index) -> bool:
        inside = set(self.members)
        if any(plain_op(index.nodes[name]) in CONTROL_FLOW for name in inside - self.skeleton):
            return False
        fed_from_outside = self.skeleton if self.kind == composite.WHILE else inside
        return all(name in fed_from_outside or inside.issuperset(_waits(index, name)) for name in inside)


def _waits(index: Index, name: str) -> list[str]:
    return [source for source in index.sources(name) if source not in index.embedded]


def find(index: Index, regions: Regions) -> list[Construct]:
    """A loop's members leave out those of the loops within it."""
    return [*_loops(index, regions), *_branches(index, regions)]


def _loops(index: Index, regions: Regions) -> Iterable[Construct]:
    frames: dict[tuple[str, ...], list[str]] = {}
    for name in index.order:
        is_exit = plain_op(index.nodes[name]) == "Exit"
        frames.setdefault(regions.frame(index.inputs[name][0][0] if is_exit else name), []).append(name)
    outer = {frame[:-1] for frame in frames}
    for frame, members in frames.items():
        ops = {name: plain_op(index.nodes[name]) for name in members}
        conditions = [name for name in members if ops[name] == "LoopCond"]
        if not frame or frame in outer or len(conditions) != 1:
            continue
        skeleton = {name for name, op in ops.items() if op in ("Enter", "Exit", "LoopCond", "NextIteration")}
        for name, op in ops.items():
            sources = [source for source, _ in index.inputs[name]]
            if (op == "Switch" and sources[1] == conditions[0]) or (op == "Merge" and _has_back_edge(index, name)):
                skeleton.add(name)
        ends, is_nested = [name for name in members if ops[name] == "Exit"], len(regions.live(conditions[0])) > 1
        yield Construct(composite.WHILE, conditions[0], members, ends, skeleton, is_nested=is_nested)


def _has_back_edge(index: Index, merge: str) -> bool:
    return any(plain_op(index.nodes[source]) == "NextIteration" for source, _ in index.inputs[merge])


def scope_of(merge: str) -> str:
    """The part of its name that a Merge shares with the others of its branch."""
    return re.sub(rf"(/(output|merge|branch_executed|{OWN_MERGE})/|/?Merge|/)?(_\d+)?$", "", merge)


def _branches(index: Index, regions: Regions) -> Iterable[Construct]:
    # A cond and its gradient share their predicate, and Grappler lets them share Switches. Names tell them apart.
    groups: dict[tuple[Hashable, Hashable, str], dict[str, list[Port]]] = {}
    for name in index.order:
        if (
            plain_op(index.nodes[name]) == "Merge"
            and not _has_back_edge(index, name)
            and (choice := regions.choice(name))
        ):
            groups.setdefault((choice[0], regions.live(name), scope_of(name)), {})[name] = choice[1]
    rank = {name: position for position, name in enumerate(index.order)}
    for (subject, _, _), merges in groups.items():
        members, switches = set(merges), set()
        pending = [source for merge in merges for source in index.sources(merge)]
        for name in pending:
            if name in members:
                continue
            if any(condition.subject == subject for condition in regions.live(name)):
                members.add(name)
                pending += index.sources(name)
            elif any(condition.subject == subject for condition in regions.live(name, 0)):
                switches.add(name)
        ordered = sorted(members | switches, key=rank.__getitem__)
        name = min(merges, key=lambda merge: OWN_MERGE in merge)
        in_loop = bool(regions.frame(name))
        yield Construct(composite.CASE, name, ordered, list(merges), {*merges, *switches}, merges, in_loop)
