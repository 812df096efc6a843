"""Decides how specific a compilation is: fixed on a cluster's first shapes, symbolic in whatever has changed since."""

from collections.abc import Collection, Sequence
from typing import Any

from ..native.tensors import HeldTensor
from ..translators import Argument
from ..translators.emitter import FOLD_LIMIT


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

    def arguments(self, tensors: Sequence[HeldTensor], frozen: Collection[int]) -> list[Argument]:
        """Describes a call that no compilation fits. Only frozen arguments keep their tensors alive."""
        return [self._argument(index, tensor, index in frozen) for index, tensor in enumerate(tensors)]

    def _argument(self, index: int, tensor: HeldTensor, frozen: bool) -> Argument:
        if frozen:
            return Argument(tensor.dtype, tensor.shape, tensor.numpy(), frozen=True)
        if index in self._read and tensor.numpy().size <= FOLD_LIMIT:
            elements = tensor.numpy().copy()
            changing = self._elements[index].after(elements.ravel().tolist())
            return Argument(tensor.dtype, tensor.shape, elements, changing_elements=changing)
        return Argument(tensor.dtype, tensor.shape, changing_axes=self._axes[index].after(tensor.shape))
