"""Judges whether a backend's results are TensorFlow's, to rounding."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from ..translators import Subgraph, nodes
from ..translators.dtypes import BFLOAT16, COMPLEX64, FLOAT16, FLOAT32, from_tensorflow
from . import reference

#: The error allowed, relative to an output's largest value, by the coarsest type that the cluster computes in.
_TOLERANCES = {BFLOAT16: 5e-2, FLOAT16: 1e-2, FLOAT32: 1e-3, COMPLEX64: 1e-3}
_DOUBLE_TOLERANCE = 1e-9

#: An error beyond that is still rounding if it is within this factor of what rounding the inputs does to TensorFlow.
_SENSITIVITY_FACTOR = 10


def error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference over the largest expected value; for integers and booleans, the share that differ."""
    if actual.shape != expected.shape:
        return np.inf
    if expected.dtype.kind in "biu" or not expected.size:
        return float(np.count_nonzero(actual != expected)) / max(expected.size, 1)
    wide = FLOAT32 if expected.itemsize < 4 else expected.dtype
    actual, expected = np.atleast_1d(actual.astype(wide, copy=False), expected.astype(wide, copy=False))
    finite = np.isfinite(expected)
    if not finite.all():
        if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
            return np.inf
        actual, expected = actual[finite], expected[finite]
    with np.errstate(all="ignore"):
        scale = max(float(np.abs(expected).max(initial=0)), float(np.finfo(wide).tiny) * 1e4)
        return float(np.nan_to_num(np.abs(actual - expected).max(initial=0), nan=np.inf, posinf=np.inf)) / scale


def tolerance(subgraph: Subgraph) -> float:
    dtypes = {from_tensorflow(dtype) for node in subgraph.graph.node for dtype in nodes.output_types(node)}
    return max(_TOLERANCES.get(dtype, _DOUBLE_TOLERANCE) for dtype in dtypes)


def disagreement(
    subgraph: Subgraph, inputs: Sequence[np.ndarray], actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]
) -> tuple[int, float] | None:
    """The first output that is wrong, with its error."""
    limit = tolerance(subgraph)
    errors = {index: error(*pair) for index, pair in enumerate(zip(actual, expected))}
    suspects = {i: e for i, e in errors.items() if e > (0 if expected[i].dtype.kind in "biu" else limit)}
    if not suspects:
        return None
    # Some outputs are little but rounding, such as the gradient of a bias that batch norm cancels.
    generator = np.random.default_rng(0)
    shaken = reference.run(subgraph, [_shaken(array, generator) for array in inputs])
    for index, found in suspects.items():
        if not found <= _SENSITIVITY_FACTOR * error(shaken[index], expected[index]):
            return index, found
    return None


def _shaken(array: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    if array.dtype.kind in "biu":
        return array
    step = 2 * float(ml_dtypes.finfo(array.dtype).eps)
    with np.errstate(all="ignore"):
        return np.asarray(array * (1 + step * generator.integers(-1, 2, array.shape, np.int8))).astype(array.dtype)
