"""The kernels that are alive, and the dispatch of their events."""

import ctypes
import json
import threading
from typing import Any

from ..native import library
from ..native.library import NEVER, Event
from ..settings import EXACT
from . import background, configurations
from .kernel import Fault, Kernel
from .precision import LoweringKernel

_lock = threading.RLock()
_kernels: dict[int, Kernel] = {}


def handle(event: Event, call: Any) -> int:
    reap()
    with _lock:
        if call.cluster not in _kernels:
            spec = json.loads(library.contents(call.spec))
            exact = configurations.lookup(spec["settings"]).precision == EXACT
            _kernels[call.cluster] = (Kernel if exact else LoweringKernel)(call, spec)
        kernel = _kernels[call.cluster]
    with kernel.lock:
        try:
            return int(getattr(kernel, f"on_{event.name.lower()}")(call))
        except Fault as fault:
            call.error = f"tfbridge: {fault}".encode()[:2000]
            return 0
        except Exception as error:
            if kernel.settings.strict:
                call.error = f"tfbridge: {error!r}".encode()[:2000]
                return 0
            # Stop asking: the same failure would cost every call a visit to Python.
            library.core().tfbridge_skip_misses(call.cluster, NEVER)
            library.core().tfbridge_steer(
                call.cluster, call.route, library.Steering(library.TENSORFLOW, False, NEVER, 0)
            )
            kernel.record.engine, kernel.record.reason = "tensorflow", f"the bridge failed: {error!r}"
            raise


def reap() -> None:
    """Forget the kernels that TensorFlow has deleted, keeping their counts."""
    counts = (ctypes.c_int64 * len(library.COUNTERS))()
    with _lock:
        while number := library.core().tfbridge_reap(counts):
            if kernel := _kernels.pop(number, None):
                kernel.record.past_counts.update(dict(zip(library.COUNTERS, counts)))
                kernel.record.kernels.discard(number)
                kernel.record.bytes_held = 0


def _around_warm_up() -> None:
    with _lock:
        kernels = [kernel for kernel in _kernels.values() if isinstance(kernel, LoweringKernel)]
    for kernel in kernels:
        with kernel.lock:
            kernel.around_warm_up()


background.around_warm_up.append(_around_warm_up)
