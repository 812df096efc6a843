"""The private parts of TensorFlow with which a call of the program's own Python is traced."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import ops

EagerTensor: Any = ops.EagerTensor
SymbolicTensor: Any = ops.SymbolicTensor

#: The attribute in which TensorFlow's wrappers of lists keep their items.
WRAPPED_ITEMS = "_storage"


@contextmanager
def _replaced(owner: type, attributes: Mapping[str, Any]) -> Iterator[None]:
    own = {name: vars(owner)[name] for name in attributes if name in vars(owner)}
    try:
        for name, value in attributes.items():
            setattr(owner, name, value)
        yield
    finally:
        for name in attributes.keys() & vars(owner).keys():
            if name in own:
                setattr(owner, name, own[name])
            else:
                delattr(owner, name)


def symbolic_tensors_with(**attributes: Any) -> Any:
    """A block in which all symbolic tensors have these attributes."""
    return _replaced(SymbolicTensor, attributes)


def eager_mode_claimed(when: Callable[[], bool]) -> Any:
    """A block in which `tf.executing_eagerly()` is also true whenever `when()` is."""
    usual = context.Context.executing_eagerly
    return _replaced(context.Context, {"executing_eagerly": lambda self: usual(self) or when()})


class ComputedShape(tf.TensorShape):
    """A shape whose sizes need not be integers, and which is asked for them each time."""

    def __init__(self) -> None:
        pass

    def sizes(self) -> tuple[Any, ...]:
        raise NotImplementedError

    @property
    def _dims(self) -> tuple[Any, ...]:
        return self.sizes()


def is_branch_or_loop(graph: Any) -> bool:
    return bool(getattr(graph, "is_control_flow_graph", False))


def replace_input(op: Any, position: int, tensor: Any) -> None:
    op._update_input(position, tensor)


def captures(graph: Any) -> list[tuple[Any, Any]]:
    """The eager tensors that a function's graph uses, each with its placeholder."""
    return list(graph.captures)


def run_eagerly(op: Any, inputs: Sequence[Any]) -> list[Any]:
    """The outputs of a graph's op for these inputs, from the kernel that eager code would use."""
    if op.type == "Const":
        return [tf.constant(tf.make_ndarray(op.get_attr("value")), op.outputs[0].dtype)]
    attrs = [part for each in op.op_def.attr for part in (each.name, _eager_attribute(op.get_attr(each.name)))]
    return list(execute.execute(op.type, len(op.outputs), list(inputs), tuple(attrs), context.context()) or ())


def _eager_attribute(value: Any) -> Any:
    if isinstance(value, list):
        return [_eager_attribute(each) for each in value]
    if isinstance(value, tf.DType):
        return value.as_datatype_enum
    if hasattr(value, "unknown_rank"):
        return None if value.unknown_rank else [None if each.size < 0 else each.size for each in value.dim]
    return value.name if isinstance(value, tf.compat.v1.NameAttrList) else value


def nodes_called_by(op: Any) -> Iterator[Any]:
    """Those of the functions that an op names, and of all that they call."""
    nodes, names = [op.node_def], set[str]()
    for node in nodes:  # It grows on the way.
        named = [each.name for attr in node.attr.values() for each in (attr.func, *attr.list.func)]
        for name in {node.op, *named} - names:
            names.add(name)
            if name and context.context().has_function(name):
                nodes += context.context().get_function_def(name).node_def
    return iter(nodes[1:])
