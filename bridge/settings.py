"""The settings. Each is declared once, here, and is both a keyword of `enable` and a `TFBRIDGE_*` flag."""

import dataclasses
import difflib
import math
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from . import machine, private
from .logs import TOPICS, warn_once

PREFIX = "TFBRIDGE_"
EXACT = "exact"
_OFF, _ON = ("", "0", "false", "off", "no", "none"), ("1", "true", "on", "yes")


def _word(value: object) -> str:
    return "".join(str(value).split()).lower()


def _words(value: object) -> list[str]:
    items = value if isinstance(value, (list, tuple, set, frozenset)) else re.split(r"[,;]", str(value))
    return [str(item).strip() for item in items if _word(item) not in _OFF]


def _either(choices: tuple[str, ...]) -> str:
    return f"{', '.join(choices[:-1])} or {choices[-1]}"


def _choice(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if _word(value) not in choices:
            raise ValueError(f"choose {_either(choices)}")
        return _word(value)

    return parse


def _switch(value: object) -> bool:
    if _word(value) not in _OFF + _ON:
        raise ValueError("choose 1, true or on, or else 0, false or off")
    return _word(value) in _ON


def _count(value: object) -> int:
    if not re.fullmatch(r"\+?0*[1-9][0-9]{0,8}", str(value).strip()):
        raise ValueError("choose a whole number from 1 to 999999999")
    return int(str(value))


def _optional_count(value: object) -> int | None:
    return None if _word(value) in _OFF else _count(value)


def _threads(value: object) -> int | None:
    if _word(value) in _OFF:
        return None
    if _count(value) > 1024:
        raise ValueError("choose a whole number from 1 to 1024")
    return _count(value)


def _folder(value: object) -> Path | None:
    return None if _word(value) in _OFF else Path(str(value).strip()).expanduser().absolute()


def _ops(value: object) -> frozenset[str]:
    if not _words(value):
        return frozenset()
    from .translators import TRANSLATORS
    from .translators.graphdef.nodes import LOOP

    known = {op.lower(): op for op in (*vars(tf.raw_ops), *TRANSLATORS) if op != LOOP}
    words = [word for item in _words(value) for word in ([item] if _word(item) in known else item.split())]
    for word in words:
        if _word(word) not in known:
            close = [known[op] for op in difflib.get_close_matches(_word(word), known)]
            advice = f"did you mean {' or '.join(close)}?" if close else "choose from tfbridge.supported_ops()"
            raise ValueError(f"{word!r} is no TensorFlow op type; {advice}")
    return frozenset(known[_word(word)] for word in words)


def _topics(value: object) -> frozenset[str]:
    return frozenset(map(_choice(*TOPICS), (word for item in _words(value) for word in item.split())))


def _precision(value: object) -> str:
    return EXACT if _word(value) in _OFF else _choice(EXACT, "int8", "int4", "bfloat16", "float16")(value)


def _patterns(value: object) -> frozenset[str]:
    return frozenset(_words(value))


def _limit(value: object) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(str(value))) < math.inf:
            return number
    raise ValueError("choose a finite number, 0 or more, such as 0.05 for an error of 5%")


def _setting(default: Any, parse: Callable[[object], Any], help: str) -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse, "help": help})


