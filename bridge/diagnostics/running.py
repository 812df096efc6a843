"""Runs a cluster in its backend from Python, compiled as the kernel would compile it."""

import threading
import timeit
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import counters, private
from ..compile.compiler import Engine, compile_cluster, inputs_read
from ..native import ort
from ..settings import EXACT, Settings
from ..translators import Argument, Subgraph, Unsupported, nodes
from ..translators.dtypes import PARTS, as_pairs, from_tensorflow
from ..translators.subgraph import input_name

_GUARDED = "its values need TensorFlow's kernels"
_SMALL_BYTES, _SHORT_SECONDS = 1 << 20, 150e-6  # The time includes that of `Session.run` itself.


class Runner:
    """Keeps a compilation for each recent signature. The `frozen` inputs must be the same in every call."""

    def __init__(self, subgraph: Subgraph, frozen: Collection[int], settings: Settings, hurried: bool = False) -> None:
        """A `hurried` runner spends a compilation on finding out whether one thread is enough."""
        self.subgraph, self._frozen, self._settings, self._hurried = subgraph, frozen, settings, hurried
        self.read = inputs_read(subgraph).difference(frozen)  # Inputs whose elements a compilation relies on.
        self._fed = [index for index in range(len(subgraph.inputs)) if index not in frozen]
        self._types = [from_tensorflow(nodes.output_types(node)[0]) for node in subgraph.outputs]
        self._engines: dict[tuple[Any, ...], Engine | str] = {}
        self._lock = threading.Lock()

    @property
    def lowered(self) -> bool:
        """Whether some recent call ran in lower precision."""
        return any(isinstance(each, Engine) and each.precision != EXACT for each in self._engines.values())

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Raises `Unsupported`, with the reason, for a call that the kernel would hand to TensorFlow."""
        return self._run(self.engine(inputs), inputs)

    def engine(self, inputs: Sequence[np.ndarray]) -> Engine:
        key = (*(inputs[index].shape for index in self._fed), *(inputs[index].tobytes() for index in self.read))
        with self._lock:
            found = self._engines[key] = self._engines.pop(key, "") or self._compile(inputs)
            if len(self._engines) > self._settings.max_compilations:
                del self._engines[next(iter(self._engines))]
        if isinstance(found, str):
            raise Unsupported(found)
        return found

    def _compile(self, inputs: Sequence[np.ndarray]) -> Engine | str:
        # Waking worker threads costs a few microseconds, which is much of a very short call.
        small = sum(array.nbytes for array in inputs) <= _SMALL_BYTES
        if small and self._hurried and self._settings.threads is None and not private.determinism_enabled():
            alone = self._compile_with(inputs, replace(self._settings, threads=1))
            if isinstance(alone, str) or self._seconds(alone, inputs) < _SHORT_SECONDS:
                return alone
        return self._compile_with(inputs, self._settings)

    def _compile_with(self, inputs: Sequence[np.ndarray], settings: Settings) -> Engine | str:
        arguments = [Argument(x.dtype, x.shape, x, frozen=index in self._frozen) for index, x in enumerate(inputs)]
        with counters.uncounted():
            compilation = compile_cluster(self.subgraph, arguments, settings, None)
        if len(compilation.engines) > 1:
            return min(compilation.engines, key=lambda engine: self._seconds(engine, inputs))
        return compilation.engines[0] if compilation.engines else str(compilation.reason)

    def _seconds(self, engine: Engine, inputs: Sequence[np.ndarray]) -> float:
        try:
            return min(timeit.repeat(lambda: self._run(engine, inputs), number=1, repeat=5))
        except Unsupported:
            return np.inf

    def _run(self, engine: Engine, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        feeds = {input_name(index): as_pairs(inputs[index]) for index in engine.feeds}
        if engine.backend.declines(feeds.values()):
            raise Unsupported(_GUARDED)
        try:
            outputs = engine.session.run(feeds, engine.fetches(len(self._types)))
        except ort.OrtError as error:
            raise Unsupported(f"backend {engine.backend.name} failed to run: {error}") from None
        if engine.guarded and outputs.pop():
            raise Unsupported(_GUARDED)
        return [x.view(dtype)[..., 0] if dtype in PARTS else x for x, dtype in zip(outputs, self._types)]
