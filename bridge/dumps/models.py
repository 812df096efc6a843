"""A cluster's ONNX model, before and after ORT's optimizer."""

from collections.abc import Callable
from pathlib import Path

from .. import events
from ..backends import Backend
from ..records import ClusterRecord
from ..translators.ir.model import Model, weights_path
from . import files


@events.model_compiled.listen
def write_models(cluster: ClusterRecord, backend: Backend, make_model: Callable[[], Model]) -> None:
    if (folder := cluster.dump_folder) is None:
        return
    with files.attempt(folder / cluster.name):
        model, name = make_model(), f"{cluster.name}.{backend.name.partition(':')[0]}"
        path = files.reserve(folder, name, lambda path: path.touch(exist_ok=False), ".onnx")
        with files.attempt(path, path, weights_path(path)):
            model.save(path)
        optimized: Path = path.with_suffix(".optimized.onnx")
        with files.attempt(optimized, optimized, weights_path(optimized)):
            backend.open(model, 1, optimized)
