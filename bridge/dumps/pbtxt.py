"""A graph as text that parses as a `GraphDef`, with comments for what that format shows badly."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..diagnostics.reports import TensorInfo
from ..translators.graphdef.nodes import AttrValue, GraphDef, NodeDef

_LARGE_BYTES = 1024  # A larger tensor or string is left out.
_PREVIEW = 8  # The values shown of a tensor that is.
_VALUE_FIELDS = ("float_val", "double_val", "int_val", "int64_val", "uint32_val", "uint64_val", "bool_val")


def text(graph: GraphDef) -> str:
    # `str` is protobuf's native printer, many times faster than `text_format`.
    return "".join([*map(_node, graph.node), f"versions {{\n{graph.versions}}}\n"])


def describe_tensor(tensor: Any, limit: int = _PREVIEW) -> str:
    """A `TensorProto`'s type and first values."""
    shape = tuple(dim.size for dim in tensor.tensor_shape.dim)
    values = _first_values(tensor, limit + 1)
    shown = [str(value) for value in values[:limit]] + ["..."] * (len(values) > limit)
    return f"{describe_type(tensor.dtype, shape)} {', '.join(shown)}".rstrip()


def describe_type(dtype: int, shape: tuple[int | None, ...] | None) -> str:
    return str(TensorInfo("", tf.as_dtype(dtype).name, shape, ""))


def _first_values(tensor: Any, count: int) -> Any:
    """Unlike `tf.make_ndarray`, this never expands a value that stands for a whole tensor."""
    dtype = tf.as_dtype(tensor.dtype)
    if not (dtype.is_floating or dtype.is_integer or dtype.is_complex or dtype.is_bool):
        return []
    if content := tensor.tensor_content[: count * dtype.size]:
        return np.frombuffer(content, dtype.as_numpy_dtype)
    if tensor.half_val:  # The bit patterns of float16 and bfloat16.
        return np.array(tensor.half_val[:count]).astype(np.uint16).view(dtype.as_numpy_dtype)
    listed = [value for field in _VALUE_FIELDS for value in getattr(tensor, field)[:count]]
    return np.array(listed).astype(dtype.as_numpy_dtype)


def _node(node: NodeDef) -> str:
    notes, replaced = [], {}
    for key, value in sorted(node.attr.items()):
        kind = value.WhichOneof("value")
        if kind == "s" and (key == "subgraph" or len(value.s) > _LARGE_BYTES):
            notes.append(f"{key!r} is elided: {len(value.s):,} bytes")
            replaced[key] = AttrValue(s=b"")
        elif kind == "tensor" and value.ByteSize() > _LARGE_BYTES:
            notes.append(f"{key!r} is elided: {describe_tensor(value.tensor)}")
            replaced[key] = AttrValue(tensor={"dtype": value.tensor.dtype, "tensor_shape": value.tensor.tensor_shape})
        elif kind == "tensor" and (value.tensor.tensor_content or value.tensor.half_val):
            notes.append(f"{key!r} is {describe_tensor(value.tensor, _LARGE_BYTES)}")
    if replaced:
        node = NodeDef(name=node.name, op=node.op, input=node.input, device=node.device, attr={**node.attr, **replaced})
    body = "".join(f"# {note}\n" for note in notes) + str(node)
    return "node {\n  " + body.rstrip("\n").replace("\n", "\n  ") + "\n}\n"
