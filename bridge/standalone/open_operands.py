"""Shape operands that an exported model reads when it runs.

A translator asks whether an operand is -1, or counts from the end, and each answer would need a variant of the rest of
the model. Here those cases become arithmetic, so that the translator meets only the plain one.
"""

from collections.abc import Collection

import numpy as np

from ..translators import Builder
from ..translators.basics.dtypes import FLOAT32
from ..translators.basics.errors import require
from ..translators.control.small_integers import sliced_axes
from ..translators.graphdef.nodes import NodeDef
from ..translators.ir.values import Value
from ..translators.sizes.symbolic import Dim, Symbolic, maximum, minimum, product


def without_special_values(b: Builder, node: NodeDef, operands: list[Value]) -> list[Value]:
    """Operands that give the same result as these."""
    if node.op not in ("Reshape", "Slice", "StridedSlice"):
        return operands
    x, *others = operands
    lists = [each.known.tolist() for each in others if each.known is not None and each.rank == 1]
    if len(lists) < len(others) or len(set(map(len, lists))) > 1 or not any(map(is_read, sum(lists, []))):  # noqa: RUF017
        return operands
    if node.op == "Reshape":
        lists = [_complete_shape(x, *lists)]
    elif node.op == "Slice":
        lists = [lists[0], _complete_lengths(x, *lists)]
    else:
        lists = _from_the_front(x, node, *lists)
    return [x, *(b.const(np.array(items, object), each.dtype) for items, each in zip(lists, others))]


def allow_same_size(b: Builder, old: Collection[tuple[str, Symbolic]], image: Value, size: Value) -> None:
    """A bilinear resize to the same size is a copy. The general form gives that too, unless a pixel is infinite."""
    assert size.known is not None
    changes = [before - after for before, after in zip(image.shape[1:3], size.known.tolist())]
    asked = [("!=", each) for each in changes if isinstance(each, Symbolic)]
    asked = [each for each in dict.fromkeys(asked) if each in b.scope.conditions and each not in old]
    for condition in asked:
        del b.scope.conditions[condition]
    if asked and image.dtype.kind == "f":
        resized = b.const(abs(changes[0]) + abs(changes[1]), FLOAT32) > 0
        total = b.reduce("Sum", image, range(image.rank))
        b.guard(resized | (b.Abs(total) < np.inf))


def is_read(item: Dim) -> bool:
    """Whether it depends on a tensor's elements, and so may have either sign."""
    if not isinstance(item, Symbolic):
        return False
    atoms = (item.scope.atoms[number] for term in item.terms for number in term)
    return any(atom.kind == "element" or any(map(is_read, atom.args)) for atom in atoms)


def _negative(item: Dim) -> Dim:
    """1 if it is, and otherwise 0."""
    return minimum(maximum(-item, 0), 1)


def _complete_shape(x: Value, target: list[Dim]) -> list[Dim]:
    require(all(size >= -1 for size in target), f"{target} is no shape")
    missing = [_negative(size) if is_read(size) else int(size < 0) for size in target]
    require(sum(missing) <= 1, f"shape {target} has more than one -1")
    rest = x.size // product(maximum(size, 1) for size in target)
    # Beside a 0, TensorFlow works out a -1 by another rule, which is left to the translator.
    if not all(target):
        return target
    return [maximum(size, 0) + is_missing * rest for size, is_missing in zip(target, missing)]


def _complete_lengths(x: Value, starts: list[Dim], lengths: list[Dim]) -> list[Dim]:
    if len(starts) != x.rank:
        return lengths
    require(all(length >= -1 for length in lengths), f"{lengths} are no lengths")
    return [
        maximum(length, 0) + _negative(length) * (size - start) if is_read(length) else length
        for size, start, length in zip(x.shape, starts, lengths)
    ]


def _from_the_front(x: Value, node: NodeDef, starts: list[Dim], stops: list[Dim], steps: list[Dim]) -> list[list[Dim]]:
    for at, axis, is_index in sliced_axes(node, len(steps), x.rank):
        size = x.shape[axis]
        for bounds in [starts] if is_index else [starts, stops]:
            if is_read(bounds[at]) and steps[at] > 0:
                position = bounds[at] + _negative(bounds[at]) * size
                require(not is_index or position >= 0, f"index {bounds[at]} is out of range for size {size}")
                bounds[at] = maximum(position, 0)
    return [starts, stops, steps]
