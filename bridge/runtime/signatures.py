"""Decides when a call is worth compiling for, and how specifically.

A cluster's first compilation is for fixed shapes. Later ones are symbolic in whatever has changed since.
"""

from collections.abc import Collection, Sequence
from typing import Any

from ..native.host.tensors import HeldTensor
from ..translators import Argument
from ..translators.tuning import FOLD_LIMIT

#: After this many calls that were each unlike all before, the shapes are taken to be ever changing.
_MOST_NEW_CALLS = 8
_REMEMBERED = 256


class _Changes:
    """The positions at which sequences of one length have differed from the first of that length."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Sequence[Any], set[int]]] = {}

    def after(self, items: Sequence[Any]) -> frozenset[int]:
        first, changed = self._seen.setdefault(len(items), (items, set()))
        changed.update(position for position, (old, new) in enumerate(zip(first, items)) if old != new)
        return frozenset(changed)


class Signatures:
    def __init__(self, count: int, read: Collection[int]) -> None:
        self._read = read  # The inputs whose elements translators need.
        self._axes = [_Changes() for _ in range(count)]
        self._elements = {index: _Changes() for index in read}
        self._seen: dict[str, None] = {}
        self._new_calls: list[list[Argument]] = []  # Since the last one that was worth compiling for.

    def expect_changes(self, shapes: Sequence[Sequence[int | None] | None]) -> None:
        """Take the sizes that the graph leaves open to have changed already."""
        for axes, shape in zip(self._axes, shapes):
            axes.after(shape or ())

    def recurs(self, tensors: Sequence[HeldTensor]) -> bool:
        """Whether a call that no compilation fits is like an earlier one, or the last of many that all differ."""
        call = [self._fixed(index, tensor) for index, tensor in enumerate(tensors)]
        key = repr([each.shape if each.elements is None else each.elements.tolist() for each in call])
        if key not in self._seen:
            self._seen = dict.fromkeys([*self._seen, key][-_REMEMBERED:])
            self._new_calls.append(call)
            if len(self._new_calls) < _MOST_NEW_CALLS:
                return False
            for earlier in self._new_calls:
                for index, argument in enumerate(earlier):
                    self._with_changes(index, argument)
        self._new_calls = []
        return True

    def arguments(self, tensors: Sequence[HeldTensor], frozen: Collection[int]) -> list[Argument]:
        """Describes a call that no compilation fits. Only frozen arguments keep their tensors alive."""
        return [
            Argument(tensor.dtype, tensor.shape, tensor.numpy(), frozen=True)
            if index in frozen
            else self._with_changes(index, self._fixed(index, tensor))
            for index, tensor in enumerate(tensors)
        ]

    def _fixed(self, index: int, tensor: HeldTensor) -> Argument:
        read = index in self._read and tensor.numpy().size <= FOLD_LIMIT
        return Argument(tensor.dtype, tensor.shape, tensor.numpy().copy() if read else None)

    def _with_changes(self, index: int, fixed: Argument) -> Argument:
        if fixed.elements is None:
            return Argument(fixed.dtype, fixed.shape, changing_axes=self._axes[index].after(fixed.shape))
        changing = self._elements[index].after(fixed.elements.ravel().tolist())
        return Argument(fixed.dtype, fixed.shape, fixed.elements, changing_elements=changing)
