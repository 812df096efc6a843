"""Turns a cluster and one call's inputs into sessions."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .. import backends, counters, dumps, logs
from ..backends import Backend
from ..native import ort
from ..settings import EXACT, Settings
from ..translators import Argument, Builder, Subgraph, Unsupported, translate
from ..translators.fusion import with_own_ops
from ..translators.subgraph import output_name
from ..translators.translation import GUARD
from . import cache, conditions
from .calibration import Calibration
from .variants import Variants

#: With less work a cluster gets no worker threads. They would wake too late, while TensorFlow's still spin.
_WORK_FOR_THREADS = 10_000_000


@dataclass(frozen=True)
class Engine:
    backend: Backend
    session: ort.Session
    feeds: list[int]
    guarded: bool
    precision: str = EXACT

    def fetches(self, count: int) -> list[str]:
        """The names of the model's outputs, for a cluster that has `count`."""
        return [*map(output_name, range(count)), *[GUARD] * self.guarded]


@dataclass
class Compilation:
    """With no engines, the calls that `program` accepts run in TensorFlow, for `reason`."""

    program: list[int] = field(default_factory=list)
    engines: list[Engine] = field(default_factory=list)
    reason: str | None = None
    fault: bool = False  # The reason is a failure of the bridge, not a limit.
    cached: bool = False
    seconds: float = 0.0
    weight_bytes: int = 0
    note: str | None = None  # Why its engines are exact, if a lower precision was asked for.
    calibrated: bool = False  # It has convolutions that int8 needs samples for.


def inputs_read(subgraph: Subgraph) -> set[int]:
    return {index for index, node in enumerate(subgraph.inputs) if node.name in subgraph.needed_at_compile_time}


def compile_cluster(
    subgraph: Subgraph,
    arguments: Sequence[Argument],
    settings: Settings,
    dump: Path | None,
    calibration: Calibration | None = None,
) -> Compilation:
    """Never raises. `dump` is the path, less its suffix, at which to write the ONNX.

    Without a `calibration`, int8 convolutions are calibrated on the elements of `arguments`.
    """
    start, candidates = time.perf_counter(), {each.name: each for each in backends.resolve(settings.backend)}
    cacheable = settings.cache_dir and settings.precision == EXACT  # An int8 model depends on the samples seen.
    path = cache.locate(subgraph, arguments, settings, list(candidates)) if cacheable else None
    result = _from_cache(path, candidates, dump) if path else None
    if result is None:
        result, parts = _compile(subgraph, arguments, settings, dump, calibration)
        if path and parts:
            cache.store(path, cache.Entry(result.program, parts), settings.cache_size_mb << 20)
    result.seconds = time.perf_counter() - start
    counters.add(compilations=bool(result.engines) and not result.cached, compile_ms=result.seconds * 1e3)
    return result


def _from_cache(path: Path, candidates: dict[str, Backend], dump: Path | None) -> Compilation | None:
    try:
        entry = cache.load(path)
        result = Compilation(entry.program, cached=True)
        for part in entry.parts:
            _open(result, candidates[part.backend], part, dump)
    except Exception as error:
        logs.debug.debug("no usable cache entry at %s: %r", path, error)
        return None
    return result


def _open(result: Compilation, backend: Backend, part: cache.Part, dump: Path | None, precision: str = EXACT) -> None:
    model, threads = part.model, part.threads
    session = dumps.open_and_dump(backend, model, threads, dump) if dump else backend.open(model, threads)
    result.engines.append(Engine(backend, session, part.feeds, part.guarded, precision))
    result.weight_bytes = max(result.weight_bytes, sum(each.nbytes for each in model.weights.values()))


def _compile(
    subgraph: Subgraph,
    arguments: Sequence[Argument],
    settings: Settings,
    dump: Path | None,
    calibration: Calibration | None,
) -> tuple[Compilation, list[cache.Part]]:
    result, parts = Compilation(), []
    failures, scopes = [], []
    for variant in (variants := Variants(subgraph, arguments, settings, calibration)):
        backend = variant.backend
        b = Builder(backend.target)  # Backends differ in their kernels, so each has its own translation.
        try:
            rewrites = with_own_ops(variant.rewrites) if backend.has_own_ops else variant.rewrites
            translation = translate(subgraph, arguments, b, rewrites)
            threads = settings.thread_count if translation.work >= _WORK_FOR_THREADS else 1
            part = cache.Part(backend.name, translation.model, translation.feeds, translation.guarded, threads)
            _open(result, variant.backend, part, dump, variant.precision)
            variant.opened = True
        except Exception as error:
            fault = not isinstance(error, Unsupported)
            logs.debug.debug("backend %s does not compile the cluster: %s", backend.name, error, exc_info=fault)
            failures.append((f"compiling failed: {error!r}" if fault else str(error), fault, b.scope))
            continue
        parts.append(part)
        scopes.append(b.scope)
    result.note, result.calibrated = variants.note, variants.calibrated
    if not result.engines:
        result.reason, result.fault, _ = failures[0]
        scopes = [scope for _, _, scope in failures]
    result.program = conditions.program(arguments, inputs_read(subgraph), *scopes)
    return result, parts
