"""The table from TensorFlow op types to translators, filled by the `translates` decorator."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

#: The annotation for a type attribute that must arrive as the graph declares it, even if that is a half type.
Declared: TypeAlias = Annotated[np.dtype, "Declared"]


@dataclass(frozen=True, eq=False)
class Translator:
    function: Callable[..., Any]
    attributes: frozenset[str] | None  # None if it takes them all, as `**attributes`.
    declared: frozenset[str]  # The attributes annotated `Declared`.
    static: frozenset[int]  # Positions, among the op's input arguments, of those annotated `Static`.
    sized_by_data: bool
    widens: bool


TRANSLATORS: dict[str, Translator] = {}


def translates(*ops: str, sized_by_data: bool = False, widens: bool = True) -> Callable[[F], F]:
    """Register `function(b, *inputs, **attributes)`, which returns a value, or one for each of the op's outputs.

    An input that is a list in TensorFlow arrives as a list. One annotated `Static` is read at compile time. A node
    is declined if an attribute that the function does not name, other than a type or a length, is not the default.

    Args:
        ops: TensorFlow op types.
        sized_by_data: An output's shape depends on the data, so its consumers go to another cluster.
        widens: float16 and bfloat16 inputs and type attributes arrive as float32. Turn it off for ops on bits.
    """

    def register(function: F) -> F:
        _, *parameters = inspect.signature(function).parameters.values()
        named = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        translator = Translator(
            function,
            attributes=None if any(p.kind is p.VAR_KEYWORD for p in parameters) else named,
            declared=frozenset(p.name for p in parameters if "Declared" in str(p.annotation)),
            static=frozenset(index for index, p in enumerate(parameters) if "Static" in str(p.annotation)),
            sized_by_data=sized_by_data,
            widens=widens,
        )
        for op in ops:
            if op in TRANSLATORS:
                raise ValueError(f"{op} has a translator already, in {TRANSLATORS[op].function.__module__}")
        TRANSLATORS.update(dict.fromkeys(ops, translator))
        return function

    return register
