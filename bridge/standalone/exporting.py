"""`export`."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from .. import backends
from ..frontend.graphs.tracing import Trace, trace
from ..settings import Settings
from ..translators import Target, Unsupported
from ..translators.basics.dtypes import ONNX_TYPES, PARTS, from_tensorflow
from ..translators.graphdef.subgraph import input_name, output_name
from ..translators.ir.model import OPSET, Model
from ..translators.ir.values import Node
from . import open_sizes, pure_functions
from .pure_functions import NotOffloadable, PureFunction
from .shields import shield
from .variant_trees import rename_reads


class _StandardOps(Target):
    """The kernels of the CPU backend that the ONNX standard defines. The file may run in any release."""

    def __init__(self) -> None:
        self._cpu = backends.resolve("cpu")[0].target
        self.name = self._cpu.name

    def runs(self, node: Node) -> bool:
        return not node.domain and onnx.defs.has(node.op, OPSET) and self._cpu.runs(node)


def export(fn: Any, path: str | os.PathLike[str], /, *args: Any) -> Path:
    """Write `fn`, with today's weights, as one standalone ONNX file, and return its path.

    Args:
        fn: A function, a `tf.function`, a concrete function or SavedModel signature, or a Keras model.
        path: The file to write. If this fails, what was there stays.
        *args: Its arguments. Each tensor becomes an input, with a dynamic size where a `tf.TensorSpec` has None.

    Raises:
        NotOffloadable: Some node needs TensorFlow, or cannot be written for every size.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"path is a {type(path).__name__}; call export(fn, path, *args) with a file name")
    destination = Path(path).expanduser()
    if destination.is_dir():
        raise IsADirectoryError(f"path is the folder '{destination}'; name a file, such as model.onnx")
    if not destination.parent.is_dir():
        raise FileNotFoundError(f"cannot write '{destination}': there is no folder '{destination.parent}'")
    traced, target = trace(fn, args), _StandardOps()
    function = pure_functions.extract(traced, Settings(policy="always"), "export", target)
    try:
        _check_signature(traced, function)
        model = _standalone(open_sizes.translate_for_any_size(function, target))
    except Unsupported as error:
        raise NotOffloadable(f"cannot export {traced.name}: {error}") from None
    shield(model)
    _name(model.graph, traced, function)
    with tempfile.TemporaryDirectory(dir=destination.parent) as folder:
        draft = Path(folder, "model.onnx")
        draft.write_bytes(model.SerializeToString())
        onnx.checker.check_model(draft, full_check=True)
        draft.replace(destination)
    return destination


def _check_signature(traced: Trace, function: PureFunction) -> None:
    for parameter in function.parameters:
        if parameter.shape is None:
            raise Unsupported(f"argument {parameter.name} has no known rank; give its tf.TensorSpec a shape")
    outputs = (from_tensorflow(output.dtype.as_datatype_enum) for output in traced.function.outputs)
    if any(dtype in PARTS for dtype in (*outputs, *(example.dtype for example in function.examples))):
        raise Unsupported("ONNX Runtime takes and gives no complex tensors; use their real and imaginary parts")


def _standalone(model: Model) -> onnx.ModelProto:
    size = model.proto.ByteSize() + sum(array.nbytes for array in model.weights.values())
    if size > onnx.checker.MAXIMUM_PROTOBUF:
        raise Unsupported(f"its weights take {size / 1e9:.1f} GB, and one ONNX file holds 2 GB at most")
    return model.standalone()


def _name(graph: onnx.GraphProto, traced: Trace, function: PureFunction) -> None:
    """Give inputs and outputs the user's names, and declare the inputs that nothing reads as well."""
    wanted = _distinct([*(each.name for each in function.parameters), *traced.output_names()])
    numbered = [*map(input_name, range(len(function.parameters))), *map(output_name, range(len(graph.output)))]
    names = {label: f"tfbridge_inner_{index}" for index, label in enumerate(wanted)} | dict(zip(numbered, wanted))
    declared = {info.name: info for info in graph.input}
    inputs = [
        declared.get(label) or onnx.helper.make_tensor_value_info(label, ONNX_TYPES[example.dtype], parameter.shape)
        for label, parameter, example in zip(numbered, function.parameters, function.examples)
    ]
    del graph.input[:]
    graph.input.extend(inputs)
    graph.name = traced.name
    for node in graph.node:
        rename_reads(node, names)
        node.output[:] = [names.get(name, name) for name in node.output]
    for each in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        each.name = names.get(each.name, each.name)
    _name_sizes(graph)


def _name_sizes(graph: onnx.GraphProto) -> None:
    """Call each dynamic size after the first input or output that has it."""
    labels: dict[object, str] = {}
    for info in (*graph.input, *graph.output, *graph.value_info):
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if not dim.HasField("dim_value"):
                dim.dim_param = labels.setdefault(dim.dim_param or (info.name, axis), f"{info.name}_dim{axis}")


def _distinct(names: Sequence[str]) -> list[str]:
    taken: list[str] = []
    for name in names:
        while not name or name in taken:
            name += "_"
        taken.append(name)
    return taken
