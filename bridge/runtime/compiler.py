"""Turns a cluster and one call's inputs into sessions."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .. import backends, counters, dumps, logs
from ..backends import Backend
from ..native import ort
from ..settings import Settings
from ..translators import Argument, Builder, Subgraph, Unsupported, translate
from . import conditions

#: A cluster whose tensors are all smaller than this gets no worker threads: ORT would not use them.
_SMALL_ELEMENTS = 4096


@dataclass(frozen=True)
class Engine:
    backend: Backend
    session: ort.Session
    feeds: list[int]
    guarded: bool


@dataclass
class Compilation:
    """With no engines, the calls that `program` accepts run in TensorFlow, for `reason`."""

    program: list[int] = field(default_factory=list)
    engines: list[Engine] = field(default_factory=list)
    reason: str | None = None
    fault: bool = False  # The reason is a failure of the bridge, not a limit.
    seconds: float = 0.0
    weight_bytes: int = 0


def inputs_read(subgraph: Subgraph) -> set[int]:
    return {index for index, node in enumerate(subgraph.inputs) if node.name in subgraph.needed_at_compile_time}


def compile_cluster(
    subgraph: Subgraph, arguments: Sequence[Argument], settings: Settings, dump: Path | None
) -> Compilation:
    """Never raises. `dump` is the path, less its suffix, at which to write the ONNX."""
    start, result = time.perf_counter(), Compilation()
    failures, scopes = [], []
    for position, backend in enumerate(backends.resolve(settings.backend)):
        b = Builder(backend.target)  # Backends differ in their kernels, so each has its own translation.
        try:
            translation = translate(subgraph, arguments, b)
            if dump and position == 0:
                dumps.write_model(dump.with_suffix(".onnx"), translation.model)
            threads = settings.thread_count if translation.largest_tensor >= _SMALL_ELEMENTS else 1
            session = backend.open(translation.model, threads)
        except Exception as error:
            fault = not isinstance(error, Unsupported)
            logs.debug.debug("backend %s does not compile the cluster: %s", backend.name, error, exc_info=fault)
            failures.append((f"compiling failed: {error!r}" if fault else str(error), fault, b.scope))
            continue
        result.engines.append(Engine(backend, session, translation.feeds, translation.guarded))
        result.weight_bytes = max(result.weight_bytes, sum(each.nbytes for each in translation.model.weights.values()))
        scopes.append(b.scope)
    if result.engines:
        counters.add(compilations=1)
    else:
        result.reason, result.fault, _ = failures[0]
        scopes = [scope for _, _, scope in failures]
    result.program = conditions.program(arguments, inputs_read(subgraph), *scopes)
    result.seconds = time.perf_counter() - start
    counters.add(compile_ms=result.seconds * 1e3)
    return result
