"""Whether an eager call is an ordinary one. In any other, the bridge steps aside to TensorFlow's own path."""

from ... import private
from ...native.core import library

#: Rises with each call whose path a dispatcher chose, so that a wrapper can tell whether the call within it was one.
chosen_calls = 0


def is_unscoped() -> bool:
    """Not traced, not in a device scope or a strategy, not watched by callbacks or the profiler, and not async."""
    return private.is_unscoped_eager() and not library.core().tfbridge_is_async(private.eager_context_address())


def is_ordinary() -> bool:
    """Nor is it under a gradient tape or a forward accumulator."""
    return private.no_tape() and is_unscoped()
