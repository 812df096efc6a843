"""Runs a cluster's original nodes in TensorFlow from Python, by the same path as a kernel's fallback."""

from collections.abc import Sequence

import numpy as np

from ..native.core.layouts import Mode
from ..native.direct import plans
from ..translators import Subgraph
from . import unattached


def run(subgraph: Subgraph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The cluster's outputs. Raises TensorFlow's error."""
    plan, _ = unattached.plan_for(subgraph, 0, range(0), {})
    return plans.as_arrays(plan.caller(Mode.TENSORFLOW_ONLY)(list(inputs)))
