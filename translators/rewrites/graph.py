"""The translated graph, as the rewrites see it."""

from dataclasses import dataclass

from ..builder import Builder
from ..ir import Value


@dataclass
class Graph:
    """All that `outputs` need belongs to the graph; a node that they no longer need is gone."""

    b: Builder
    inputs: dict[str, Value]
    outputs: dict[str, Value]
