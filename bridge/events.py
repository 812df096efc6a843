"""What the lower layers announce. Dumps and logs listen, so nothing below has to import them."""

from collections.abc import Callable
from typing import Any, TypeVar

_Listener = TypeVar("_Listener", bound=Callable[..., None])


class Event:
    def __init__(self) -> None:
        self._listeners: list[Callable[..., None]] = []

    def listen(self, listener: _Listener) -> _Listener:
        """A decorator. The listener may run on any thread, and must not raise."""
        self._listeners.append(listener)
        return listener

    def announce(self, *facts: Any) -> None:
        for listener in self._listeners:
            listener(*facts)


#: The `GraphRecord`; the graph after each pass, by name, if dumps are on; the graph that runs; `Context`; `Settings`.
graph_rewritten = Event()
#: The `ClusterRecord`, the `Backend`, and a function that gives the `Model` without ops of our own, or as cached.
model_compiled = Event()
#: The `ClusterRecord`, the `Backend`, and the `Model` that a session now runs.
session_opened = Event()
#: The `ClusterRecord`, the `Backend`, the name of a stage of the pipeline, and the `Graph` that it left.
stage_finished = Event()
#: The `ClusterRecord`, and how its answer differs from TensorFlow's.
difference_found = Event()
#: A race has been decided: a `ClusterRecord`, for each cluster that it concerns.
settled = Event()
#: A `GraphRecord` has a new `profile`.
profiled = Event()
#: The bridge has been turned on or off, or has other settings.
switched = Event()
#: The process is ending, and the counters can still be read.
exiting = Event()
