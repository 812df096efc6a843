"""Runs several turns of a small loop in one turn of ONNX's `Loop`, whose own cost is that of about four small nodes.

Chains of elementwise ops then fuse across turns too. No value changes.
"""

from typing import Any

from ..ir.builder import Builder
from ..ir.values import Body, Node, Value, ordered
from ..rewrites import Graph
from ..sizes.symbolic import hint
from . import integers

_FACTORS = (5, 4, 3, 2)  # The first that divides the number of turns is taken.
_FEWEST_TURNS = 16
_MOST_NODES = 400  # Afterwards.
_MOST_ELEMENTS = 2048  # Beside work on larger tensors, a turn's own cost does not show.


def unroll_loops(graph: Graph) -> None:
    def rule(node: Node) -> list[Value] | None:
        factor = _factor(node) if node.op == "Loop" else None
        return None if factor is None else _unrolled(graph.b, node, factor)

    graph.rewrite(rule)


def _factor(node: Node) -> int | None:
    (body,), most = node.bodies, node.inputs[0]
    if most is None or most.constant is None or body.outputs[0] is not body.inputs[1]:
        return None
    steps, turns = ordered(body.outputs), int(most.constant)
    values = [*body.inputs, *node.outputs[: len(body.inputs) - 2], *(y for step in steps for y in step.outputs)]
    if turns < _FEWEST_TURNS or any(step.bodies for step in steps):
        return None
    if any(integers.from_data(value.size) or hint(value.size) > _MOST_ELEMENTS for value in values):
        return None
    return next((factor for factor in _FACTORS if turns % factor == 0 and factor * len(steps) <= _MOST_NODES), None)


def _unrolled(b: Builder, node: Node, factor: int) -> list[Value]:
    (body,), most = node.bodies, node.inputs[0]
    assert most is not None and most.constant is not None
    (number, goes_on, *states), turns, steps = body.inputs, int(most.constant) // factor, ordered(body.outputs)
    first, recorded = number * factor, []
    for offset in range(factor):
        copies = {number: first + offset if offset else first, **dict(zip(body.inputs[2:], states))}
        for step in steps:
            _copy(b, step, copies)
        results = [copies.get(value, value) for value in body.outputs[1:]]
        states = results[: len(states)]
        recorded.append(results[len(states) :])

    columns = list(zip(*recorded))
    unrolled = Body(body.inputs, body.captures, [goes_on, *states, *(x for each in columns for x in each)], {}, turns)
    loop = Node("Loop", [b.const(turns, most.dtype), *node.inputs[1:]], {"body": unrolled}, origin=node.origin)
    lasts = [b.value(old.dtype, old.shape, producer=loop) for old in node.outputs[: len(states)]]
    stacks = [[b.value(x.dtype, [turns, *x.shape], producer=loop) for x in column] for column in columns]
    loop.outputs = [*lasts, *(stack for each in stacks for stack in each)]
    interleaved = (b.concat([b.unsqueeze(stack, 1) for stack in each], 1) for each in stacks)
    return [*lasts, *(b.reshape(new, old.shape) for new, old in zip(interleaved, node.outputs[len(states) :]))]


def _copy(b: Builder, step: Node, copies: dict[Value, Value]) -> None:
    def copied(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(copied, item))
        return copies.get(item, item) if isinstance(item, Value) else item

    node = Node(step.op, copied(step.inputs), dict(step.attrs), step.domain, step.origin)
    for value in step.outputs:
        source = value.source and value.source._replace(args=copied(value.source.args))
        copies[value] = b.value(value.dtype, value.shape, producer=node, source=source)
        node.outputs.append(copies[value])
