"""Measures the ranges of a cluster's images, by running an exact model on sample inputs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import xxhash

from .. import backends
from ..native.engines import ort
from ..settings import Settings
from ..translators import Argument, Recipe, Subgraph, Unsupported, translate
from ..translators.basics.dtypes import as_pairs
from ..translators.graphdef.subgraph import input_name
from ..translators.precision.images import Key, clip_before_pools, measured_values
from ..translators.precision.scales import Range
from ..translators.precision.selection import Selection
from ..translators.rewrites import Graph
from . import statistics, weight_store

#: The inputs of one call that are not compiled in, by position.
Sample: TypeAlias = dict[int, np.ndarray]

#: Samples are kept, up to this size, to measure again when the weights change.
_KEPT_BYTES = 64 << 20


class Calibration:
    """A cluster's samples and ranges. They serve all of its compilations, whatever their shapes."""

    def __init__(self, subgraph: Subgraph, settings: Settings) -> None:
        self._subgraph, self._settings = subgraph, settings
        self._kept: list[Sample] = []
        self._unmeasured: list[Sample] = []
        self._ranges: dict[Key, Range] = {}
        #: Whether there are enough samples to quantize on.
        self.ready = False
        #: Rises when the ranges may have changed.
        self.version = 0
        self._digest = xxhash.xxh3_128()

    @property
    def fingerprint(self) -> str:
        """Stands for the samples that the ranges come from, in any process."""
        return self._digest.hexdigest() if self.ready else ""

    def add(self, arguments: Sequence[Argument], inputs: Sequence[np.ndarray | None], enough: bool) -> bool:
        """Take one call's inputs, after which there may be `enough`. Returns False if they are of no use."""
        fed = {index: array for index, array in enumerate(inputs) if not arguments[index].frozen}
        sample = {index: array for index, array in fed.items() if array is not None}
        if not sample or len(sample) < len(fed) or not statistics.varies(max(sample.values(), key=np.size)):
            return False
        new = not any(_same(sample, other) for other in (*self._kept, *self._unmeasured))
        if new:
            self._note(sample)
            self._unmeasured.append({index: array.copy() for index, array in sample.items()})
            if not self._kept or _bytes([*self._kept, sample]) <= _KEPT_BYTES:
                self._kept.append(self._unmeasured[-1])
            if _bytes(self._unmeasured) > _KEPT_BYTES:
                self.ranges(arguments)
        self.version += new if self.ready else enough
        self.ready |= enough
        return True

    def start_over(self) -> None:
        """The weights have changed."""
        self._ranges, self._unmeasured = {}, list(self._kept)
        self._digest.reset()
        for sample in self._kept:
            self._note(sample)

    def ranges(self, arguments: Sequence[Argument]) -> Mapping[Key, Range]:
        """Over all samples so far, with the weights of `arguments`."""
        fed = [index for index, argument in enumerate(arguments) if not argument.frozen]
        read = [i for i in fed if self._subgraph.inputs[i].name in self._subgraph.needed_at_compile_time]
        groups: dict[tuple[object, ...], list[Sample]] = {}
        for sample in self._unmeasured:
            if sample.keys() >= set(fed):
                signature = (*(sample[index].shape for index in fed), *(sample[index].tobytes() for index in read))
                groups.setdefault(signature, []).append(sample)
        self._unmeasured = []
        for samples in groups.values():
            first = {index: Argument(x.dtype, x.shape, x) for index, x in samples[0].items() if index in fed}
            with suppress(Unsupported):  # TensorFlow answers, or refuses, calls of these shapes.
                self._measure([first.get(index, argument) for index, argument in enumerate(arguments)], samples)
        return self._ranges

    def _note(self, sample: Sample) -> None:
        self._digest.update(repr({index: weight_store.digest(array) for index, array in sample.items()}).encode())

    def _measure(self, arguments: Sequence[Argument], samples: Sequence[Sample]) -> None:
        keys: list[Key] = []

        def probe(graph: Graph) -> None:
            clip_before_pools(graph)
            # ORT works towards the last output first. In this order, each image is freed as early as it usually is.
            measured = measured_values(graph, Selection(self._subgraph, self._settings.precision_exclude))[::-1]
            keys.extend(key for key, _ in measured)
            graph.outputs = {
                f"{kind}{position}": graph.b.reduce(kind, value, range(2 if kind == "Mean" else 1, value.rank))
                for position, (_, value) in enumerate(measured)
                for kind in ("Min", "Max", "Mean")
            }

        (cpu,) = backends.resolve("cpu")
        translation = translate(self._subgraph, arguments, cpu.target, Recipe(lower_precision=probe))
        if not keys:
            return
        session = cpu.open(translation.model, self._settings.thread_count)
        names = [output.name for output in translation.model.proto.graph.output]
        for sample in samples:
            with suppress(ort.OrtError):  # Such as an index out of range, for which TensorFlow raises.
                figures = session.run({input_name(i): as_pairs(sample[i]) for i in translation.feeds}, names)
                for key, lows, highs, means in zip(keys, figures[::3], figures[1::3], figures[2::3]):
                    if (found := statistics.merged(self._ranges.get(key), lows, highs, means)) is not None:
                        self._ranges[key] = found


def _same(one: Sample, other: Sample) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(one[index], other[index]) for index in one)


def _bytes(samples: Sequence[Sample]) -> int:
    return sum(array.nbytes for sample in samples for array in sample.values())
