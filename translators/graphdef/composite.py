"""The node that stands for a whole loop or branch. TensorFlow never sees it: `expanded` turns it back.

Its inputs are `operands`, all that it takes from outside, and then `counts`, those of them that are read at compile
time. It carries its nodes twice, as subgraphs: `original` is every node, for TensorFlow, and the other form is pure.

- A recurrent layer has a `layout`, and a `step` that is one turn.
- Any other has a `kind`, and `parts` that each take all the operands. Those of a `WHILE` are its condition and its
  body, which gives the next values of the first operands. Those of a `CASE` are the branches that its first picks from.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from . import nodes
from .nodes import LOOP, GraphDef, NodeDef
from .subgraph import Subgraph

WHILE, CASE = "while", "case"

#: The position of one of `counts`, or None for 0, and a number to add to it.
Count = tuple[int | None, int]


class Scan(NamedTuple):
    """An operand of which turn `t` reads slice `t`."""

    operand: int
    axis: int
    shapes: list[list[int] | int]  # What TensorList ops declare of a slice's shape; -1 is unknown.


class Record(NamedTuple):
    """A TensorList that every turn writes to."""

    size: Count
    every_turn: bool  # Turn `t` writes element `t`. Otherwise each overwrites element 0.
    grows: bool
    shapes: list[list[int] | int]
    lengths: list[int]  # What the ops that stack it declare of its length.


class ScanLayout(NamedTuple):
    """`step` takes a slice of each scan, the states and the invariants. It gives the states and an item a record."""

    limits: list[Count]  # The least of them is the number of turns.
    scans: list[Scan]
    states: list[int]  # Their first values, among the operands.
    invariants: list[int]
    records: list[Record]
    outputs: list[tuple[str, int]]  # A "state" or a "record" by its position, or a "counter" by its first value.

    @classmethod
    def parse(cls, text: str) -> ScanLayout:
        raw = cls(*json.loads(text))
        return raw._replace(scans=[Scan(*s) for s in raw.scans], records=[Record(*r) for r in raw.records])


def describe(node: NodeDef, layout: ScanLayout, step: Subgraph, original: Subgraph) -> None:
    node.attr["layout"].s = json.dumps(layout).encode()
    node.attr["original"].s = original.graph.SerializeToString(deterministic=True)
    # As a tensor, since a translator gets a string attribute as text.
    content = np.frombuffer(step.graph.SerializeToString(deterministic=True), np.uint8)
    node.attr["step"].tensor.CopyFrom(tf.make_tensor_proto(content))


def describe_parts(node: NodeDef, kind: str, parts: Sequence[Subgraph], original: Subgraph) -> None:
    node.attr["kind"].s, node.attr["layout"].s = kind.encode(), b""
    node.attr["parts"].list.s.extend(part.graph.SerializeToString(deterministic=True) for part in parts)
    node.attr["original"].s = original.graph.SerializeToString(deterministic=True)
    node.attr["step"].tensor.CopyFrom(tf.make_tensor_proto(np.zeros(0, np.uint8)))


def kind_of(node: NodeDef) -> str | None:
    """None for a recurrent layer, and for any other op."""
    return node.attr["kind"].s.decode() if node.op == LOOP and "kind" in node.attr else None


def expanded(graph: GraphDef) -> GraphDef:
    """A graph that TensorFlow can run: the argument itself, if it has no loop node."""
    if all(node.op != LOOP for node in graph.node):
        return graph
    result = GraphDef(versions=graph.versions)
    for node in graph.node:
        result.node.extend(_inlined(node) if node.op == LOOP else [node])
    return result


def _inlined(loop: NodeDef) -> list[NodeDef]:
    original = Subgraph(GraphDef.FromString(loop.attr["original"].s))
    fed = {node.name: source for node, source in zip(original.inputs, loop.input)}

    def inner(text: str) -> str:
        return f"^{inner(text[1:])}" if text[0] == "^" else f"{loop.name}/{text}"

    body, waits = list(original.graph.node), [text for text in loop.input if text[0] == "^"]
    results = NodeDef(
        name=loop.name, op="IdentityN", device=loop.device, input=[inner(node.name) for node in original.outputs]
    )
    results.attr["T"].list.type.extend(nodes.output_types(loop))
    for node in body:
        node.input[:] = map(inner, node.input)
        if node.op == "Enter":  # Two branches may each hold a copy of one loop.
            node.attr["frame_name"].s = inner(node.attr["frame_name"].s.decode()).encode()
        if node.name in fed:
            node.op, node.attr["T"].type = "Identity", node.attr["dtype"].type
            node.input.extend([fed[node.name], *waits])
            del node.attr["dtype"]
        elif not node.input and fed:  # The loop may lie in another's frame.
            node.input.append(f"^{inner(next(iter(fed)))}")
        node.name, node.device = inner(node.name), loop.device
    return [*body, results]
