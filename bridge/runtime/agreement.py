"""Judges whether a backend's results are TensorFlow's, to rounding."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from .. import deviation
from ..translators import Subgraph, Unsupported
from ..translators.basics.dtypes import BFLOAT16, COMPLEX64, FLOAT16, FLOAT32, from_tensorflow
from ..translators.graphdef import nodes
from ..translators.graphdef.composite import expanded
from . import noise, reference

#: The error allowed, relative to an output's largest value, by the coarsest type that the cluster computes in.
_TOLERANCES = {BFLOAT16: 5e-2, FLOAT16: 1e-2, FLOAT32: 1e-3, COMPLEX64: 1e-3}
_DOUBLE_TOLERANCE = 1e-9

#: An error beyond that is still rounding if it is within this factor of what exaggerated rounding does to TensorFlow.
_NOISE_FACTOR = 3
#: Each is followed by its opposite, so a value that rounding can push across a threshold crosses it in one of the two.
_PHASES = (0.0, math.pi, math.pi / 2, -math.pi / 2)

_NEGLIGIBLE = 1e-34  # Near the denormal numbers, which one engine may flush and the other keep.


def error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference over the largest expected value; for integers and booleans, the share that differ."""
    return _relative(deviation.measure(actual, expected, skip_fills=True))


def tolerance(subgraph: Subgraph) -> float:
    found = _DOUBLE_TOLERANCE
    for dtype in {dtype for node in expanded(subgraph.graph).node for dtype in nodes.output_types(node)}:
        with suppress(Unsupported):  # A list, or an assertion's text.
            found = max(found, _TOLERANCES.get(from_tensorflow(dtype), 0))
    return found


def tolerance_of(dtype: np.dtype) -> float:
    """For a result of which only the type is known. It may have been computed in float32."""
    return 0.0 if dtype.kind in "biu" else _TOLERANCES.get(dtype, _TOLERANCES[FLOAT32])


def disagreement(
    subgraph: Subgraph, inputs: Sequence[np.ndarray], actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]
) -> tuple[int, float] | None:
    """The first output that is wrong, with its error."""
    # An output's own type settles most cases, without a look at the graph.
    suspects = {
        index: deviation.measure(got, want, skip_fills=True)
        for index, (got, want) in enumerate(zip(actual, expected))
        if not deviation.is_plainly_within(got, want, _TOLERANCES.get(want.dtype, _DOUBLE_TOLERANCE))
    }
    if not suspects:
        return None
    limit = tolerance(subgraph)
    suspects = {index: each for index, each in suspects.items() if not _is_within(each, limit)}
    if suspects and limit == _TOLERANCES[BFLOAT16]:
        for index, wide in zip(list(suspects), _in_float32(noise.needed_for(subgraph, list(suspects)), inputs)):
            if _is_within(deviation.measure(actual[index], wide, skip_fills=True), limit):
                del suspects[index]
    # Some outputs are little but rounding, such as the gradient of a bias that batch norm cancels, and some ops
    # magnify it, such as Adam's first step. Both the worst element and the whole must be within what noise explains.
    for phase in _PHASES:
        if not suspects:
            return None
        shaken = reference.run(noise.added_to(noise.needed_for(subgraph, list(suspects)), phase), inputs)
        for index, moved in zip(list(suspects), shaken):
            if _explains(deviation.measure(moved, expected[index], skip_fills=True), suspects[index]):
                del suspects[index]
    return next(((index, _relative(each)) for index, each in suspects.items()), None)


def _in_float32(subgraph: Subgraph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """TensorFlow's results without bfloat16's rounding. There are none if the graph reads the bits of that type."""
    casts = [node for node in subgraph.graph.node if node.op == "Bitcast"]
    if any(from_tensorflow(node.attr[side].type) == BFLOAT16 for node in casts for side in ("T", "type")):
        return []
    return reference.run(noise.in_float32(subgraph), [x.astype(FLOAT32) if x.dtype == BFLOAT16 else x for x in inputs])


def _is_within(found: deviation.Deviation, limit: float) -> bool:
    return _relative(found) <= (0 if found.exact_type else limit)


def _relative(found: deviation.Deviation) -> float:
    return found.relative if found.exact_type else found.largest_gap / max(found.largest_value, _NEGLIGIBLE)


def _explains(moved: deviation.Deviation, found: deviation.Deviation) -> bool:
    if found.exact_type:
        return found.unequal <= _NOISE_FACTOR * moved.unequal
    if moved.largest_gap == math.inf:  # Noise that makes a NaN says nothing of the size of an error.
        return found.largest_gap == math.inf
    return found.largest_gap <= _NOISE_FACTOR * moved.largest_gap and found.gap_norm <= _NOISE_FACTOR * moved.gap_norm
