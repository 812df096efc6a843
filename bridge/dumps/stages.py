"""A cluster's model after each stage of the pipeline that changed it, as ONNX's text."""

from pathlib import Path

import onnx

from .. import events, threads
from ..backends import Backend
from ..records import ClusterRecord
from ..translators.ir import model
from ..translators.rewrites import Graph
from . import files


class _Progress(threads.local):
    """Of the translation that this thread is in."""

    folder: Path | None = None
    count = 0
    text = ""


_progress = _Progress()


@events.stage_finished.listen
def write_stage(cluster: ClusterRecord, backend: Backend, stage: str, graph: Graph) -> None:
    if (root := cluster.dump_folder) is None:
        return
    with files.attempt(root / cluster.name):
        if stage == "translate_nodes":
            _progress.folder, _progress.count, _progress.text = None, 0, ""
            name = f"{cluster.name}.{backend.name.partition(':')[0]}"
            _progress.folder = files.reserve(root, name, Path.mkdir, ".stages")
        if _progress.folder is not None and (text := _text(graph)) != _progress.text:
            files.write(_progress.folder / f"{_progress.count:02}_{stage}.onnxtxt", lambda: text)
            _progress.count, _progress.text = _progress.count + 1, text


def _text(graph: Graph) -> str:
    scope = graph.b.scope
    conditions, preferences = dict(scope.conditions), set(scope.preferences)
    try:
        return onnx.printer.to_text(model.write(graph.inputs, graph.outputs, draft=True).proto)
    finally:  # Writing a symbolic attribute ties the compilation to its value.
        scope.conditions, scope.preferences = conditions, preferences
