"""Translates a whole cluster for one call's inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from .basics.dtypes import FLOAT32, INT32, INT64, PARTS, from_tensorflow
from .basics.errors import Unsupported
from .control import bodies
from .control.nesting import guard_checks
from .control.running import Runner, is_ordinary, needs_runner
from .control.size_nodes import compute_sizes, compute_sizes_from_data
from .control.stacks import split_stacks
from .control.unrolling import unroll_loops
from .fusion import for_bodies
from .graphdef import nodes
from .graphdef.subgraph import Subgraph, input_name, output_name
from .ir import model
from .ir.builder import Builder
from .ir.emitter import FOLD_LIMIT
from .ir.model import Model
from .ir.target import Target
from .ir.values import Node, Value, ordered
from .lookup.dispatch import translate_node, widen
from .rewrites import GUARD, REWRITES, Graph
from .sizes.symbolic import Dim, Scope, Shape, hint

Step = Callable[[Builder, nodes.NodeDef, Sequence[Value]], list[Value]]

_MULTIPLICATIONS_PER_ELEMENT = 16  # What a pass over memory costs.
_SHARED_STEP = 250_000  # A smaller step is not worth splitting.
_SPLIT_BY_ORT = 1 << 17  # From this size on, ORT gives a part of a product to a second thread.
_WAKING = 1_000_000  # What it costs to wake one.


@dataclass(frozen=True)
class Argument:
    """One input of the call being compiled, and how much of it the compilation may rely on."""

    dtype: np.dtype
    shape: tuple[int, ...]
    elements: np.ndarray | None = None  # Needed if it is frozen, or a translator reads it.
    frozen: bool = False
    changing_axes: frozenset[int] = field(default_factory=frozenset)
    changing_elements: frozenset[int] = field(default_factory=frozenset)  # Flat indices; int32 and int64 only.


@dataclass(frozen=True)
class Translation:
    model: Model
    feeds: list[int]  # The cluster inputs that the model takes, in its order.
    guarded: bool
    output_shapes: list[Shape]
    work: float  # Roughly, the multiplications that threads could share. Infinite if sizes change.


def translate(
    subgraph: Subgraph,
    arguments: Sequence[Argument],
    b: Builder | Target,
    rewrites: Sequence[Callable[[Graph], None]] = REWRITES,
    step: Step = translate_node,
    body_rewrites: Sequence[Callable[[Graph], None]] | None = None,
) -> Translation:
    """Raises `Unsupported`, naming the node. Either way, `b.scope` then holds the conditions relied on.

    `step` translates one node. An export passes its own, which also follows the sizes that depend on the data.
    `body_rewrites` are for the bodies of loops and branches. By default they are the standard ones among `rewrites`.
    """
    b = Builder(b) if isinstance(b, Target) else b
    try:
        inputs, outputs = _translate_nodes(b, subgraph, arguments, step)
        shapes = [value.shape for value in outputs]
        named = {output_name(i): b.as_pairs(v) if v.dtype in PARTS else v for i, v in enumerate(outputs)}
        guard_checks(b)
        if b.guards:
            named[GUARD] = _violations(b)
        graph = Graph(b, inputs, named)
        if needs_runner(subgraph):
            _finish_bodies(graph, rewrites, body_rewrites)
        for rewrite in (*rewrites, *b.target.precautions, compute_sizes):
            rewrite(graph)
        written = model.write(graph.inputs, graph.outputs)
        taken = {info.name for info in written.proto.graph.input}
        feeds = [index for index in range(len(arguments)) if input_name(index) in taken]
        return Translation(written, feeds, GUARD in graph.outputs, shapes, _shared_work(graph.outputs.values()))
    finally:
        b.release()


def _finish_bodies(
    graph: Graph, rewrites: Sequence[Callable[[Graph], None]], chosen: Sequence[Callable[[Graph], None]] | None
) -> None:
    compute_sizes_from_data(graph)
    bodies.prune(graph.outputs.values())
    graph.changed()
    if chosen is None:
        bodies.rewrite_bodies(graph, [unroll_loops])
        unroll_loops(graph)
        chosen = [split_stacks, *for_bodies(rewrites)]
    bodies.rewrite_bodies(graph, [*chosen, *graph.b.target.precautions])


def _translate_nodes(
    b: Builder, subgraph: Subgraph, arguments: Sequence[Argument], step: Step
) -> tuple[dict[str, Value], list[Value]]:
    inputs: dict[str, Value] = {}
    values: dict[str, list[Value]] = {}
    positions = {node.name: index for index, node in enumerate(subgraph.inputs)}
    runner = Runner(b) if needs_runner(subgraph) else None
    for node in subgraph.graph.node:
        b.folding = node.name in subgraph.needed_at_compile_time
        try:
            if node.name in positions:
                index = positions[node.name]
                b.folding &= runner is None or arguments[index].elements is not None  # Or it reads them as it runs.
                inputs[node.name], value = _bind(b, index, arguments[index])
                values[node.name] = [widen(b, value)]
            elif node.op == "Const":
                values[node.name] = [widen(b, b.const(nodes.constant_value(node)))]
            else:
                operands = [values[name][index] for name, index in nodes.data_inputs(node)]
                if runner is None or (step is not translate_node and is_ordinary(node, operands)):
                    values[node.name] = step(b, node, operands)
                else:
                    values[node.name] = runner.translate(node, operands, b.folding)
        except Unsupported as error:
            raise type(error)(f"{node.name} ({node.op}): {error}") from error
    b.folding = False
    return inputs, [b.cast(values[node.name][0], from_tensorflow(node.attr["T"].type)) for node in subgraph.outputs]


def _bind(b: Builder, index: int, argument: Argument) -> tuple[Value, Value]:
    """The model's input for an argument, and the value that translators see."""
    shape: list[Dim] = [
        b.scope.atom("size", index, axis, size, 1)
        if size and axis in argument.changing_axes and not b.folding
        else size
        for axis, size in enumerate(argument.shape)
    ]
    if argument.dtype in PARTS:
        fed = b.value(PARTS[argument.dtype], [*shape, 2])
        seen = b.as_complex(fed)
    else:
        fed = seen = b.value(argument.dtype, shape)
    if argument.frozen:
        seen = b.const(argument.elements)
    elif b.folding:
        if argument.elements is None or argument.elements.size > FOLD_LIMIT or argument.dtype.itemsize > 8:
            raise Unsupported(f"an operand of shape {list(argument.shape)} is too large to read at compile time")
        seen = b.const(_symbolic_elements(b.scope, index, argument, argument.elements), argument.dtype)
    return fed, seen


