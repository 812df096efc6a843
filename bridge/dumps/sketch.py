"""A picture in the making: boxes for nodes, which end up inside the boxes of their loops and branches."""

import collections
import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..diagnostics.printing import counted
from ..passes.analysis.context import Edge
from ..passes.analysis.graph import Index, plain_op
from ..passes.control.name_causes import cause_in
from .boxes import Box, Link, Picture
from .control_flow import STEERING, Block, Path, find_paths

#: A box in a picture: a node's name, or the path of a block.
_Key = str | Path

#: Takes the tensors on a link and the boxes at its ends, and gives its kind and label.
Labeller = Callable[[list[Edge], Box, Box], tuple[str, list[str]]]


class _Connection(NamedTuple):
    source: str
    target: str
    kind: str
    edge: Edge | None


class Sketch:
    def __init__(self, index: Index) -> None:
        self._index = index
        self.boxes: dict[str, Box] = {}
        self.paths = find_paths(index)
        self.shown_by: dict[str, str] = {}  # For a node with no box of its own, the one that stands for it.
        self._connections: list[_Connection] = []

    def connect(self, source: str, target: str, kind: str, edge: Edge | None = None) -> None:
        """`edge` is the tensor, if it crosses a cluster's boundary. A link to something with no box is left out."""
        self._connections.append(_Connection(source, target, kind, edge))

    def finish(self, label: Labeller | None = None) -> Picture:
        steering = self._gather_steering()
        top = Picture([], [])
        pictures: dict[Path, Picture] = {(): top}
        numbers: dict[_Key, int] = {}
        blocks = {path: _block_box(path[-1], boxes) for path, boxes in self._blocks(steering).items()}

        def put(key: _Key, box: Box, path: Path) -> None:
            if path not in pictures:
                pictures[path] = blocks[path].inside = Picture([], [])
                put(path, blocks[path], path[:-1])
            numbers[key] = len(pictures[path].boxes)
            pictures[path].boxes.append(box)

        for name, box in self.boxes.items():
            put(name, box, self.paths.get(name, ()))
        for (path, source, target), connections in self._lifted().items():
            picture, ends = pictures[path], (numbers[source], numbers[target])
            link = Link(*ends, "data" if any(each.kind == "data" for each in connections) else "control")
            link.back = source in self._index.nodes and plain_op(self._index.nodes[str(source)]) == "NextIteration"
            if label and (edges := list(dict.fromkeys(each.edge for each in connections if each.edge))):
                link.kind, link.label = label(edges, *(picture.boxes[end] for end in ends))
                link.tensor = edges[0].name if len(edges) == 1 else None
            picture.links.append(link)
        for box in blocks.values():
            if clusters := sum(each.kind == "cluster" for each in _within(box)):
                box.facts.append(("holds", counted(clusters, "cluster")))
        return top

    def _gather_steering(self) -> dict[Path, list[Box]]:
        """Gives each block one box for all its Enters, one for its Merges and so on. Returns the boxes as they were."""
        groups: dict[tuple[Path, str], list[str]] = collections.defaultdict(list)
        pivots = []
        for name, path in self.paths.items():
            if name in self.boxes and name in self._index.nodes:
                op = plain_op(self._index.nodes[name])
                if op in STEERING:
                    groups[path, op].append(name)
                elif op == "Identity" and self.boxes[name].kind == "plain":
                    pivots.append(name)
        steering: dict[Path, list[Box]] = collections.defaultdict(list)
        for (path, op), names in groups.items():
            boxes = [self.boxes.pop(name) for name in names]
            steering[path] += boxes
            self.boxes[names[0]] = boxes[0] if len(boxes) == 1 else _gathered_box(op, boxes)
            self.shown_by.update(dict.fromkeys(names[1:], names[0]))
        for name in pivots:  # An Identity behind a Switch only gives the branch's nodes something to wait for.
            source = self._index.inputs[name][0][0]
            switch = self.boxes.get(self.shown_by.get(source, source))
            if switch and "Switch" in self._index.nodes[source].op:
                switch.facts.append((self.boxes.pop(name).name, "Identity"))
                self.shown_by[name] = self.shown_by.get(source, source)
        return steering

    def _blocks(self, steering: dict[Path, list[Box]]) -> dict[Path, list[Box]]:
        paths = {self.paths.get(name, ()) for name in self.boxes}
        return {path[:end]: steering[path[:end]] for path in paths for end in range(1, len(path) + 1)}

    def _lifted(self) -> dict[tuple[Path, _Key, _Key], list[_Connection]]:
        """A link joins two boxes of one picture, so one that leaves a block starts at the block's box."""
        result = collections.defaultdict(list)
        for each in self._connections:
            ends = [self.shown_by.get(name, name) for name in (each.source, each.target)]
            if ends[0] != ends[1] and all(name in self.boxes for name in ends):
                first, second = paths = [self.paths.get(name, ()) for name in ends]
                depth = next((at for at, (a, b) in enumerate(zip(*paths)) if a != b), min(len(first), len(second)))
                source, target = (path[: depth + 1] if len(path) > depth else name for name, path in zip(ends, paths))
                result[first[:depth], source, target].append(each)
        return result


def _gathered_box(op: str, boxes: list[Box]) -> Box:
    facts = [(box.name, "; ".join(text for _, text in box.facts)) for box in boxes]
    name, first = _common_scope(boxes) or boxes[0].name, next((box for box in boxes if box.reason), boxes[0])
    ops = [each for box in boxes for each in box.ops]
    return Box(
        f"{name} ({op})", first.kind, f"{len(boxes)} × {op}", name, first.reason, facts, ops=ops, cause=first.cause
    )


def _block_box(block: Block, steering: list[Box]) -> Box:
    """Its reason is that of the nodes that steer it. The rarest is taken, since that says most."""
    reasons = collections.Counter(box.reason for box in steering if box.reason).most_common()
    naming = [box for box in steering if box.title == "LoopCond"] or steering
    name = _common_scope(naming).removesuffix("/LoopCond") or block.subject
    reason = reasons[-1][0] if reasons else None
    return Box(name, block.kind, block.kind.capitalize(), name, reason, cause=cause_in(reason or ""))


def _common_scope(boxes: list[Box]) -> str:
    levels = zip(*(box.name.split("/")[:-1] for box in boxes))
    return "/".join(level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels))


def _within(box: Box) -> Iterable[Box]:
    for each in box.inside.boxes if box.inside else []:
        yield each
        yield from _within(each)
