"""Opens the one way from native code into Python: see gate.h."""

import gc
from typing import Any

from . import library


class Abandoned(BaseException):
    """Nobody is waiting for this thread's work any more."""


def open_for(handler: Any) -> None:
    core = library.core()
    core.tfbridge_open_gate(handler)
    gc.callbacks.append(core.tfbridge_note_collection)
