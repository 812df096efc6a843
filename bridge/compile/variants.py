"""The models to compile for one cluster: for each backend an exact one, one in lower precision, or both."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .. import backends, logs
from ..backends import Backend
from ..settings import EXACT, Settings
from ..translators import Argument, Recipe, Subgraph
from ..translators.basics.dtypes import BFLOAT16, FLOAT16
from ..translators.precision.halves import compute_in_half, has_weighted_layers
from ..translators.precision.images import clip_before_pools, measured_values, quantize_images
from ..translators.precision.products import INTEGER_PRODUCTS, WEIGHT_BITS, quantize_products
from ..translators.precision.selection import Selection, computes_gradients
from ..translators.rewrites import Graph
from . import hardware
from .calibration import Calibration

_HALVES: dict[str, np.dtype] = {"float16": FLOAT16, "bfloat16": BFLOAT16}


@dataclass
class Variant:
    """One model to compile. Only its translation settles `precision`."""

    backend: Backend
    recipe: Recipe
    precision: str = EXACT
    opened: bool = False  # For the compiler to set.


class Variants:
    def __init__(
        self, subgraph: Subgraph, arguments: Sequence[Argument], settings: Settings, calibration: Calibration
    ) -> None:
        self._subgraph, self._arguments, self._settings, self._calibration = subgraph, arguments, settings, calibration
        #: Why a model is exact although lower precision was asked for.
        self.note: str | None = None
        #: Whether there are convolutions whose ranges matter.
        self.calibrated = False

    def __iter__(self) -> Iterator[Variant]:
        """Compile each before asking for the next."""
        for backend in backends.resolve(self._settings.backend):
            if self._can_reduce(backend):
                yield (variant := self._reduced(backend))
                # Under `auto` an exact engine stands by, and is the rival in the race.
                if variant.opened and (variant.precision == EXACT or self._settings.policy != "auto"):
                    continue
                if not variant.opened:
                    self.note = f"runs exact, since its {self._settings.precision} model did not compile"
            yield Variant(backend, Recipe(own_ops=True))

    def _can_reduce(self, backend: Backend) -> bool:
        precision = self._settings.precision
        if precision == EXACT:
            return False
        if obstacle := hardware.obstacle(backend, precision):
            self._cannot_help(backend, obstacle)
        elif computes_gradients(self._subgraph):
            self.note = "runs exact, since it computes gradients"
        else:
            return True
        return False

    def _cannot_help(self, backend: Backend, obstacle: str) -> None:
        self.note = f"runs exact, since {self._settings.precision} cannot help on backend {backend.name}: {obstacle}"
        logs.warn_once(f"everything {self.note}")

    def _reduced(self, backend: Backend) -> Variant:
        precision, selection = self._settings.precision, Selection(self._subgraph, self._settings.precision_exclude)

        def lower_precision(graph: Graph) -> None:
            self.note = "runs exact, since it has no product with frozen float32 weights that is not excluded"
            if not has_weighted_layers(graph, selection):
                return
            if precision in WEIGHT_BITS:
                changed = self._quantize(graph, selection, hardware.weight_limit(backend))
            elif backend.takes_precision_hint:
                changed = not selection.excluded
                self.note = f"runs exact, since backend {backend.name} cannot exclude single nodes"
            elif not (changed := compute_in_half(graph, selection, _HALVES[precision])):
                self._cannot_help(backend, f"it has no {precision} kernels for these products")
            if changed:
                variant.precision, self.note = precision, None

        variant = Variant(backend, Recipe(own_ops=True, lower_precision=lower_precision))
        return variant

    def _quantize(self, graph: Graph, selection: Selection, limit: int) -> bool:
        precision = self._settings.precision
        if precision == "int8":  # Convolutions have no kernel for fewer bits.
            clip_before_pools(graph)
            self.calibrated = bool(measured_values(graph, selection))
        if self.calibrated:
            if not self._calibration.ready:
                self.note = "runs exact until it has seen enough inputs that vary, to calibrate int8 on"
                return False
            quantize_images(graph, selection, limit, self._calibration.ranges(self._arguments))
        quantize_products(graph, selection, limit, WEIGHT_BITS[precision])
        self.note = f"runs exact, since none of its products suits the {precision} kernels"
        return graph.has("QLinearConv", *INTEGER_PRODUCTS)
