"""Says what the bridge has gained or lost, by function."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass

from ..records import UNDECIDED, UNTOUCHED, FunctionRecord, GraphRecord

_NAMED = 6  # Functions in the opening sentence. The table has them all.
_NOTICEABLE = 0.05  # Seconds.


@dataclass(frozen=True)
class FunctionActivity:
    """All the traces of one function, or a Keras model that took Keras's own path."""

    name: str
    path: str  # "untouched", "clustered" or "direct", for the trace that has taken the most time.
    reason: str | None  # Why that is not "direct".
    calls: int  # After each trace's first. Calls of a function with no cluster are not counted.
    speedup: float | None  # Of the bridged path over the untouched one, in the latest race of that trace.
    seconds_saved: float  # An estimate from the races, less the time spent on rewriting and trials.
    graphs: list[int]
    outcome: str

    def row(self) -> list[object]:
        speedup = "" if self.speedup is None else f"{self.speedup:.2f}"
        return [self.name, self.path, self.calls or "", speedup, f"{self.seconds_saved:.2f}", self.reason or ""]


def summarize_functions(functions: Sequence[FunctionRecord], graphs: Sequence[GraphRecord]) -> list[FunctionActivity]:
    """The one that has taken the most time first."""
    groups, by_number = collections.defaultdict(list), {graph.number: graph for graph in graphs}
    for function in sorted(functions, key=lambda each: -each.seconds):
        groups[function.name, None if function.graphs else function.reason].append(function)
    return [_activity(traces, by_number) for traces in groups.values()]


def in_plain_words(functions: Sequence[FunctionActivity]) -> str:
    named = list({each.name: each for each in reversed(functions)}.values())[::-1]
    if not named:
        return ""
    parts = [f"{each.name} {each.outcome}" for each in named[:_NAMED]]
    if len(named) > _NAMED:
        parts.append(f"{len(named) - _NAMED} more are listed below")
    saved = sum(each.seconds_saved for each in functions)
    if abs(saved) >= _NOTICEABLE:
        parts.append(f"{abs(saved):,.1f} s {'saved' if saved > 0 else 'lost'} in all")
    return "; ".join(parts) + "."


def _activity(traces: list[FunctionRecord], graphs: dict[int, GraphRecord]) -> FunctionActivity:
    main = traces[0]
    clusters = [cluster for number in main.graphs if number in graphs for cluster in graphs[number].clusters]
    reason = main.reason
    if main.path == UNTOUCHED:
        outcome = "stayed in TensorFlow"
        reason = reason if main.speedup is None else "the bridged path was no faster"
    elif main.speedup is not None:
        outcome = f"ran {main.speedup:.1f}× faster" if main.speedup >= 1.1 else f"ran {main.speedup - 1:.0%} faster"
    elif any(cluster.engine != "tensorflow" for cluster in clusters):
        outcome = "ran in the backend, but its whole call has not been timed"
    elif any(cluster.reason in UNDECIDED for cluster in clusters):
        outcome = "has not run often enough to leave TensorFlow"
    else:
        outcome = "stayed in TensorFlow"
    calls, saved = sum(each.calls for each in traces), sum(each.seconds_saved() for each in traces)
    numbers = sorted({number for each in traces for number in each.graphs})
    return FunctionActivity(main.name, main.path, reason, calls, main.speedup, saved, numbers, outcome)