def _symbolic_elements(scope: Scope, index: int, argument: Argument, elements: np.ndarray) -> Any:
    if argument.dtype not in (INT32, INT64) or not argument.changing_elements:
        return elements
    items = [
        scope.atom("element", index, position, item) if position in argument.changing_elements else item
        for position, item in enumerate(elements.ravel().tolist())
    ]
    return np.array(items, object).reshape(elements.shape)


def _violations(b: Builder) -> Value:
    # In float32, the one type that every backend can reduce.
    counts = [b.reduce("Max", b.cast(~ok, FLOAT32), range(ok.rank)) for ok in b.guards]
    return b.reduce("Max", b.concat([b.reshape(count, [1]) for count in counts], 0), [0])


def _shared_work(outputs: Iterable[Value], repeated: bool = False) -> float:
    """In a loop, ORT would wake its threads in every turn for a product that is over before they are up."""
    total = 0.0
    for node in ordered(outputs):
        if node.bodies:
            inner = (body.turns * _shared_work(body.outputs, repeated or node.op == "Loop") for body in node.bodies)
            total += max(inner)
        elif (step := _work(node)) >= (_WAKING if repeated else _SHARED_STEP):
            total += step
        elif repeated and step >= _SPLIT_BY_ORT and any(kind in node.op for kind in ("MatMul", "Gemm", "Conv")):
            total -= _WAKING
    return total


def _work(node: Node) -> float:
    if "work" in node.attrs:  # Our own ops state theirs.
        return node.attrs["work"]
    read = [] if node.op in ("Gather", "Slice") else node.inputs[:2]  # Those read no more than they give.
    sizes = [value.size for value in (*read, node.outputs[0]) if value]
    counts = [size if isinstance(size, int) else math.inf for size in sizes]
    if any(kind in node.op for kind in ("MatMul", "Gemm", "Conv", "Attention")) and all(counts):
        return math.sqrt(math.prod(counts))
    if node.op in ("LSTM", "GRU", "RNN"):  # Threads meet after each time step.
        state, recurrent = node.outputs[-1].size, cast(Value, node.inputs[2]).size
        step = state * hint(recurrent) / node.attrs["hidden_size"] if isinstance(state, int) else math.inf
        return step if step < _SHARED_STEP else step * hint(node.outputs[0].shape[0])
    return _MULTIPLICATIONS_PER_ELEMENT * max(counts)
