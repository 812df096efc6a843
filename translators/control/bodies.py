"""Works on the graphs within a translated cluster's `Loop` and `If` nodes."""

from collections.abc import Callable, Iterable, Sequence

from ..basics.dtypes import FLOAT32
from ..ir.builder import Builder
from ..ir.values import Body, Node, Value, ordered
from ..rewrites import GUARD, Graph


def rewrite_bodies(graph: Graph, rewrites: Sequence[Callable[[Graph], None]]) -> None:
    """Apply the rewrites to each body as to a cluster. A guard that one adds becomes a guard of `graph`."""
    for node in [node for node in graph.nodes if node.bodies]:
        flags = [_rewrite(graph.b, body, rewrites) for body in node.bodies]
        if any(flags):
            graph.b.scope.node = node.origin
            graph.guard([_hand_out(graph.b, node, flags) > 0])


def _rewrite(b: Builder, body: Body, rewrites: Sequence[Callable[[Graph], None]]) -> Value | None:
    """Returns the flag of the guards that were added, if any were."""
    inputs = {f"input_{at}": value for at, value in enumerate([*body.inputs, *body.captures])}
    outputs = {f"output_{at}": value for at, value in enumerate(body.outputs)}
    graph = Graph(b, inputs, dict(outputs))
    rewrite_bodies(graph, rewrites)
    for rewrite in rewrites:
        rewrite(graph)
    body.outputs = [graph.outputs[name] for name in outputs]
    return graph.outputs.get(GUARD)


def _hand_out(b: Builder, node: Node, flags: Sequence[Value | None]) -> Value:
    """A new output of the node, which is above 0 if the flag of a body ever was."""
    zero, result = b.const(0, FLOAT32), b.value(FLOAT32, [], producer=node)
    if node.op == "If":
        node.outputs.append(result)
        for body, flag in zip(node.bodies, flags):
            body.outputs.append(flag or zero)
        return result
    (body,), flag, earlier = node.bodies, flags[0] or zero, b.value(FLOAT32, [])
    states = len(body.inputs) - 2
    node.inputs.insert(2 + states, zero)
    node.outputs.insert(states, result)
    body.inputs.append(earlier)
    body.outputs.insert(1 + states, flag + earlier)
    if body.outputs[0] is not body.inputs[1]:  # With wrong values, its condition might hold for ever.
        body.outputs[0] &= flag < 1
    return result


def prune(values: Iterable[Value]) -> None:
    """Drop the states, results and captures of loops and branches that these values do not need."""
    values = list(values)
    live = _live(values)
    for node in ordered(values):
        if node.bodies and not live.isdisjoint(node.outputs):
            _shrink(node, live)


def _live(values: list[Value]) -> set[Value]:
    live = set(values)
    for node in reversed(ordered(values)):
        if not live.isdisjoint(node.outputs):
            inputs = [node.inputs[at] for at in _needs(node, live)[1]] if node.bodies else node.inputs
            live.update(value for value in inputs if value is not None)
    return live


def _needs(node: Node, live: set[Value]) -> tuple[list[int], list[int]]:
    """The positions of the outputs that must stay, and of the inputs."""
    bodies, is_loop = node.bodies, node.op == "Loop"
    states, kept = bodies[0].inputs[2:], {at for at, value in enumerate(node.outputs) if value in live}
    while True:
        wanted = [*[0] * is_loop, *(at + is_loop for at in kept)]
        read = _live([body.outputs[at] for body in bodies for at in wanted])
        more = {at for at, state in enumerate(states) if state in read} - kept
        if not more:
            break
        kept |= more
    fixed, first_capture = 1 + is_loop, len(node.inputs) - len(bodies[0].captures)
    captured = [first_capture + at for at, value in enumerate(bodies[0].captures) if value in read]
    return sorted(kept), [*range(fixed), *(fixed + at for at in sorted(kept) if at < len(states)), *captured]


def _shrink(node: Node, live: set[Value]) -> None:
    outputs, inputs = _needs(node, live)
    bodies, is_loop = node.bodies, node.op == "Loop"
    first_capture = len(node.inputs) - len(bodies[0].captures)
    captures = [bodies[0].captures[at - first_capture] for at in inputs if at >= first_capture]
    for body in bodies:
        body.inputs = [value for at, value in enumerate(body.inputs) if at in inputs]
        body.outputs = [*body.outputs[:is_loop], *(body.outputs[at + is_loop] for at in outputs)]
        body.captures = captures
        prune(body.outputs)
    node.inputs, node.outputs = [node.inputs[at] for at in inputs], [node.outputs[at] for at in outputs]
