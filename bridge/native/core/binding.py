"""Binds the native core to TensorFlow."""

from functools import cache

import tensorflow as tf

from . import library


@cache
def bind() -> None:
    """Give the native core the functions of TensorFlow, and the settings of its nested sessions."""
    core = library.core()
    if missing := core.tfbridge_bind(library.tensorflow()._handle):
        raise RuntimeError(f"TensorFlow {tf.__version__} lacks {missing.decode()}, which tfbridge needs")
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    config.intra_op_parallelism_threads = tf.config.threading.get_intra_op_parallelism_threads()
    # A pool of its own: the caller's may have no thread to spare.
    threads = max(tf.config.threading.get_inter_op_parallelism_threads(), 0)
    config.session_inter_op_thread_pool.add(global_name="tfbridge", num_threads=threads)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    texts = [each.SerializeToString() for each in (config, tf.compat.v1.RunOptions(inter_op_thread_pool=-1))]
    core.tfbridge_configure_fallback(texts[0], len(texts[0]), texts[1], len(texts[1]))
