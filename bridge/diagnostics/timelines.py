"""What ran when, from TensorFlow's and ONNX Runtime's own profilers."""

import collections
import re
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from ..backends import Backend
from ..compile import node_times
from ..compile.node_times import Span
from ..passes.analysis.context import Cluster
from ..private.profiler import host_events
from ..translators import Argument, Recipe, translate, tuning
from ..translators.basics.dtypes import as_pairs
from ..translators.graphdef.subgraph import input_name

_CALL = "tfbridge profiled call"

#: These wait for other ops.
_WAITING = frozenset(["Case", "If", "Loop", "PartitionedCall", "While"])


def in_tensorflow(call: Callable[[], object], count: int) -> tuple[list[Span], float]:
    """The spans of the median of `count` calls, and the fewest microseconds that one spent outside all ops."""
    profiler = tf.profiler.experimental
    with tempfile.TemporaryDirectory() as folder:
        try:
            profiler.start(folder, profiler.ProfilerOptions(host_tracer_level=3, device_tracer_level=0))
        except tf.errors.AlreadyExistsError:
            raise RuntimeError("TensorFlow's profiler is running already; stop it first") from None
        try:
            for _ in range(count + 1):  # The first may prepare a graph that a direct call had no need of.
                with profiler.Trace(_CALL):
                    call()
        finally:
            profiler.stop()
        events = [event for path in Path(folder).rglob("*.xplane.pb") for event in host_events(path)]
    named = ((re.fullmatch(r"([^\s:]+):(\w+)", name), thread, start, end) for name, thread, start, end in events)
    spans = [Span(match[1], match[2], thread, start, end) for match, thread, start, end in named if match]
    calls = sorted((start, end) for name, _, start, end in events if name == _CALL)[1:]
    found = sorted((end - start, [span for span in spans if start <= span.start < end]) for start, end in calls)
    return found[count // 2][1], min(whole - sum(shares(within).values()) for whole, within in found)


def in_backend(cluster: Cluster, inputs: Sequence[np.ndarray], backend: Backend, threads: int) -> list[Span]:
    """One call of a cluster. Each span has the name of the TensorFlow node that it was translated from."""
    arguments = [Argument(x.dtype, x.shape, x, edge.freezable) for x, edge in zip(inputs, cluster.inputs)]
    found = translate(cluster.subgraph, arguments, backend.target, Recipe(own_ops=True))
    threads = threads if found.work >= tuning.WORK_FOR_THREADS else 1
    feeds = {input_name(at): as_pairs(inputs[at]) for at in found.feeds}
    opened = partial(backend.open, found.model, threads, None)
    return node_times.runs(opened, found.model.proto.graph, feeds)[-1]


def shares(spans: Sequence[Span]) -> dict[tuple[str, str], float]:
    """Microseconds by node and op. A moment is divided among all that run in it, so that none is counted twice."""
    changes = sorted((time, step, at) for at, s in enumerate(spans) for time, step in ((s.start, 1), (s.end, -1)))
    found: dict[tuple[str, str], float] = collections.defaultdict(float)
    running, before = collections.Counter[int](), 0.0
    for time, step, at in changes:
        active = [spans[each] for each, count in running.items() if count > 0]
        working = [span for span in active if not _waits(span.op)] or active
        for span in working:
            found[span.node, span.op] += (time - before) / len(working)
        running[at] += step
        if not running[at]:
            del running[at]
        before = time
    return found


def _waits(op: str) -> bool:
    return op.removeprefix("Stateless").removeprefix("Stateful") in _WAITING
