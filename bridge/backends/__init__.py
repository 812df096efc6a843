"""The backends: one small description each (catalog.py), and one code path for all (backend.py)."""

from contextlib import suppress
from functools import cache

from ..native.engines import ort
from ..native.engines.providers import Device
from ..threads import RLock
from . import catalog
from .backend import Backend
from .catalog import Description, Unavailable

__all__ = ["FASTEST", "Backend", "available", "resolve"]

FASTEST = "fastest"

_lock = RLock()  # A library is registered once.


def available() -> list[str]:
    """The backends that start, `cpu` first."""
    return [backend.name for backend in _all_started()]


@cache
def resolve(name: str) -> tuple[Backend, ...]:
    """The backends that compete for each cluster under this setting. The first decides which ops are taken."""
    if name == FASTEST:
        return tuple(backend for backend in _all_started() if not backend.is_software_adapter)
    family, _, device = name.partition(":")
    description = catalog.find(family.removesuffix("executionprovider"))
    try:
        if description is not None:
            with _lock:
                return (_start(description, device),)
        problem = ""
    except Unavailable as error:
        problem = f", which cannot start: {error}"
    raise ValueError(f"backend (TFBRIDGE_BACKEND) is {name!r}{problem}; choose {', '.join(available())} or {FASTEST}")


def _all_started() -> list[Backend]:
    started = []
    for description in catalog.installed():
        with _lock, suppress(Unavailable):
            started.append(_start(description, ""))
    return started


@cache
def _start(description: Description, wanted: str) -> Backend:
    try:
        device = _pick(description.devices(), wanted or description.default_device)
        backend = Backend(f"{description.name}:{wanted}" if wanted else description.name, description, device)
        if description is not catalog.CPU:
            backend.test()
    except (Unavailable, ort.OrtError, ImportError, OSError) as error:
        # ORT puts the C++ function and the failed condition before the part that helps.
        problem = " ".join(str(error).split()).rpartition(" was false. ")[2].rstrip(".")
        raise Unavailable(f"{problem} ({description.advice})" if description.advice else problem) from None
    return backend


def _pick(devices: tuple[Device, ...], wanted: str) -> Device:
    """`wanted` is a device's number, or the kind of the first one that has it."""
    if not devices:
        raise Unavailable("its provider found no device")
    for number, device in enumerate(devices):
        if wanted in (str(number), device.kind):
            return device
    found = ", ".join(f"{number} ({device.kind})" for number, device in enumerate(devices))
    raise Unavailable(f"it has no device {wanted!r}, only {found}")
