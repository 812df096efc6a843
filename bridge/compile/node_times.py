"""How long each node of a model takes, from ONNX Runtime's own profiler."""

import json
import math
import re
import tempfile
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from ..native.engines import ort

_RUNS = 3


class Span(NamedTuple):
    """One run of one node. Times are in microseconds."""

    node: str
    op: str
    thread: int
    start: float
    end: float


def runs(
    open_session: Callable[[Path], ort.Session], written: onnx.GraphProto, feeds: Mapping[str, np.ndarray]
) -> list[list[Span]]:
    """The spans of a few runs. Each has the name of the TensorFlow node that it was translated from, or none.

    `open_session` takes the start of the profile's path. `written` is its graph before ORT's optimizer.
    """
    with tempfile.TemporaryDirectory() as folder:
        session = open_session(Path(folder, "profile"))
        for _ in range(_RUNS):
            session.run(feeds, [info.name for info in written.output])
        del session  # It writes the file as it goes.
        events = json.loads(next(Path(folder).iterdir()).read_bytes())
    makers = {name: node.name for node in written.node for name in node.output}

    def origin(name: str) -> str:
        """ORT calls a node of its own making after a node or a tensor of ours, if after anything."""
        tensor = re.match(r"t\d+_\d+", name)
        return (makers.get(tensor[0], name) if tensor else name).partition("#")[0] if tensor or "#" in name else ""

    kernels = [each for each in events if each["name"].endswith("_kernel_time")]
    # Times are whole microseconds, rounded down.
    spans = [Span(origin(e["name"]), e["args"]["op_name"], 0, e["ts"], e["ts"] + e["dur"] + 0.5) for e in kernels]
    starts = sorted(event["ts"] for event in events if event["name"] == "model_run")
    return [[each for each in spans if start <= each.start < end] for start, end in pairwise([*starts, math.inf])]