@dataclass(frozen=True)
class Settings:
    backend: str = _setting("cpu", _word, "Where clusters run: a name from `list_backends()`.")
    policy: str = _setting(
        "auto",
        _choice("checked", "auto", "always", "strict"),
        "`auto` compiles what is hot in the background, checks and times both engines, and keeps the better. "
        "`always` uses the backend unless it fails. `checked` is `always`, but the first 100 calls of each "
        "compilation also run in TensorFlow, and are compared. `strict` is `always`, but a failure of the bridge "
        "itself raises.",
    )
    precision: str = _setting(
        EXACT, _precision, "`exact`, or `int8`, `int4`, `bfloat16` or `float16`, which trade accuracy for speed."
    )
    precision_exclude: frozenset[str] = _setting(
        frozenset(), _patterns, "Layers or nodes that stay exact: names or patterns with `*`, separated by commas."
    )
    precision_limit: float = _setting(
        0.3,
        _limit,
        "Under `auto`, a cluster whose relative error in lower precision is above this goes back to exact.",
    )
    min_cluster_size: int = _setting(
        2, _count, "The fewest computing nodes in a cluster. `1` offloads single ops, and turns off the cost estimate."
    )
    disabled_ops: frozenset[str] = _setting(frozenset(), _ops, "Op types to leave in TensorFlow, separated by commas.")
    threads: int | None = _setting(
        None,
        _threads,
        "Threads for one call. Unset: TensorFlow's intra-op setting, else the cores that the process's affinity "
        "and CPU quota allow.",
    )
    max_compilations: int = _setting(8, _count, "How many compilations a cluster keeps. The least recently used goes.")
    max_memory_mb: int | None = _setting(
        None,
        _optional_count,
        "The most memory for all compilations in the process. The least recently used go first. Unset: a quarter of "
        "the container's limit, or of the machine's memory.",
    )
    wrap_calls: bool = _setting(
        True,
        _switch,
        "`0` leaves `tf.function` and Keras unwrapped: no direct calls, no race of whole calls, only the graph pass.",
    )
    max_nodes: int = _setting(100_000, _count, "A graph with more nodes is left alone.")
    dump_dir: Path | None = _setting(None, _folder, "A folder for each graph's passes and each cluster's ONNX.")
    remember: bool = _setting(
        True, _switch, "`0` neither reads nor writes the verdicts of races in the user's cache folder."
    )
    cache_dir: Path | None = _setting(
        None, _folder, "A folder that keeps compilations, weights included, for later processes."
    )
    cache_size_mb: int = _setting(4096, _count, "The cache's size limit. The least recently used entries go first.")
    log: frozenset[str] = _setting(frozenset(), _topics, f"What to log, separated by commas: {_either(TOPICS)}.")
    disable: bool = _setting(False, _switch, "`1` makes `enable()` do nothing.")

    @property
    def strict(self) -> bool:
        return self.policy == "strict"

    @property
    def is_tiered(self) -> bool:
        """Whether work on a graph waits until it will repay. Settings that ask for more than speed act at once."""
        shows_graphs = self.dump_dir is not None or "placement" in self.log
        wants_backend = self.policy != "auto" or self.precision != EXACT or private.determinism_enabled()
        return self.wrap_calls and not shows_graphs and not wants_backend

    @property
    def thread_count(self) -> int:
        return self.threads or machine.default_threads()

    @property
    def memory_limit(self) -> int:
        """In bytes."""
        return self.max_memory_mb << 20 if self.max_memory_mb else machine.memory_bytes() // 4


FIELDS = {field.name: field for field in dataclasses.fields(Settings)}


def read(keywords: Mapping[str, object]) -> Settings:
    """Settings from keywords, then flags, then defaults. Raises `ValueError` for a bad value in either."""
    values = {}
    for flag, text in sorted(os.environ.items()):
        if flag.upper().startswith(PREFIX):
            name = flag[len(PREFIX) :].lower()
            if name not in FIELDS:
                warn_once(f"{flag} is not a tfbridge flag and is ignored; {_advice(name, PREFIX)}")
            elif keywords.get(name) is None and text.strip():
                values[name] = parse(name, text, flag)
    for name, value in keywords.items():
        if name not in FIELDS:
            raise UnknownSetting(f"{name} is not a tfbridge setting; {_advice(name, '')}")
        if value is not None:
            values[name] = parse(name, value, name)
    return Settings(**values)


class UnknownSetting(TypeError, ValueError):
    """A keyword that names no setting."""


def parse(name: str, value: object, label: str) -> Any:
    try:
        return FIELDS[name].metadata["parse"](value)
    except ValueError as error:
        raise ValueError(f"{label} is {value!r}; {error}") from None


def _advice(name: str, prefix: str) -> str:
    names = difflib.get_close_matches(name, FIELDS, 1) or FIELDS
    return "see " + ", ".join(prefix + each.upper() if prefix else each for each in names)
