"""Finds the loops and branches that TensorFlow has taken apart into Switch, Merge and the like."""

from typing import NamedTuple

from ..passes.analysis.graph import Index, plain_op
from ..translators.graphdef.nodes import NodeDef

_SWITCHES = ("Switch", "_SwitchN")
_DEEPEST = 8  # Blocks within more than this many others get no box of their own.

#: The ops that only steer values through a loop or branch.
STEERING = frozenset(["Enter", "Merge", "NextIteration", "Exit", "LoopCond", *_SWITCHES])


class Block(NamedTuple):
    kind: str  # "loop" or "branch".
    subject: str  # The loop's frame, or the node that decides the branch.


#: The blocks that a node lies in, outermost first.
Path = tuple[Block, ...]


def find_paths(index: Index) -> dict[str, Path]:
    """For the nodes that lie in a block. Those that begin and end a block are part of it."""
    if not any(plain_op(node) in STEERING for node in index.nodes.values()):
        return {}
    paths: dict[str, Path] = {}
    onward: dict[str, Path] = {}  # The path of a node's outputs.
    frames: dict[str, Path] = {}
    for name in index.order[len(index.embedded) :]:
        node, op = index.nodes[name], plain_op(index.nodes[name])
        path = max((onward[source] for source in index.dependencies.pred[name]), key=len, default=())
        if op == "Enter":
            frame = node.attr["frame_name"].s.decode(errors="replace")
            path = frames.setdefault(frame, (*path, Block("loop", frame)))
        elif op in _SWITCHES and (decider := _decider(node, index)).op != "LoopCond":
            path = (*path, Block("branch", decider.name))
        paths[name] = onward[name] = path
        if op == "Exit":
            onward[name] = path[: max((at for at, block in enumerate(path) if block.kind == "loop"), default=0)]
        elif op == "Merge" and path and path[-1].kind == "branch":
            onward[name] = path[:-1]
    for name in index.embedded:
        paths[name] = max((onward.get(source, ()) for source in index.controls[name]), key=len, default=())
    return {name: path[:_DEEPEST] for name, path in paths.items() if path}


def _decider(switch: NodeDef, index: Index) -> NodeDef:
    node = index.nodes[index.inputs[switch.name][1][0]]
    while node.op == "Identity":
        node = index.nodes[index.inputs[node.name][0][0]]
    return node
