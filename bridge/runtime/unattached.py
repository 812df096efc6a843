"""Clusters that belong to no TensorFlow graph, and are called on arrays: those of `freeze` and `verify`."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import records
from ..native.core.layouts import Mode
from ..native.direct import plans
from ..native.direct.plans import NativeCluster, Plan, PlanBuilder
from ..passes.analysis.context import Cluster, Edge
from ..passes.clusters.encapsulate import kernel_node
from ..records import GUARDED, ON_TRIAL
from ..settings import EXACT, Settings
from ..translators import Subgraph, Unsupported
from . import cluster_states, configurations

_numbers = itertools.count()


class UnattachedCluster:
    """It has routes, symbolic sizes, guards and a fallback as any other. The gate must have been installed."""

    def __init__(
        self, subgraph: Subgraph, settings: Settings, weights: Mapping[int, np.ndarray], fixed: Collection[int] = ()
    ) -> None:
        """`weights`, the last inputs, are left out of each call. The `fixed` inputs must be the same in every call."""
        self.subgraph, self.fixed = subgraph, fixed
        number = configurations.number(replace(settings, policy="always"))
        plan, name = plan_for(subgraph, number, {*fixed, *weights}, weights)
        self.record = records.clusters[name] = records.ClusterRecord(name, settings.backend)
        cluster_states.of(self.record).standalone = True
        self._either, self._backend, self._compile = map(
            plan.caller, (Mode.EITHER, Mode.BACKEND_ONLY, Mode.COMPILE_ONLY)
        )

    @property
    def is_exact(self) -> bool:
        return self.record.precision == EXACT

    def __call__(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """The backend's answer, or else TensorFlow's answer or error."""
        return plans.as_arrays(self._either(arrays))

    def compile(self, arrays: list[np.ndarray]) -> None:
        """Raises `Unsupported`, with the reason, if the backend cannot take calls like this one."""
        self._compile(arrays)
        if self.record.engine == "tensorflow" and self.record.reason != ON_TRIAL:
            raise Unsupported(str(self.record.reason))

    def run_in_backend(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Raises `Unsupported`, with the reason, for a call that the backend leaves to TensorFlow."""
        outputs = self._backend(list(arrays))
        if not isinstance(outputs, list):
            raise Unsupported(self.record.reason if self.record.engine == "tensorflow" else GUARDED)
        return plans.as_arrays(outputs)


def plan_for(
    subgraph: Subgraph, settings_id: int, fixed: Collection[int], weights: Mapping[int, Any]
) -> tuple[Plan, str]:
    """A plan of one new cluster, and that cluster's name."""
    types = [node.attr["dtype"].type for node in subgraph.inputs]
    inputs = [
        Edge(node.name, dtype, None, "constant" if at in fixed else "tensor", at in fixed)
        for at, (node, dtype) in enumerate(zip(subgraph.inputs, types))
    ]
    outputs = [Edge(node.name, node.attr["T"].type, None) for node in subgraph.outputs]
    name = f"tfbridge_standalone_{next(_numbers)}"
    plans.bind()
    cluster = NativeCluster(kernel_node(Cluster(name, {}, {}, inputs, outputs, subgraph), settings_id), standalone=True)
    builder = PlanBuilder(len(types) - len(weights))
    slots = [
        builder.constant(plans.host_tensor(weights[at])) if at in weights else builder.argument(at, dtype)
        for at, dtype in enumerate(types)
    ]
    return Plan(builder, builder.run(cluster, slots)), name
