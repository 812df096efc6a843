"""Finds the few channels of a product's input that are far larger than the rest, so that they can stay in float32.

Trained transformers have them: in GPT-2's last layer, four of 768 are about a hundred times the usual size. They would
set the scale for their neighbours, and magnify the rounding of their own weights. The gains of the normalisation
before the product give them away, with no need for samples.
"""

import numpy as np

from .. import tuning
from ..ir.values import Value
from ..rewrites.matching import operands
from ..sizes.symbolic import same


def outliers(x: Value) -> tuple[int, ...]:
    gains = _gains(x)
    if gains is None:
        return ()
    largest = np.argsort(-gains, kind="stable")[: gains.size // tuning.TERMS_FOR_EACH_OUTLIER]
    return tuple(sorted(largest[gains[largest] > tuning.OUTLIER_TIMES_THE_MEDIAN * np.median(gains)].tolist()))


def _gains(x: Value) -> np.ndarray | None:
    """The size of the constant factor that each channel was last multiplied by."""
    channels = x.shape[-1]
    while (node := x.producer) is not None and x.rank and same(x.shape[-1], channels):
        inputs = operands(node)
        vectors = [each.constant for each in inputs if each.constant is not None and each.shape[-1:] == (each.size,)]
        if node.op == "Mul" or node.op.endswith("LayerNormalization"):
            if vectors and same(vectors[0].size, channels):
                return np.abs(vectors[0]).ravel()
        elif node.op not in ("Add", "Gather", "Reshape", "Slice"):
            return None
        varying = [each for each in inputs if each.known is None and each.dtype == x.dtype]
        if len(varying) != 1:
            return None
        x = varying[0]
    return None
