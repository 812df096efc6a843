"""Numbers the settings that graphs were rewritten under, so that each kernel can find its own again."""

from .. import forks
from ..settings import Settings

_lock = forks.lock()
_known: list[Settings] = []


def number(settings: Settings) -> int:
    with _lock:
        if settings not in _known:
            _known.append(settings)
        return _known.index(settings)


def lookup(position: int) -> Settings:
    return _known[position]
