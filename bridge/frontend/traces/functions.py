"""Gives any function of eager ops the treatment that a Keras model gets."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from ... import private
from ..calls import wrappers
from . import candidates

_ESTIMATED_SECONDS = 2e-3  # Of a call, for where no clock may decide.

Function = TypeVar("Function", bound=Callable[..., Any])


def accelerate(fn: Function) -> Function:
    """A function that does just what `fn` does, through a trace wherever nothing can tell the difference.

    Where it cannot trace, or while the bridge is off, it calls `fn`. `report()` says why.

    Raises:
        TypeError: `fn` cannot be called.
    """
    if not callable(fn):
        raise TypeError(f"accelerate takes a function, not {type(fn).__name__}")
    candidate = candidates.Candidate(str(getattr(fn, "__name__", type(fn).__name__)), fn, _ESTIMATED_SECONDS)

    @wraps(fn, updated=())
    def accelerated(*args: Any, **kwargs: Any) -> Any:
        if candidates.is_covered() or not wrappers.are_wrapped() or not private.is_eager():
            return fn(*args, **kwargs)
        return candidate.call(fn, args, kwargs)

    return cast(Function, accelerated)
