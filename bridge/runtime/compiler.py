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
    candidates = backends.resolve(settings.backend)
    b = Builder(candidates[0].target)
    try:
        translation = translate(subgraph, arguments, b)
        if dump:
            dumps.write_model(dump.with_suffix(".onnx"), translation.model)
        result.weight_bytes = sum(array.nbytes for array in translation.model.weights.values())
        threads = settings.thread_count if translation.largest_tensor >= _SMALL_ELEMENTS else 1
        for backend in candidates:
            session = backend.open(translation.model, threads)
            result.engines.append(Engine(backend, session, translation.feeds, translation.guarded))
        counters.add(compilations=1)
    except Unsupported as error:
        result.reason = str(error)
    except Exception as error:
        logs.debug.debug("compilation failed", exc_info=True)
        result.engines, result.reason, result.fault = [], f"compiling failed: {error!r}", True
    result.program = conditions.program(arguments, inputs_read(subgraph), b.scope)
    result.seconds = time.perf_counter() - start
    counters.add(compile_ms=result.seconds * 1e3)
    return result
