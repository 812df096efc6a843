"""Keeps all compilations in the process within `max_memory_mb`."""

import collections
from weakref import WeakKeyDictionary

from .. import forks
from ..native.engines import ort
from ..records import ClusterRecord
from ..settings import Settings
from .routes import Route, trial_bytes
from .weights import Request

_lock = forks.lock()
_routes: WeakKeyDictionary[Route, ClusterRecord] = WeakKeyDictionary()
_at_most = 0  # Bytes. Since the last count, routes may have gone, and new ones may share their weights.


def admit(new: Route, record: ClusterRecord, limit: int) -> None:
    """Count a route that has been installed, and remove the least recently used others until all fit."""
    global _at_most
    with _lock:
        _at_most += sum(new.memory().values())
        if _at_most > limit:  # Counting each time would be quadratic for a graph of thousands of clusters.
            _at_most = _make_room(new, limit)
        _routes[new] = record
    ort.forget_released()


def _make_room(new: Route, limit: int) -> int:
    """Returns the bytes that are held afterwards."""
    uses = {route: route.last_used() for route in list(_routes)}
    older = sorted((route for route, use in uses.items() if use), key=uses.__getitem__)
    parts = {route: route.memory() for route in (*older, new)}
    users = collections.Counter(key for sizes in parts.values() for key in sizes)
    total = sum({key: size for sizes in parts.values() for key, size in sizes.items()}.values())
    for route in older:
        if total <= limit:
            break
        if route.engines:
            users.subtract(parts[route].keys())
            total -= sum(size for key, size in parts[route].items() if not users[key])
            _evict(route, limit)
    return total


def obstacle(request: Request, settings: Settings) -> str | None:
    """Why there is no room for this compilation."""
    weights = sum(each.elements.nbytes for each in request.arguments if each.frozen and each.elements is not None)
    if weights > settings.memory_limit:
        return f"its weights take {weights >> 20} MB, too much for max_memory_mb ({settings.memory_limit >> 20})"
    if settings.policy == "auto" and (results := request.result_bytes) > trial_bytes(settings):
        return f"its results take {results >> 20} MB, too much for a trial unless max_memory_mb is 4 times that"
    return None


def _evict(route: Route, limit: int) -> None:
    route.remove()
    record = _routes.pop(route)
    record.evictions += 1
    record.bytes_held = max(record.bytes_held - route.bytes_held, 0)
    record.engine, record.reason = (
        "tensorflow",
        f"its compilation was dropped to stay within max_memory_mb ({limit >> 20})",
    )
