"""The short way through ONNX Runtime for a frozen function that is called again and again."""

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..compile.compiler import Engine
from ..native import library, ort
from ..translators.dtypes import as_pairs
from ..translators.subgraph import input_name


class Binding:
    """A call that is set up once, on arrays of its own, so that a run is one call into C. For one thread at a time."""

    def __init__(self, engine: Engine, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        """`inputs` and `outputs` are those of a call that the engine has answered. Their shapes are kept."""
        self._engine, self._guard = engine, np.zeros((), np.float32) if engine.guarded else None
        self._inputs = [(index, np.empty_like(inputs[index], order="C")) for index in engine.feeds]
        self._outputs = [np.empty_like(array, order="C") for array in outputs]
        fetched = self._outputs if self._guard is None else [*self._outputs, self._guard]
        self._run, self._call = (
            ort.function("Run", on_device=engine.backend.device.memory is not None),
            (
                engine.session.pointer,
                None,
                ort.texts([input_name(index) for index in engine.feeds]),
                self._values([array for _, array in self._inputs]),
                ctypes.c_size_t(len(self._inputs)),
                ort.texts(engine.fetches(len(outputs))),
                ctypes.c_size_t(len(fetched)),
                self._values(fetched),
            ),
        )

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """None if the run or its guard fails, or a result has another shape this time."""
        for index, array in self._inputs:
            array[...] = inputs[index]
        if self._engine.backend.declines(array for _, array in self._inputs):
            return None
        if status := self._run(*self._call):
            ort.function("ReleaseStatus")(ctypes.c_void_p(status))
            return None
        return None if self._guard else [array.copy() for array in self._outputs]

    def _values(self, arrays: Sequence[np.ndarray]) -> Any:
        values = [ort.wrap(as_pairs(array)) for array in arrays]
        for value in values:
            weakref.finalize(self, ort.function("ReleaseValue"), value).atexit = False
        return library.array(ctypes.c_void_p, values)
