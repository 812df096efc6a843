"""The controllers of the clusters that are alive, and the dispatch of their events."""

import ctypes
import json
from collections.abc import Sequence
from typing import Any

from .. import forks
from ..native.core import layouts, library
from ..native.core.layouts import COUNTERS, NEVER, TENSORFLOW, Event
from ..native.engines import ort
from ..records import ClusterRecord
from ..settings import EXACT
from . import background, warm_ups
from .controller import ClusterController, Fault

_lock = forks.lock()
_controllers: dict[int, ClusterController] = {}


def handle(event: Event, call: Any) -> int:
    forget_dead()
    with _lock:
        if call.cluster not in _controllers:
            _controllers[call.cluster] = ClusterController(call, json.loads(library.contents(call.spec)))
            background.start()
        controller = _controllers[call.cluster]
    with controller.lock:
        try:
            return int(getattr(controller, f"on_{event.name.lower()}")(call))
        except Exception as error:
            if controller.settings.strict:
                call.error = f"tfbridge: {error if isinstance(error, Fault) else repr(error)}".encode()[:2000]
                return 0
            # Stop asking: the same failure would cost every call a visit to Python.
            library.core().tfbridge_skip_misses(call.cluster, NEVER)
            library.core().tfbridge_update_route(call.cluster, call.route, layouts.RouteState(TENSORFLOW, False, NEVER))
            controller.record.engine, controller.record.reason = "tensorflow", f"the bridge failed: {error!r}"
            raise


def forget_dead() -> None:
    """Forget the clusters that have no users any more, keeping their counts."""
    counts = (ctypes.c_int64 * len(COUNTERS))()
    with _lock:
        while number := library.core().tfbridge_next_dead_cluster(counts):
            if controller := _controllers.pop(number, None):
                controller.record.past_counts.update(dict(zip(COUNTERS, counts)))
                controller.record.native_ids.discard(number)
                controller.record.bytes_held = 0
    ort.forget_released()


def tidy() -> None:
    """Free what routes that are gone were using."""
    forget_dead()
    for controller in list(_controllers.values()):
        if controller.lock.acquire(blocking=False):
            controller.forget_lost_routes()
            controller.lock.release()


def drop_large_routes(clusters: Sequence[ClusterRecord]) -> float:
    """For a function that is faster untouched. Returns the seconds that it took to compile them."""
    seconds = 0.0
    for number in [number for cluster in clusters for number in cluster.native_ids.copy()]:
        if controller := _controllers.get(number):
            with controller.lock:
                seconds += controller.drop_large_routes()
    ort.forget_released()
    return seconds


def _around_warm_up(ended: int = 0) -> None:
    for controller in list(_controllers.values()):
        if not ended or controller.settings.precision != EXACT:
            with controller.lock:
                controller.around_warm_up(ended)


background.chores.append(tidy)
warm_ups.started.listen(lambda number: _around_warm_up())
warm_ups.ended.listen(_around_warm_up)
