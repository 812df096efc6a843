"""Writes what the bridge did to a graph under `dump_dir`. Nothing here may stop a program."""

import os
import re
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import tensorflow as tf

from .. import backends, events
from ..diagnostics.reports import summarize
from ..passes import Context
from ..records import GraphRecord
from ..settings import Settings
from ..translators.graphdef.composite import expanded
from ..translators.graphdef.nodes import GraphDef
from . import dot, files, index, outcomes, page, pbtxt, picture, updates
from .models import write_models
from .stages import write_stage

__all__ = ["write_graph", "write_models", "write_stage"]


@events.graph_rewritten.listen
def write_graph(
    record: GraphRecord, stages: Sequence[tuple[str, GraphDef]], result: GraphDef, context: Context, settings: Settings
) -> None:
    """Make the graph's folder and fill it. `stages` are named after their passes; `result` is the graph that runs."""
    if (root := settings.dump_dir) is None:
        return
    folder = None
    with files.attempt(root):
        root.mkdir(parents=True, exist_ok=True)
        folder = files.reserve(root, folder_name(record), Path.mkdir)
    if folder is None:
        return
    for each in record.clusters:
        each.dump_folder = folder
    report = summarize([record])
    files.write(folder / "placement.txt", lambda: f"{report}\n")
    for position, (name, stage) in enumerate(stages or [("input", result)]):
        files.write(folder / f"{position}_{name}.pbtxt", pbtxt.text, stage)
    for cluster in context.clusters:
        files.write(folder / f"{cluster.name}.pbtxt", pbtxt.text, expanded(cluster.subgraph.graph))

    @cache
    def drawn() -> picture.Picture:
        backend = record.clusters[0].backend if record.clusters else "cpu"
        on_device = [each.device.memory is not None for each in backends.resolve(backend)]
        return picture.draw(result, context, backend, on_device, record.variable_names)

    files.write(folder / "graph.dot", lambda: dot.text(drawn()))
    outcome = outcomes.describe(report, "As of before the first call. Reload the page later to see what happened.")
    title, home = record.function or folder.name, partial(index.path_in, root)
    files.write(folder / "graph.html", lambda: page.text(drawn(), title, outcome, home()))
    updates.follow(record, folder, _arguments(result, context))


def _arguments(graph: GraphDef, context: Context) -> str:
    found = sorted((node for node in graph.node if node.op == "_Arg"), key=lambda node: node.attr["index"].i)
    tensors = [node for node in found if node.attr["T"].type != tf.resource.as_datatype_enum]
    shown = [
        f"{node.name}: {pbtxt.describe_type(node.attr['T'].type, context.shape((node.name, 0)))}" for node in tensors
    ]
    return ", ".join(shown[:4] + ["…"] * (len(shown) > 4))


def folder_name(record: GraphRecord) -> str:
    """A function may have any name, so only its plain letters and digits go into the path."""
    function = "_".join(re.findall("[A-Za-z0-9]+", record.function))[:60]
    return f"graph_{os.getpid()}_{record.number:04}_{function}".rstrip("_")
