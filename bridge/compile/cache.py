"""Compilations kept on disk, under `cache_dir`.

An entry is a zip file of JSON, ONNX and raw weights, named by a hash of all that it depends on. Nothing in it is
executed, the zip's checksums reveal damage, and an entry that cannot be used is rebuilt.
"""

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path

import numpy as np
import onnx
import tensorflow as tf

from .. import logs, machine
from ..native.engines import ort
from ..settings import EXACT, Settings
from ..translators import Argument, Subgraph, user_fingerprint
from ..translators.graphdef import nodes
from ..translators.ir.model import Model, aligned_empty
from . import weight_store
from .optimizing import DTYPES

_SUFFIX, _PARTIAL = ".tfbridge", ".partial"
_OURS = re.compile(r"[0-9a-f]{64}.*\.(tfbridge|partial)")  # The folder may hold the user's files too.
_ABANDONED = 3600  # Seconds after which a partial file's writer is taken to have died.

#: Settings that change no compilation. Any other is part of the key.
_IRRELEVANT = frozenset(
    "policy dump_dir cache_dir cache_size_mb log max_compilations max_memory_mb max_nodes wrap_calls remember".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Part:
    """What one backend needs to open a session."""

    backend: str
    model: Model
    feeds: list[int]
    guarded: bool
    threads: int
    precision: str
    optimized: bool = False  # ORT's optimizer has been over it.


@dataclass(frozen=True)
class Entry:
    program: list[int]
    parts: list[Part]
    note: str | None
    calibrated: bool


def locate(subgraph: Subgraph, arguments: Sequence[Argument], settings: Settings, others: Sequence[str]) -> Path:
    """`others` are whatever else the compilation depends on."""
    assert settings.cache_dir is not None
    relevant = {name: value for name, value in vars(settings).items() if name not in _IRRELEVANT}
    relevant["exact_stands_by"] = settings.precision != EXACT and settings.policy == "auto"
    shapes = [(a.dtype, a.shape, a.frozen, a.changing_axes, a.changing_elements, a.elements is None) for a in arguments]
    facts = [_environment(), relevant, settings.thread_count, user_fingerprint(), others, shapes]
    digest = hashlib.sha256(json.dumps(facts, default=_plain).encode())
    for node in subgraph.graph.node:
        attrs = {key: item.SerializeToString(deterministic=True) for key, item in sorted(node.attr.items())}
        digest.update(repr((node.name, node.op, nodes.data_inputs(node), attrs)).encode())
    for argument in arguments:
        if argument.elements is not None:
            digest.update(weight_store.digest(argument.elements).encode())
    return settings.cache_dir / (digest.hexdigest() + _SUFFIX)


def load(path: Path) -> Entry:
    """Raises if there is no such entry, or it is damaged."""
    with zipfile.ZipFile(path) as archive:
        contents = json.loads(archive.read("contents.json"))
        if contents["name"] != path.name:
            raise ValueError("it was written for another compilation")
        parts = []
        for index, fields in enumerate(contents["parts"]):
            proto, weights = onnx.ModelProto.FromString(archive.read(f"{index}/model.onnx")), {}
            for tensor in proto.graph.initializer:
                if tensor.external_data:
                    weights[tensor.name] = aligned_empty(tuple(tensor.dims), DTYPES[tensor.data_type])
                    weight_store.as_bytes(weights[tensor.name])[:] = archive.read(f"{index}/{tensor.name}")
            parts.append(Part(model=Model(proto, weights), **fields))
    with suppress(OSError):  # A cache may be shared read-only.
        path.touch()
    return Entry(contents["program"], parts, contents["note"], contents["calibrated"])


def store(path: Path, entry: Entry, limit: int) -> None:
    """Write the entry whole or not at all, then remove the least recently used beyond `limit` bytes. Never raises."""
    if sum(array.nbytes for part in entry.parts for array in part.model.weights.values()) > limit:
        return
    fields = [{name: value for name, value in vars(part).items() if name != "model"} for part in entry.parts]
    try:
        os.makedirs(path.parent, exist_ok=True)  # It may have been deleted.
        with tempfile.TemporaryDirectory(_PARTIAL, path.stem, path.parent) as scratch:
            with zipfile.ZipFile(Path(scratch, path.name), "w") as archive:
                contents = {**vars(entry), "name": path.name, "parts": fields}
                archive.writestr("contents.json", json.dumps(contents))
                for index, part in enumerate(entry.parts):
                    archive.writestr(f"{index}/model.onnx", part.model.proto.SerializeToString())
                    for name, array in part.model.weights.items():
                        archive.writestr(f"{index}/{name}", weight_store.as_bytes(array))
            os.replace(Path(scratch, path.name), path)
        _trim(path.parent, limit)
    except Exception as error:
        logs.warn_once(f"cannot write to the cache in {path.parent}, so it is only read: {error}", key="cache")


def entries(folder: Path) -> list[Path]:
    return [path for path in folder.glob(f"*{_SUFFIX}") if _OURS.fullmatch(path.name)]


def _trim(folder: Path, limit: int) -> None:
    entries = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # Another process may be trimming too.
            status = path.stat() if _OURS.fullmatch(path.name) else None
            if status and path.suffix == _SUFFIX:
                entries.append((status.st_mtime_ns, status.st_size, path))
            elif status and time.time() - status.st_mtime > _ABANDONED:
                shutil.rmtree(path)
    for _, size, path in sorted(entries, reverse=True):
        if (limit := limit - size) < 0:
            path.unlink(missing_ok=True)


@cache
def _environment() -> list[str]:
    """The processor, the versions of all that takes part, and our own source: a checkout changes between releases."""
    wanted = ("onnxruntime*.dist-info", "llvmlite*.dist-info")
    providers = [path.name for folder in sys.path for each in wanted for path in Path(folder).glob(each)]
    source = hashlib.sha256()
    for package in ("tfbridge", "tfbridge.translators"):
        for path in sorted(Path(str(resources.files(package))).rglob("*.py")):
            source.update(path.read_bytes())
    versions = [tf.__version__, ort.version(), np.__version__, *sorted(providers)]
    return [*machine.processor(), *versions, source.hexdigest()]


def _plain(item: object) -> object:
    return sorted(item) if isinstance(item, frozenset) else str(item)
