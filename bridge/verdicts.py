"""Who won each race, remembered by a graph's structure for this process and later ones.

A verdict is a small JSON file in the user's cache folder. Its name is a hash, and it holds times and nothing else of
the program's. Whatever goes wrong with the folder, the race is simply held again.
"""

import hashlib
import json
import math
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import tensorflow as tf

from . import logs, machine, versions
from .native.core.layouts import TENSORFLOW
from .settings import Settings

_MOST_FILES = 2000  # The oldest go beyond this many.

#: The settings that may change who wins.
_RELEVANT = ("backend", "precision", "min_cluster_size", "thread_count", "wrap_calls")


@dataclass(frozen=True)
class Verdict:
    winner: int  # As the race numbers its contestants.
    best_seconds: float  # Of a call, for the best contestant other than TensorFlow.
    tensorflow_seconds: float
    repaid_in: str = ""  # A hash of the name of the last program in which the work paid for itself.
    slow_nodes: tuple[int, ...] = ()  # Those that were given TensorFlow's kernels, by position.

    @classmethod
    def of(cls, winner: int, seconds: Mapping[int, float], repaid_in: str = "") -> "Verdict":
        best = min(time for contestant, time in seconds.items() if contestant != TENSORFLOW)
        return cls(winner, best, seconds[TENSORFLOW], repaid_in)


_known: dict[str, Verdict | None] = {}


def key_of(settings: Settings, *facts: object) -> str:
    chosen = [getattr(settings, name) for name in _RELEVANT], sorted(settings.disabled_ops)
    return hashlib.sha256(repr((_environment(), chosen, facts)).encode()).hexdigest()[:32]


def recall(settings: Settings, key: str) -> Verdict | None:
    if key not in _known:
        if len(_known) > _MOST_FILES:
            _known.pop(next(iter(_known)), None)
        _known[key] = _read(key) if settings.remember else None
    return _known.get(key)


def remember(settings: Settings, key: str, verdict: Verdict) -> None:
    _known[key] = verdict
    if not settings.remember:
        return
    try:
        folder().mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder()) as scratch:  # Others see the whole file or none.
            Path(scratch, key).write_text(json.dumps(asdict(verdict)))
            os.replace(Path(scratch, key), folder() / f"{key}.json")
        if len(stored := files()) > _MOST_FILES:
            for path in sorted(stored, key=os.path.getmtime)[: _MOST_FILES // 4]:
                path.unlink(missing_ok=True)
    except (OSError, RuntimeError) as error:  # The latter says that there is no home folder.
        logs.debug.debug("a verdict is not stored: %r", error)


def folder() -> Path:
    import platformdirs  # A program with no hot function never needs it.

    if not (path := platformdirs.user_cache_path("tfbridge")).is_absolute():
        raise RuntimeError("the user has no cache folder")
    return path


def files() -> list[Path]:
    return list(folder().glob("?" * 32 + ".json"))


def _read(key: str) -> Verdict | None:
    with suppress(OSError, RuntimeError, ValueError, LookupError, TypeError, OverflowError):
        fields = json.loads((folder() / f"{key}.json").read_bytes())
        best, tensorflow = float(fields["best_seconds"]), float(fields["tensorflow_seconds"])
        if best > 0 and 0 < tensorflow < math.inf:
            return Verdict(
                int(fields["winner"]), best, tensorflow, str(fields["repaid_in"]), tuple(map(int, fields["slow_nodes"]))
            )
    return None


@cache
def _environment() -> tuple[object, ...]:
    """This file's time of change tells one installation of tfbridge from another."""
    ours = Path(__file__).stat().st_mtime_ns
    onednn = os.getenv("TF_ENABLE_ONEDNN_OPTS")
    return machine.processor(), tf.__version__, onednn, versions.onnxruntime_library().name, ours
