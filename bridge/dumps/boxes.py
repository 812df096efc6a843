"""What the page and the DOT file show of a graph: boxes, which may hold boxes, and links between them."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Variable:
    name: str
    type: str  # Such as "float32[3,4]".
    bytes: int | None
    use: str  # "assigned", "passed to a function" or "read".


@dataclass
class Box:
    """`kind` is "cluster", "loop" or "branch" for a box with a picture inside.

    Any other is "offloaded", "assignment", "write", "declined", "weights", "port" or "plain".
    """

    name: str
    kind: str
    title: str
    caption: str
    reason: str | None = None  # Why it stays in TensorFlow.
    facts: list[tuple[str, str]] = field(default_factory=list)  # Also of the nodes that have no box of their own.
    inside: Picture | None = None
    variables: dict[str, str] = field(default_factory=dict)  # Keys of `Picture.variables`, with this box's use of each.
    ops: list[str] = field(default_factory=list)  # Of each node that it stands for and that has its reason.
    cause: str | None = None  # The node from which its reason follows.


@dataclass
class Link:
    source: int
    target: int
    kind: str  # "data" or "control"; across a cluster's boundary, "shared", "copied" or "once".
    label: list[str] = field(default_factory=list)
    back: bool = False  # Whether it leads to a loop's next turn, and so points upwards.
    tensor: str | None = None  # The one that its label describes.


@dataclass
class Picture:
    boxes: list[Box]
    links: list[Link]
    variables: dict[str, Variable] = field(default_factory=dict)  # In the outermost picture, by their handles' nodes.
