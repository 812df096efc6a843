"""A cluster's ONNX model, before and after ORT's optimizer, and the text of its generated kernels."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import onnx
import tensorflow as tf

from .. import events
from ..backends import Backend
from ..records import ClusterRecord
from ..translators.graphdef.subgraph import input_name, output_name
from ..translators.ir.model import Model, weights_path
from ..translators.kernels import linking, printer
from . import files
from .crossings import describe_edges


@events.model_compiled.listen
def write_models(cluster: ClusterRecord, backend: Backend, make_model: Callable[[], Model]) -> None:
    if (folder := cluster.dump_folder) is None:
        return
    with files.attempt(folder / cluster.name):
        model, name = make_model(), f"{cluster.name}.{backend.name.partition(':')[0]}"
        _note_shapes(cluster, model)
        path = files.reserve(folder, name, lambda path: path.touch(exist_ok=False), ".onnx")
        with files.attempt(path, path, weights_path(path)):
            model.save(path)
        optimized: Path = path.with_suffix(".optimized.onnx")
        with files.attempt(optimized, optimized, weights_path(optimized)):
            backend.open(model, 1, optimized)


@events.session_opened.listen
def write_kernels(cluster: ClusterRecord, backend: Backend, model: Model) -> None:
    if (folder := cluster.dump_folder) is None or not (nodes := list(linking.kernel_nodes(model.proto.graph))):
        return
    with files.attempt(folder / cluster.name):
        name = f"{cluster.name}.{backend.name.partition(':')[0]}"
        path = files.reserve(folder, name, lambda path: path.touch(exist_ok=False), ".kernels.txt")
        files.write(path, lambda: "\n".join(map(_kernel_text, nodes)))


def _kernel_text(node: onnx.NodeProto) -> str:
    head = f"kernel {node.name!r}: ({', '.join(node.input)}) -> ({', '.join(node.output)})"
    return f"{head}\n{printer.text(linking.kernel_of(node))}"


def _note_shapes(cluster: ClusterRecord, model: Model) -> None:
    graph = model.proto.graph
    edges = {input_name(at): edge for at, edge in enumerate(cluster.inputs)}
    edges |= {output_name(at): edge for at, edge in enumerate(cluster.outputs)}
    for info in (*graph.input, *graph.output):
        if (edge := edges.get(info.name)) and (edge.shape is None or None in edge.shape):
            sizes = [dim.dim_value if dim.HasField("dim_value") else None for dim in info.type.tensor_type.shape.dim]
            shape = tuple(sizes[:-1] if tf.as_dtype(edge.dtype).is_complex else sizes)
            cluster.types_seen[edge.name] = describe_edges([replace(edge, shape=shape)])
