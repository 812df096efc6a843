"""A cluster's ONNX model, before and after ORT's optimizer."""

from pathlib import Path

from ..backends import Backend
from ..native import ort
from ..translators import Unsupported
from ..translators.model import Model, weights_path
from . import files


def open_and_dump(backend: Backend, model: Model, threads: int, stem: Path) -> ort.Session:
    """`backend.open`, which also leaves both models at a path that starts with `stem`."""
    path = None
    with files.attempt(stem):
        name = f"{stem.name}.{backend.name.partition(':')[0]}"
        path = files.claim(stem.parent, name, lambda path: path.touch(exist_ok=False), ".onnx")
    if path is None:
        return backend.open(model, threads)
    with files.attempt(path, path, weights_path(path)):
        model.save(path)
    optimized = path.with_suffix(".optimized.onnx")
    try:
        return backend.open(model, threads, optimized)
    except Unsupported:
        raise
    except Exception as error:
        session = backend.open(model, threads)  # If this fails too, the dump was not to blame.
        files.failed(optimized, error, optimized, weights_path(optimized))
        return session
