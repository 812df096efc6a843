"""Decides which of a cluster's inputs are compiled in.

A resource variable is copy-on-write: while we hold its tensor, an update moves it to another buffer. So the kernel
knows that a frozen weight is current if its address is the same.
"""

from collections.abc import Sequence

from ..native.library import Keeping
from ..native.tensors import HeldTensor
from ..passes.graph import is_function
from ..translators.nodes import GraphDef

#: Weights are frozen again after resting through calls that took this many times as long as a compilation.
_PAYBACK = 3.0
_SHORTEST_REST = 0.25  # Seconds of calls.

_sessions_in_use = False


def notice(graph: GraphDef) -> None:
    """Once a v1 Session runs, a variable may share memory with a fed array, and then addresses say nothing."""
    global _sessions_in_use
    if not is_function(graph) and any(node.op in ("Placeholder", "VarHandleOp") for node in graph.node):
        _sessions_in_use = True


def may_alias() -> bool:
    return _sessions_in_use


class Weights:
    def __init__(self, kinds: Sequence[str], freezable: Sequence[bool]) -> None:
        self._kinds = kinds
        self._candidates = {index for index, able in enumerate(freezable) if able}
        self._variables = {index for index in self._candidates if kinds[index] == "variable"}
        self._moving: set[int] = set()
        self._watched: dict[int, HeldTensor] = {}
        self._thaws = 0
        self._warm_up = 0

    @property
    def any_moving(self) -> bool:
        return bool(self._moving)

    def choose(self, tensors: Sequence[HeldTensor], changed: set[int], warm_up: int) -> set[int]:
        """The inputs to freeze. `changed` were frozen and have moved; a new `warm_up` says that they now rest."""
        if warm_up and warm_up != self._warm_up:
            self._warm_up, self._moving = warm_up, set()
        elif not changed <= self._moving:
            # Variables that change one after another must not cost a compilation each.
            self._moving |= changed | (self._variables if self._moving else set())
            self._thaws += 1
        # Freezing a scalar gains nothing, and a learning rate or a step count is sure to change.
        return {
            index for index in self._candidates - self._moving if tensors[index].shape or index not in self._variables
        }

    def compares_bytes(self, index: int) -> bool:
        return may_alias() and index in self._variables

    def keeping(self) -> list[Keeping]:
        """For each input, how a device knows that it already has the value."""
        variable = Keeping.BY_BYTES if may_alias() else Keeping.BY_ADDRESS
        ways = {"variable": variable, "constant": Keeping.BY_ADDRESS}
        return [ways.get(kind, Keeping.NOT_KEPT) for kind in self._kinds]

    def rest_needed(self, compile_seconds: float) -> float:
        """Seconds of calls to wait before `found_resting`. It doubles each time that freezing proved premature."""
        return max(_PAYBACK * compile_seconds, _SHORTEST_REST) * 2 ** max(self._thaws - 1, 0)

    def found_resting(self, tensors: Sequence[HeldTensor]) -> bool:
        """Whether some moving weights have not moved since the last look. They are then frozen again by `choose`."""
        resting = {index for index, held in self._watched.items() if held.address == tensors[index].address}
        self._moving -= resting
        self._watched = {} if resting else {index: tensors[index] for index in self._moving if tensors[index].shape}
        return bool(resting)
