"""Turning the bridge on and off, and its settings."""

import dataclasses
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import backends, logs, settings
from .frontend.calls import wrappers
from .frontend.graphs import plugin
from .frontend.keras import keras_calls
from .native.engines import ort
from .runtime import warm_ups
from .settings import Settings
from .translators import TRANSLATORS
from .translators.graphdef.nodes import LOOP

_lock = threading.RLock()
_keywords: dict[str, object] = {}  # Of the last `enable` that had any.
_chosen: dict[str, object] = {}  # Through the setters.


def enable(**keywords: object) -> None:
    """Run supported parts of graphs in ONNX Runtime, from each graph's first run on.

    Keywords are the settings in docs/settings.md, and beat the `TFBRIDGE_*` flags. They replace those of an earlier
    call; a call with none keeps them.

    Raises:
        ValueError: A setting is wrong, or the backend is not available.
        RuntimeError: The bridge cannot work in this process.
    """
    global _keywords, _chosen
    with _lock:
        given = keywords or _keywords
        chosen = {name: value for name, value in _chosen.items() if keywords.get(name) is None}
        wanted = settings.read({**given, **chosen})
        if wanted.disable:
            return
        prepare(wanted)
        switch_on(wanted)
        logs.configure(wanted.log)
        _keywords, _chosen = given, chosen


def disable() -> None:
    """Leave new graphs alone, and run existing ones as TensorFlow would, until the next `enable()`."""
    with _lock:
        plugin.switch(None)


def is_enabled() -> bool:
    return plugin.current() is not None


@contextmanager
def disabled() -> Iterator[None]:
    """`disable()` for the length of a block, in every thread."""
    with _lock:
        before = plugin.current()
        disable()
    try:
        yield
    finally:
        with _lock:
            if before is not None and not is_enabled():
                plugin.switch(dataclasses.replace(before, **{k: settings.parse(k, v, k) for k, v in _chosen.items()}))


def effective_settings(**keywords: object) -> Settings:
    """The settings in force, or that `enable()` would put in force, with `keywords` on top."""
    with _lock:
        active = plugin.current()
        return settings.read({**(vars(active) if active else {**_keywords, **_chosen}), **keywords})


def prepare(wanted: Settings) -> None:
    """Start the backend and make the folders, so that a problem with either is an error now."""
    ort.pool.wanted = wanted.threads
    backends.resolve(wanted.backend)
    for name, folder in vars(wanted).items():
        if isinstance(folder, Path):
            try:
                folder.mkdir(parents=True, exist_ok=True)
                if name != "cache_dir":  # A cache that cannot be written is only read.
                    tempfile.TemporaryFile(dir=folder).close()
            except OSError as error:
                flag = settings.PREFIX + name.upper()
                raise ValueError(f"{name} ({flag}) is '{folder}', which cannot be written: {error.strerror}") from None


def list_backends() -> list[str]:
    """The backends that start on this machine."""
    return backends.available()


def get_backend() -> str:
    return effective_settings().backend


def set_backend(name: str) -> None:
    """Choose the backend for graphs that have not run yet."""
    _set("backend", name)


def supported_ops() -> list[str]:
    """The op types that have a translator. A backend may still lack a kernel for some dtype or attribute."""
    return sorted(TRANSLATORS.keys() - {LOOP})


def get_disabled_ops() -> list[str]:
    return sorted(effective_settings().disabled_ops)


def set_disabled_ops(names: str | Iterable[str]) -> None:
    """Leave these op types in TensorFlow, in graphs that have not run yet. A string is split at commas."""
    _set("disabled_ops", names if isinstance(names, str) else list(names))


def warm_up(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `fn` once, and return its result when what it called is compiled, checked and timed."""
    with warm_ups.warming_up():
        return fn(*args, **kwargs)


def switch_on(wanted: Settings) -> None:
    """Put these settings in force, without remembering them for a later `enable()`."""
    plugin.switch(wanted)
    if wrappers.are_wrapped() and wrappers.install():
        keras_calls.install()


def _set(name: str, value: object) -> None:
    with _lock:
        wanted = effective_settings(**{name: value})
        prepare(wanted)
        _chosen[name] = value
        if is_enabled():
            switch_on(wanted)
