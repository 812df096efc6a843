"""Tries a node's translator before any call, when shapes and operands may be only partly known."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..basics.dtypes import FLOAT32, FLOAT64, INT32, INT64, PARTS, from_tensorflow
from ..basics.errors import Invalid, Unsupported
from ..graphdef import nodes
from ..graphdef.nodes import NodeDef
from ..graphdef.subgraph import static_positions
from ..ir.builder import Builder
from ..ir.target import Target
from ..ir.values import Value
from ..sizes.scaled import Scaled
from ..tuning import FOLD_LIMIT
from .dispatch import translate_node, translator_of, widen

#: None stands for an unknown rank or size.
PartialShape: TypeAlias = tuple[int | None, ...] | None

_RANKS, _SIZES, _FILLS = (2, 4, 1, 0, 3, 5), (8, 1, 2, 4, 3), (1, 0, None)  # None: 0, 1, 2…
_LONG = 2**20


@dataclass(frozen=True)
class Operand:
    """What is known of one input. `elements` is the content of a small constant."""

    shape: PartialShape
    elements: bytes | None = None

    @property
    def complete(self) -> bool:
        return self.shape is not None and None not in self.shape


def check(node: NodeDef, operands: Sequence[Operand], target: Target) -> None:
    """Raise `Unsupported` unless the node is worth putting in a cluster.

    What is unknown is guessed. A guess that TensorFlow would reject proves nothing, so if all are rejected the node
    is accepted: should the real call not translate either, the cluster runs in TensorFlow.
    """
    translator_of(node)
    dtypes = [*nodes.operand_types(node), *map(from_tensorflow, nodes.output_types(node))]
    known = static_positions(node)
    if all(o.complete and (o.elements is not None or i not in known) for i, o in enumerate(operands)):
        _attempt(node, operands, target, known, (0, 0, 0), folding=False)
        return
    complexes = [dtype for dtype in dtypes if dtype in PARTS]  # Most ops have no kernel for them: do not hope for one.
    shaped = all(operand.complete for operand in operands)
    refusal = Unsupported(f"needs known shapes for {complexes[0]}") if complexes and not shaped else None
    # A Fourier transform rejects a signal that is shorter than its length.
    for guess in _guesses(operands, known, (*_SIZES, _LONG) if complexes else _SIZES):
        try:
            _attempt(node, operands, target, known, guess, folding=False)
            return
        except Invalid:
            continue
        except Unsupported as error:
            refusal = error
            if all(operand.shape is not None for operand in operands):
                break
    if refusal is not None:
        raise refusal


def folds(node: NodeDef, operands: Sequence[Operand], target: Target) -> bool:
    """Whether the node's outputs are known at compile time when its inputs are, even symbolically."""
    everything = range(len(operands))
    for guess in _guesses(operands, everything):
        try:
            return _attempt(node, operands, target, everything, guess, folding=True)
        except Invalid:
            continue
        except Unsupported:
            break
    return False


def _guesses(
    operands: Sequence[Operand], known: Sequence[int], sizes: Sequence[int] = _SIZES
) -> Iterator[tuple[int, int, int | None]]:
    ranks = _RANKS if any(operand.shape is None for operand in operands) else _RANKS[:1]
    sizes = sizes if not all(operand.complete for operand in operands) else sizes[:1]
    fills = _FILLS if any(operands[index].elements is None for index in known) else _FILLS[:1]
    return ((rank, size, fill) for size, fill, rank in itertools.product(sizes, fills, ranks))


def _attempt(
    node: NodeDef,
    operands: Sequence[Operand],
    target: Target,
    known: Sequence[int],
    guess: tuple[int, int, int | None],
    folding: bool,
) -> bool:
    """Translate into a scratch builder, and say whether every output is known."""
    b = Builder(target)
    b.folding = folding
    rank, size, fill = guess

    def value(index: int, operand: Operand, dtype: np.dtype) -> Value:
        unknown = [None] * (min(rank, 1) if index in known else rank)
        shape = [size if each is None else each for each in (unknown if operand.shape is None else operand.shape)]
        if operand.elements is not None:
            return b.const(np.frombuffer(operand.elements, dtype).reshape(shape))
        if index not in known:
            return b.as_complex(b.value(PARTS[dtype], [*shape, 2])) if dtype in PARTS else b.value(dtype, shape)
        if math.prod(shape) > FOLD_LIMIT:
            raise Unsupported(f"an operand of shape {shape} is too large to read at compile time")
        hints = [position if fill is None else fill for position in range(math.prod(shape))]
        items: list[Any] = hints
        if dtype in (INT32, INT64) or (folding and dtype in (FLOAT32, FLOAT64)):
            items = [b.scope.atom("element", index, at, each) for at, each in enumerate(hints)]
            items = [Scaled(item) for item in items] if dtype.kind == "f" else items
        return b.const(np.array(items, object).reshape(shape), dtype)

    try:
        types = nodes.operand_types(node)
        inputs = [widen(b, value(index, *pair)) for index, pair in enumerate(zip(operands, types))]
        outputs = translate_node(b, node, inputs)
        # Floats that round would cost a compilation for each size. It is better to be handed the result.
        on_floats = any(each.dtype.kind == "f" for each in (*inputs, *outputs))
        rounds = on_floats and any(relation == "==" for relation, _ in b.scope.conditions)
        return not rounds and all(output.known is not None for output in outputs)
    finally:
        b.release()
