"""Writes what the bridge did to a graph under `dump_dir`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from google.protobuf import text_format

from .logs import warn_once
from .translators.model import Model
from .translators.nodes import GraphDef


def graph_folder(root: Path, number: int) -> Path:
    return root / f"graph_{os.getpid()}_{number:04}"


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
    except Exception as error:
        warn_once(f"cannot write the dump {path}: {error}", key="dump")


def write_graph(path: Path, graph: GraphDef) -> None:
    with _writing(path):
        path.write_text(text_format.MessageToString(graph))


def write_model(path: Path, model: Model) -> None:
    with _writing(path):
        path.write_bytes(model.standalone().SerializeToString())
