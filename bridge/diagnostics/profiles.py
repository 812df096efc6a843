"""What `profile` returns."""

import collections
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .printing import Printable, Table, counted

_LISTED = 12  # Rows of a table. The data has them all.


@dataclass(frozen=True)
class NodeTime:
    """Nodes that the backend has fused are counted with one of them."""

    name: str
    layer: str
    ms: float


@dataclass(frozen=True)
class Part:
    name: str
    kind: str  # "dispatch", "copies", "cluster" or "op".
    what: str  # An op's type, or the engine of a cluster.
    ms: float
    reason: str | None = None  # Why TensorFlow runs it.
    nodes: list[NodeTime] = field(default_factory=list)  # Of a cluster. They add up to its time.

    def layers(self) -> list[tuple[str, float]]:
        """The milliseconds of each, longest first."""
        times: dict[str, float] = collections.defaultdict(float)
        for node in self.nodes:
            times[node.layer] += node.ms
        return sorted(times.items(), key=lambda item: -item[1])


@dataclass(frozen=True, repr=False)
class Profile(Printable):
    """Where the time of one call goes. The parts, longest first, add up to `ms`."""

    function: str
    ms: float
    calls: int  # How many were timed.
    parts: list[Part]
    advice: str  # What would help most.
    most_gain: float  # The speed-up, if the time that `advice` is about went altogether.
    _events: list[dict[str, Any]] = field(default_factory=list)

    def headline(self) -> str:
        return f"A call of {self.function} takes {self.ms:,.3f} ms (the median of {counted(self.calls, 'call')})."

    def tables(self) -> list[Table]:
        rows = [(each.name, each.ms, each.what, each.reason or "") for each in self.parts]
        tables = [self._table("Parts", ["part", "ms", "share", "is", "why in TensorFlow"], rows)]
        for part in self.parts[:_LISTED]:
            tables.append(self._table(f"Inside {part.name}", ["layer", "ms", "share"], part.layers()))
        return tables

    def conclusion(self) -> str:
        gain = f"{self.most_gain:.1f} times" if self.most_gain < 100 else "over 100 times"
        return f"What would help most: {self.advice} That could make the call {gain} as fast, at most."

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_dict().items() if key != "_events"}

    def write_trace(self, path: str | os.PathLike[str]) -> Path:
        """Write the timeline of one call in Chrome's trace format, which Perfetto opens."""
        destination = Path(path).expanduser()
        destination.write_text(json.dumps({"traceEvents": self._events}), encoding="utf-8")
        return destination

    def _table(self, title: str, headers: list[str], rows: list[Any]) -> Table:
        if len(rows) > _LISTED + 1:
            rest = rows[_LISTED:]
            rows = [*rows[:_LISTED], (f"{len(rest)} more", sum(row[1] for row in rest), *[""] * (len(headers) - 3))]
        return Table(title, headers, [[name, f"{ms:,.3f}", f"{ms / self.ms:.1%}", *more] for name, ms, *more in rows])
