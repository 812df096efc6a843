"""Writes what a compilation relies on as a program that the kernel checks on every call (see route.h)."""

from collections.abc import Collection, Sequence
from typing import Any

from ..native.core.layouts import StepKind
from ..translators import Argument
from ..translators.basics.dtypes import INT32, INT64
from ..translators.sizes.evaluator import Evaluator
from ..translators.sizes.symbolic import Scope
from ..translators.tuning import FOLD_LIMIT

_RELATIONS = {"==": StepKind.ZERO, "!=": StepKind.NON_ZERO, ">=": StepKind.NOT_NEGATIVE}


def program(arguments: Sequence[Argument], read: Collection[int], *scopes: Scope) -> list[int]:
    """Four integers a step. `read` are the inputs whose elements the translations saw."""
    steps: list[int] = []

    def emit(kind: StepKind, *operands: int) -> int:
        steps.extend([int(kind), *operands, 0, 0][:4])
        return len(steps) // 4 - 1

    def spell(kind: str, first: Any, second: Any) -> int:
        # No size comes near the limits, so a clamped bound decides every comparison the same way.
        return emit(StepKind[kind.upper()], max(-(2**63), min(first, 2**63 - 1)), second)

    fed = [(index, argument) for index, argument in enumerate(arguments) if not argument.frozen]
    for index, argument in fed:
        emit(StepKind.RANK, index, len(argument.shape))
        for axis, size in enumerate(argument.shape):
            if size and axis in argument.changing_axes and index not in read:
                emit(StepKind.SIZE, index, axis)
            else:
                emit(StepKind.SIZE_IS, index, axis, size)
    for index, argument in fed:
        elements = argument.elements
        if index in read and elements is not None and elements.size <= FOLD_LIMIT and elements.itemsize <= 8:
            for position, bits in enumerate(elements.ravel().view(f"i{elements.itemsize}").tolist()):
                if argument.dtype not in (INT32, INT64) or position not in argument.changing_elements:
                    emit(StepKind.ELEMENT_IS, index, position, bits)
    for scope in scopes:
        evaluate = Evaluator(scope, spell)
        for relation, expression in list(scope.conditions):
            emit(_RELATIONS[relation], evaluate(expression))
    return steps
