"""Every use of a private part of TensorFlow. tests/test_private.py fails when one of them moves."""

import sys
from pathlib import Path
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.core.grappler.costs import op_performance_data_pb2
from tensorflow.python.eager import context
from tensorflow.python.framework import config
from tensorflow.python.grappler import tf_optimizer

TensorProperties: Any = op_performance_data_pb2.OpInfo.TensorProperties


def c_library() -> Path:
    """The shared library through which TensorFlow's whole C API can be found."""
    return Path(tf.sysconfig.get_lib(), "libtensorflow_cc.so.2")


def determinism_enabled() -> bool:
    return bool(config.is_op_determinism_enabled())


def local_task() -> tuple[str, int]:
    """This process's job and task in a cluster of workers."""
    server = context.context()._collective_ops_server_def or context.context()._server_def
    return (server.job_name, server.task_index) if server else ("localhost", 0)


def keeps_optimized_graph(thread: int) -> bool:
    """Whether the thread ran Grappler in order to keep its output, as converters do."""
    frame: FrameType | None = sys._current_frames().get(thread)
    return frame is not None and frame.f_code is tf_optimizer.OptimizeGraph.__code__
