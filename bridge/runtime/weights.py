"""Decides which of a cluster's inputs are compiled in.

A resource variable is copy-on-write: while we hold its tensor, an update moves it to another buffer. So a frozen
weight is current if its address is the same. The exception is a variable that was assigned memory that TensorFlow does
not own, such as a NumPy array's: that one is compared byte by byte with a copy. So is any other while an array or a
DLPack capsule shares its memory: see native/host/views.h.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..native.core.layouts import InputKind
from ..native.host import views
from ..native.host.tensors import Freezing, HeldTensor
from ..translators import Argument

#: Weights are frozen again after resting through calls that took this many times as long as a compilation.
_PAYBACK = 3.0
_SHORTEST_REST = 0.25  # Seconds of calls.


class FrozenVariable(NamedTuple):
    input: int
    value: HeldTensor
    freezing: Freezing | None  # None if `value` is a copy to compare with.

    @property
    def by_bytes(self) -> bool:
        return self.freezing is None

    def spec(self) -> tuple[int, int, int | None]:
        return self.input, self.value.pointer, self.freezing.pointer if self.freezing else None


class Request(NamedTuple):
    """What to compile for."""

    arguments: list[Argument]
    variables: list[FrozenVariable]  # Later calls must have these values. A constant needs no such check.
    result_bytes: int
    samples: list[HeldTensor] | None = None  # The call's inputs, to time the compilation on.

    def rough_sizes(self) -> list[tuple[bool, int]]:
        """What a remembered verdict must have in common with it."""
        return sorted((each.frozen, round(math.log(1 + math.prod(each.shape), 4))) for each in self.arguments)


class Weights:
    def __init__(self, kinds: Sequence[str], freezable: Sequence[bool]) -> None:
        self.kinds = [InputKind[kind.upper()] for kind in kinds]
        self._candidates = {index for index, able in enumerate(freezable) if able}
        self._variables = {index for index in self._candidates if kinds[index] == "variable"}
        self._moving: set[int] = set()
        self._watched: dict[int, HeldTensor] = {}
        self._thaws = 0
        self._warm_up = 0

    @property
    def any_moving(self) -> bool:
        return bool(self._moving)

    def is_new_warm_up(self, warm_up: int) -> bool:
        return warm_up not in (0, self._warm_up)

    def choose(self, tensors: Sequence[HeldTensor], changed: set[int], warm_up: int) -> set[int]:
        """The inputs to freeze. `changed` were frozen and have moved; a new `warm_up` says that they now rest."""
        if self.is_new_warm_up(warm_up):
            self._warm_up, self._moving = warm_up, set()
        elif not changed <= self._moving:
            # Variables that change one after another must not cost a compilation each.
            self._moving |= changed | (self._variables if self._moving else set())
            self._thaws += 1
        # Freezing a scalar gains nothing, and a learning rate or a step count is sure to change.
        return {
            index for index in self._candidates - self._moving if tensors[index].shape or index not in self._variables
        }

    def freeze(self, tensors: list[HeldTensor], chosen: Collection[int]) -> list[FrozenVariable]:
        """The variables among the chosen inputs. One that may change in place is replaced, in `tensors`, by a copy."""
        views.follow_inplace_ops()
        frozen = []
        for index in sorted(self._variables.intersection(chosen)):
            if tensors[index].may_change_in_place:
                tensors[index] = HeldTensor(tensors[index].pointer, copy=True)
                frozen.append(FrozenVariable(index, tensors[index], None))
            else:
                frozen.append(FrozenVariable(index, tensors[index], freezing := Freezing(tensors[index])))
                tensors[index] = freezing.readable
        return frozen

    def rest_needed(self, compile_seconds: float) -> float:
        """Seconds of calls to wait before `found_resting`. It doubles each time that freezing proved premature."""
        return max(_PAYBACK * compile_seconds, _SHORTEST_REST) * 2 ** max(self._thaws - 1, 0)

    def found_resting(self, tensors: Sequence[HeldTensor]) -> bool:
        """Whether some moving weights have not moved since the last look. They are then frozen again by `choose`."""
        resting = {index for index, held in self._watched.items() if held.address == tensors[index].address}
        self._moving -= resting
        self._watched = {} if resting else {index: tensors[index] for index in self._moving if tensors[index].shape}
        return bool(resting)
