"""Takes work back from XLA: a whole function with `jit_compile=True`, or Keras's wrapper of a grouped convolution.

The plan is made from a copy of the function without XLA, and answers only from the backend. Any other call, such as one
with an index that XLA would clamp, goes to XLA, which stays the oracle.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ...records import UNDECIDED, ClusterRecord
from ..graphs.callers import Caller, call_for
from .functions import Traits

DIFFERS = "it has other answers without XLA"


def may_replace(traits: Traits) -> bool:
    """With a GPU, XLA would run there."""
    return traits.uses_xla and traits.xla_obstacle is None and not tf.config.list_logical_devices("GPU")


def rewrite_without_xla(traits: Traits, caller: Caller, inputs: Sequence[Any]) -> None:
    """Have the plugin rewrite a copy, for this caller. Nothing runs."""
    from ..graphs import capture

    call_for(caller, partial(capture.prepare_copy, traits.definitions, inputs, portable=True))


def is_hopeless(clusters: Sequence[ClusterRecord]) -> bool:
    """Whether some cluster has been left to TensorFlow, and is not just waiting for its compilation or its trials."""
    return any(cluster.engine == "tensorflow" and cluster.reason not in UNDECIDED for cluster in clusters)


def agrees(actual: Sequence[Any], expected: Sequence[Any]) -> bool:
    from ...runtime import agreement

    pairs = ((np.asarray(got), np.asarray(want)) for got, want in zip(actual, expected))
    return all(agreement.error(got, want) <= agreement.tolerance_of(want.dtype) for got, want in pairs)
