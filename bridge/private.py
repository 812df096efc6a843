"""Every use of a private part of TensorFlow. tests/test_private.py fails when one of them moves."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.core.function.trace_type import custom_nest_trace_type, from_value
from tensorflow.core.grappler.costs import op_performance_data_pb2
from tensorflow.python.eager import context, execute
from tensorflow.python.eager.polymorphic_function import function_type_utils
from tensorflow.python.framework import config
from tensorflow.python.grappler import tf_optimizer
from tensorflow.python.ops import resource_variable_ops
from tensorflow.python.saved_model import load_v1_in_v2
from tensorflow.python.util import _pywrap_util_port, nest

TensorProperties: Any = op_performance_data_pb2.OpInfo.TensorProperties


def c_library() -> Path:
    """The shared library through which TensorFlow's whole C API can be found."""
    return Path(tf.sysconfig.get_lib(), "libtensorflow_cc.so.2")


def determinism_enabled() -> bool:
    return bool(config.is_op_determinism_enabled())


def onednn_enabled() -> bool:
    return bool(_pywrap_util_port.IsMklEnabled())


def local_task() -> tuple[str, int]:
    """This process's job and task in a cluster of workers."""
    server = context.context()._collective_ops_server_def or context.context()._server_def
    return (server.job_name, server.task_index) if server else ("localhost", 0)


def keeps_optimized_graph(thread: int) -> bool:
    """Whether the thread ran Grappler in order to keep its output, as converters do."""
    frame: FrameType | None = sys._current_frames().get(thread)
    return frame is not None and frame.f_code is tf_optimizer.OptimizeGraph.__code__


def container_trace_type(container: type, content: Any, tracing_context: Any) -> Any:
    """How `tf.function` traces an object that flattens to one value."""
    return custom_nest_trace_type.CustomNestTraceType(container, (), (from_value(content, tracing_context),))


def has_run_ops() -> bool:
    """Whether the eager runtime has started, which the first op or tensor makes it do."""
    return bool(context.context_safe() and context.context()._initialized)


def leaf_paths(structure: Any) -> list[tuple[tuple[Any, ...], Any]]:
    """Each leaf, or part of a composite one, with the keys that lead to it."""
    return list(nest.flatten_with_tuple_paths(structure, expand_composites=True))


def default_values(function: Any) -> Mapping[str, Any]:
    """Those of a `tf.function`'s parameters, by name."""
    return dict(function.function_spec.default_values or {})


def flat_inputs(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The tensors that a concrete function's graph takes for these arguments, less those that it captures."""
    bound = function_type_utils.canonicalize_function_inputs(tuple(args), dict(kwargs), function.function_type)
    return list(function.function_type.unpack_inputs(bound))


@contextmanager
def registered(definition: Any) -> Iterator[None]:
    """Makes a `FunctionDef` callable by its name."""
    context.context().add_function_def(definition)
    try:
        yield
    finally:
        context.context().remove_function(definition.signature.name)


def call_function(name: str, inputs: Sequence[Any], output_count: int) -> list[Any]:
    """Calls a registered function as `tf.function` would, except that Grappler and its plugins are sure to run."""
    options = context.context().function_call_options
    proto = tf.compat.v1.ConfigProto.FromString(options.config_proto_serialized)
    rewriting = proto.graph_options.rewrite_options
    rewriting.disable_meta_optimizer, rewriting.use_plugin_optimizers, rewriting.min_graph_nodes = False, "ON", -1
    attrs = ("executor_type", options.executor_type or "", "config_proto", proto.SerializeToString())
    with context.execution_mode(context.SYNC):
        return list(execute.execute(name, output_count, list(inputs), attrs, context.context()))


def variable_value(handle: Any) -> Any:
    """The value behind a resource handle, or None if that is no variable."""
    data = resource_variable_ops.get_eager_safe_handle_data(handle)
    if data is None or not data.shape_and_type:
        return None
    try:
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=data.shape_and_type[0].dtype)
    except tf.errors.OpError:
        return None


def load_signatures(folder: str, tags: Sequence[str] | None) -> Any:
    """A SavedModel as TensorFlow 1 would load it: its signatures and their variables, and none of its objects."""
    with tf.init_scope():
        return load_v1_in_v2.load(folder, tags)
