"""Today's contents of lookup tables, and of the variables that a TensorFlow 1 graph finds by name."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..translators import Unsupported
from ..translators.basics.dtypes import from_tensorflow
from ..translators.graphdef import nodes
from ..translators.graphdef.nodes import GraphDef, NodeDef

REFERENCE_VARIABLES = frozenset(["Variable", "VariableV2"])
REFERENCE_ASSIGNMENTS = frozenset(["Assign", "AssignAdd", "AssignSub"])
TABLES = frozenset(["HashTable", "HashTableV2"])
TABLE_READS = frozenset(["LookupTableFind", "LookupTableFindV2", "LookupTableSize", "LookupTableSizeV2"])


def variable_value(variable: NodeDef) -> Any:
    if variable.op in REFERENCE_VARIABLES:
        return _run(variable, tf.identity)
    return _run(variable, lambda handle: tf.raw_ops.ReadVariableOp(resource=handle, dtype=variable.attr["dtype"].type))


def table_contents(table: Any, key_type: int, value_type: int) -> tuple[np.ndarray, np.ndarray]:
    """Keys in ascending order, and their values. `table` is a handle, or the node that names the table."""
    dtypes = {"Tkeys": key_type, "Tvalues": value_type}
    for dtype in dtypes.values():
        from_tensorflow(dtype)

    def export(handle: Any) -> Any:
        op = tf.raw_ops.LookupTableExportV2 if handle.dtype == tf.resource else tf.raw_ops.LookupTableExport
        return op(table_handle=handle, **dtypes)

    keys, values = map(np.asarray, _run(table, export))
    if keys.ndim != 1 or values.ndim != 1:
        raise Unsupported("only a table whose keys and values are single numbers is translated")
    order = np.argsort(keys)
    return keys[order], values[order]


def table_size(table: Any) -> Any:
    def size(handle: Any) -> Any:
        op = tf.raw_ops.LookupTableSizeV2 if handle.dtype == tf.resource else tf.raw_ops.LookupTableSize
        return op(table_handle=handle)

    return _run(table, size)


def search(find: NodeDef, table_keys: str, table_values: str, count: int) -> list[NodeDef]:
    """Nodes that do the work of `find` by a binary search. The table has `count` entries."""
    key_type, value_type = (tf.as_dtype(find.attr[name].type) for name in ("Tin", "Tout"))
    with tf.Graph().as_default() as graph:
        types = {"keys": key_type, "values": value_type, "wanted": key_type, "default": value_type}
        keys, values, wanted, default = (tf.compat.v1.placeholder(dtype, name=name) for name, dtype in types.items())
        result = tf.broadcast_to(default, tf.shape(wanted))
        if count:
            rows = tf.raw_ops.LowerBound(sorted_inputs=keys[None], values=tf.reshape(wanted, [1, -1]))
            rows = tf.reshape(tf.minimum(rows, count - 1), tf.shape(wanted))
            result = tf.where(tf.equal(tf.gather(keys, rows), wanted), tf.gather(values, rows), default)
        tf.identity(result, name="result")
    body = [node for node in graph.as_graph_def().node if node.name not in types]
    names = {node.name: f"{find.name}/tfbridge_{node.name}" for node in body} | {"result": find.name}
    names |= zip(types, [table_keys, table_values, *(nodes.port_name(*port) for port in nodes.data_inputs(find)[1:])])
    for node in body:
        node.name, node.input[:] = names[node.name], [names[name] for name in node.input]
    return body


def _run(source: Any, read: Any) -> Any:
    """Run `read` on a handle, or on a copy of a stateful node, which finds the same state by its name."""
    if tf.is_tensor(source):
        return _checked(read, source)
    copy = NodeDef(name=source.name, op=source.op, attr={k: v for k, v in source.attr.items() if k[0] != "_"})

    def function() -> Any:
        return read(tf.import_graph_def(GraphDef(node=[copy]), return_elements=[f"{copy.name}:0"], name="")[0])

    with tf.device("CPU:0"):
        return _checked(tf.compat.v1.wrap_function(function, []))


def _checked(function: Any, *args: Any) -> Any:
    try:
        return function(*args)
    except tf.errors.OpError as error:
        raise Unsupported(f"its contents cannot be read: {error.message.strip().splitlines()[-1]}") from None
