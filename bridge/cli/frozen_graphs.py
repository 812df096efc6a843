"""Reads a frozen `GraphDef` as a function."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from ..translators.graphdef import nodes
from ..translators.graphdef.nodes import GraphDef, NodeDef
from .console import CommandError

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_VARIABLES = ("VarHandleOp", "Variable", "VariableV2")
_NO_RESULTS = (*_PLACEHOLDERS, "Const")
_SHOWN = 12  # Names in a message.


def load(path: Path, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[Callable[..., Any], dict[str, Any]]:
    """A function from a dict of inputs to a dict of outputs, and the specs of its inputs.

    Without `outputs`, they are the results that nothing reads. The inputs are `inputs`, and any other placeholder
    that the outputs need.
    """
    definition = _read(path)
    for node in definition.node:
        node.device = ""
        # As a constant, Keras's learning phase lets TensorFlow drop the branches for training.
        if node.op == "PlaceholderWithDefault" and not {node.name, f"{node.name}:0"} & set(inputs):
            node.CopyFrom(NodeDef(name=node.name, op="Identity", input=node.input, attr={"T": node.attr["dtype"]}))
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(definition, name=""), [])
    graph = whole.graph
    feeds = [_tensor(graph, name, "--inputs") for name in inputs]
    fetches = [_tensor(graph, name, "--outputs") for name in outputs] or _unread_results(graph)
    needed = _needed(fetches, feeds)
    if variable := next((op for op in needed if op.type in _VARIABLES), None):
        raise CommandError(
            f"'{path}' is not frozen: the value of its variable {variable.name} is in a checkpoint. Give a SavedModel, "
            "or freeze the graph with tf.compat.v1.graph_util.convert_variables_to_constants"
        )
    feeds += [op.outputs[0] for op in graph.get_operations() if op in needed and op.type in _PLACEHOLDERS]
    specs = {_label(each): tf.TensorSpec(each.shape, each.dtype, _label(each)) for each in feeds}
    pruned = whole.prune(
        list({_label(each): each for each in feeds}.values()), {_label(each): each for each in fetches}
    )

    def frozen_graph(values: dict[str, Any]) -> Any:
        return pruned(*(values[name] for name in specs))

    return frozen_graph, specs


def _read(path: Path) -> GraphDef:
    content = path.read_bytes()
    try:
        try:
            definition = GraphDef.FromString(content)
        except DecodeError:
            definition = text_format.Parse(content.decode("utf-8-sig"), GraphDef())
    except (text_format.ParseError, UnicodeDecodeError) as error:
        place = f" ({error})" if path.suffix.lower() == ".pbtxt" else ""
        raise ValueError(f"it is damaged, or no GraphDef{place}. For a SavedModel, give its folder") from None
    if not definition.node or not all(node.op for node in definition.node):
        raise ValueError("it is no GraphDef with nodes. For a SavedModel, give its folder")
    return definition


def _tensor(graph: Any, name: str, option: str) -> Any:
    try:
        return graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
    except (KeyError, ValueError):
        if option == "--inputs":
            kind, known = "placeholders", [op.name for op in graph.get_operations() if op.type in _PLACEHOLDERS]
        else:
            kind, known = "unread results", [_label(each) for each in _unread_results(graph)]
        listed = ", ".join(known[:_SHOWN]) + (f" and {len(known) - _SHOWN} more" if len(known) > _SHOWN else "")
        raise CommandError(f"{option}: the graph has no tensor '{name}'; its {kind} are {listed or 'none'}") from None


def _unread_results(graph: Any) -> list[Any]:
    ops = graph.get_operations()
    read = {each.op for op in ops for each in op.inputs} | {each for op in ops for each in op.control_inputs}
    ends = [op for op in ops if op not in read and op.type not in _NO_RESULTS and op.outputs]
    # Conversions leave loose ends, such as a branch's unused side or an unused weight.
    ends = [op for op in ends if not any(each.op.type in ("Switch", "Exit") for each in op.inputs)] or ends
    ends = [op for op in ends if op.type not in ("Switch", "Exit", "Assign")] or ends
    fed = [op for op in ends if any(each.type in _PLACEHOLDERS for each in _needed(op.outputs, []))]
    results = [each for op in fed or ends for each in op.outputs[: 1 if op.type == "Merge" else None]]
    if not results:
        raise CommandError("the graph has no result that nothing reads; name its outputs with --outputs")
    return results


def _needed(fetches: Sequence[Any], feeds: Sequence[Any]) -> set[Any]:
    fed, needed = {each.name for each in feeds}, set()
    pending = [each.op for each in fetches if each.name not in fed]
    while pending:
        if (op := pending.pop()) not in needed:
            needed.add(op)
            pending += [*(each.op for each in op.inputs if each.name not in fed), *op.control_inputs]
    return needed


def _label(tensor: Any) -> str:
    return nodes.port_name(tensor.op.name, tensor.value_index)
