"""Turns a lookup in a variable that the graph does not write into a plain read and a gather, which can join a cluster.

A `ResourceGather` or a sparse update, even in another graph, puts its variable in copy-on-read mode, where each plain
read copies the whole table. So each read of such a table first takes it out of that mode. The next sparse update
puts it back, and moves the table to a new buffer if anyone still holds the old one, so updates are seen.

For the same reason, so does each plain read of a table that the graph updates by rows, as a training step does. Its
readers have as a rule finished by the next update, and then nothing is copied at all.
"""

import math
import re

import tensorflow as tf

from ...translators import Unsupported, tuning
from ...translators.basics.dtypes import from_tensorflow
from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import AttrValue, GraphDef, NodeDef
from ...translators.lookup.probe import PartialShape
from ..analysis.context import Context
from ..analysis.graph import SHARE_BUFFER, Index, edited
from ..analysis.variables import Variables

_UPDATES_ROWS = re.compile("ResourceScatter|ResourceSparseApply")
_INT32, _INT64 = (AttrValue(type=dtype.as_datatype_enum) for dtype in (tf.int32, tf.int64))


def read_tables(graph: GraphDef, context: Context) -> GraphDef:
    lookups = [node for node in graph.node if node.op == "ResourceGather" and _suits(node, context)]
    updates = [node.name for node in graph.node if _UPDATES_ROWS.match(node.op) and context.is_local(node.device)]
    if not (lookups or updates) or nodes.op_def(SHARE_BUFFER) is None:
        return graph
    index = context.index(graph)
    variables = Variables(index)
    tables = {variables.handle(node.name) for node in lookups if variables.is_only_looked_up(node.name)}
    updated = set(map(variables.handle, updates))
    changes: dict[str, list[NodeDef]] = {}
    for node in graph.node:
        handle = variables.handle(node.name) if node.op == "ReadVariableOp" else None
        if handle in tables or (handle in updated and _is_large(context.shape((node.name, 0)))):
            changes[node.name] = _read(node.name, node, index, variables)
    for node in lookups:
        if variables.handle(node.name) in tables:
            table = f"{node.name}/tfbridge_table"
            changes[node.name] = [*_read(table, node, index, variables), *_gather(table, node)]
            context.declare(table, _table_shape(node, index, variables, context))
    return edited(graph, changes)


def _is_large(shape: PartialShape) -> bool:
    return shape is None or math.prod(size or tuning.SMALLEST_TABLE for size in shape) >= tuning.SMALLEST_TABLE


def _suits(lookup: NodeDef, context: Context) -> bool:
    try:
        from_tensorflow(lookup.attr["dtype"].type)
    except Unsupported:
        return False
    allowed = context.is_local(lookup.device) and context.options.disabled_ops.isdisjoint([lookup.op, "GatherV2"])
    # With batch dimensions, this op lets an index reach into the next batch, where GatherV2 raises.
    return allowed and nodes.attribute(lookup, "batch_dims").i == 0


def _read(name: str, original: NodeDef, index: Index, variables: Variables) -> list[NodeDef]:
    """A read that copies nothing, of the variable that `original` acts on, and after all that it waits for."""
    steps = [(f"{name}/tfbridge_share", SHARE_BUFFER, {}), (name, "ReadVariableOp", {"dtype": original.attr["dtype"]})]
    if original.op == "ResourceGather" and index.nodes[variables.handle(original.name)[0]].op != "_Arg":
        # Of a variable that does not exist, this raises the error that the lookup would; a read raises another.
        steps.insert(0, (f"{name}/tfbridge_exists", "VariableShape", {"out_type": _INT64}))
    added, waits = [], index.controls[original.name]
    for step, op, attrs in steps:
        inputs = [original.input[0], *(f"^{source}" for source in waits)]
        added.append(NodeDef(name=step, op=op, device=original.device, input=inputs, attr=attrs))
        waits = [step]
    return added


def _gather(table: str, lookup: NodeDef) -> list[NodeDef]:
    zero = {"dtype": _INT32, "value": AttrValue(tensor=tf.make_tensor_proto(0, tf.int32))}
    # The control edge puts the constant in the lookup's loop frame.
    axis = NodeDef(
        name=f"{lookup.name}/tfbridge_axis", op="Const", device=lookup.device, input=[f"^{table}"], attr=zero
    )
    attrs = {"Tparams": lookup.attr["dtype"], "Tindices": lookup.attr["Tindices"], "Taxis": _INT32}
    inputs = [table, lookup.input[1], axis.name]
    attrs["batch_dims"] = AttrValue(i=0)
    return [axis, NodeDef(name=lookup.name, op="GatherV2", device=lookup.device, input=inputs, attr=attrs)]


def _table_shape(lookup: NodeDef, index: Index, variables: Variables, context: Context) -> PartialShape:
    """As the variable's handle declares it, or else as far as the lookup's result shows it."""
    handle = index.nodes[variables.handle(lookup.name)[0]].attr
    declared = handle["_handle_shapes"].list.shape if "_handle_shapes" in handle else []
    if shapes := [handle["shape"].shape] if "shape" in handle else declared:
        shape = tf.TensorShape(shapes[0])
        return None if shape.rank is None else tuple(shape.as_list())
    indices, rows = context.shape(index.inputs[lookup.name][1]), context.shape((lookup.name, 0))
    return None if indices is None or rows is None else (None, *rows[len(indices) :])
