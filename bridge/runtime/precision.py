"""What a lower precision adds to a cluster's life: samples to calibrate on, and checks of the error."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from .. import deviation, logs
from ..compile.calibration import Calibration
from ..native.host.tensors import HeldTensor
from ..records import ClusterRecord
from ..settings import EXACT, Settings
from ..translators import Argument, Subgraph
from ..translators.precision.selection import computes_gradients, has_convolutions
from . import cluster_states
from .routes import Route
from .weights import Request

#: Calls that run exact, and are calibrated on, unless `warm_up` gives the samples.
CALIBRATION_CALLS = 8

TASK = "precision"  # In `Route.due`.
_GROWTH, _LONGEST_GAP = 8, 2048  # Of the calls between two reviews of a route.


@dataclass
class _Watch:
    """What is known of one route's precision."""

    version: int | None  # Of the calibration that it was compiled with, if it has convolutions to quantize.
    gap: int = 0
    auditing: bool = False  # Its trial only checks the error.
    suspect: bool = True  # The last check failed, or none has passed yet.

    def next_gap(self) -> int:
        self.gap = min(max(self.gap, 1) * _GROWTH, _LONGEST_GAP)
        return self.gap


class PrecisionPolicy:
    """Under precision `exact` it asks for nothing."""

    def __init__(self, subgraph: Subgraph, settings: Settings, record: ClusterRecord) -> None:
        self._settings, self._record = settings, record
        self._standalone = cluster_states.of(record).standalone
        self._active = settings.precision != EXACT
        self.calibration = Calibration(subgraph, settings)
        self._takes_samples = (
            settings.precision == "int8" and has_convolutions(subgraph) and not computes_gradients(subgraph)
        )
        self._watches: WeakKeyDictionary[Route, _Watch] = WeakKeyDictionary()
        self._samples = 0
        self._warm_up = 0  # The last one that this cluster took part in.
        #: A route that samples from the current warm-up have outdated, and what to compile in its place afterwards.
        self._postponed: tuple[Route, Request] | None = None
        self._seconds_at_refreeze: float | None = None

    def adopt(self, route: Route, calibrated: bool) -> None:
        """Start to watch a new route."""
        self._watches[route] = _Watch(self.calibration.version if calibrated else None)
        if self._active:
            route.schedule(TASK, 0)

    def is_outdated(self, route: Route) -> bool:
        return self._watches[route].version not in (None, self.calibration.version)

    def see(self, arguments: Sequence[Argument], tensors: Sequence[HeldTensor], warm_up: int, is_review: bool) -> None:
        """Take a call's inputs as a sample, if one is needed."""
        self._warm_up = warm_up or self._warm_up
        if not self._takes_samples or (self.calibration.ready and not warm_up):
            return
        enough = bool(warm_up) or self._standalone or self._samples >= CALIBRATION_CALLS
        useful = self.calibration.add(arguments, [each.numpy() for each in tensors], enough)
        self._samples += useful and is_review  # A miss is followed by a review of the same call, which counts it.
        if self._standalone and not useful:
            logs.warn_once("this runs exact: int8 convolutions need real inputs to calibrate on, and got constant ones")

    def refreezes(self, call_seconds: float, rest_needed: float) -> bool:
        """Whether weights that have just changed are to be compiled in again at once, since only those are quantized.

        Weights that change for the first time, or after a long rest, were loaded and not trained.
        """
        if not self._active:
            return False
        if self._seconds_at_refreeze is not None and call_seconds - self._seconds_at_refreeze < rest_needed:
            return False
        self._seconds_at_refreeze = call_seconds
        return True

    def review(self, route: Route, warm_up: int, weights_move: bool, describe: Callable[[], Request]) -> bool:
        """Take a sample with `describe`, or start a check of the error. Returns whether to compile now."""
        watch, new_warm_up = self._watches[route], warm_up not in (0, self._warm_up)
        if new_warm_up and weights_move:
            return True
        if watch.version is not None and (warm_up or not self.calibration.ready):
            before, request = self._samples, describe()
            if self._samples == before:
                route.schedule(TASK, 0 if warm_up else watch.next_gap())
            if warm_up and not new_warm_up:  # More samples may follow, so wait for its end.
                self._postponed = (route, request) if self.is_outdated(route) else None
                return False
        if self.is_outdated(route):
            return True
        if warm_up:
            self._warm_up = warm_up
        elif watch.version is None or self.calibration.ready:
            self._start_audit(route, watch)
        return False

    def take_postponed(self, warm_up: int) -> tuple[Route, Request] | None:
        """At the end of a warm-up."""
        if warm_up != self._warm_up:
            return None
        postponed, self._postponed = self._postponed, None
        return postponed

    def review_soon(self, routes: Iterable[Route]) -> None:
        for route in routes if self._active else ():
            self._watches[route].gap = 0
            route.schedule(TASK, 0)
            route.publish()

    def is_auditing(self, route: Route) -> bool:
        return self._watches[route].auditing

    def end_audit(self, route: Route) -> None:
        watch = self._watches[route]
        watch.auditing = route.on_trial = False
        if watch.suspect:
            route.schedule(TASK, 0)

    def problem(self, route: Route, actual: Sequence[np.ndarray], exact: Sequence[np.ndarray]) -> str | None:
        """What is wrong with the results of an engine in lower precision."""
        if self._settings.policy != "auto":
            return None
        watch, limit, error = self._watches[route], self._settings.precision_limit, deviation.norm_error(actual, exact)
        logs.debug.debug("%s: %s has an error of %.3g", self._record.name, self._settings.precision, error)
        # Once it has passed a check, one odd input is forgiven.
        fails, watch.suspect = error > limit and watch.suspect, error > limit
        return f"had an error of {error:.3g} against exact, above precision_limit ({limit:g})" if fails else None

    def _start_audit(self, route: Route, watch: _Watch) -> None:
        if self._settings.policy != "auto" or all(map(route.is_exact, route.engines)):
            del route.due[TASK]
            return
        route.schedule(TASK, watch.next_gap())
        if not route.on_trial and not route.is_exact(route.chosen):
            watch.auditing = route.on_trial = True
