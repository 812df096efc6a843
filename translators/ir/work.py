"""Estimates how much of a graph's work several threads could share."""

import math
from collections.abc import Iterable
from typing import cast

from .. import tuning
from ..sizes.symbolic import hint
from .values import Node, Value, ordered


def shared_work(outputs: Iterable[Value], repeated: bool = False) -> float:
    """In a loop, ORT would wake its threads in every turn for a product that is over before they are up."""
    total = 0.0
    for node in ordered(outputs):
        if node.bodies:
            inner = (body.turns * shared_work(body.outputs, repeated or node.op == "Loop") for body in node.bodies)
            total += max(inner)
        elif (step := _work(node)) >= (tuning.WORK_OF_WAKING if repeated else tuning.SMALLEST_SHARED_WORK):
            total += step
        elif (
            repeated
            and step >= tuning.WORK_THAT_ORT_SPLITS
            and any(kind in node.op for kind in ("MatMul", "Gemm", "Conv"))
        ):
            total -= tuning.WORK_OF_WAKING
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
        return step if step < tuning.SMALLEST_SHARED_WORK else step * hint(node.outputs[0].shape[0])
    return tuning.WORK_PER_ELEMENT * max(counts)
