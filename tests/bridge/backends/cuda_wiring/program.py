"""Uses the backend named in its argument, and prints what the stand-in libraries saw, as JSON."""

import ctypes
import json
import sys

import numpy as np
import tensorflow as tf

import tfbridge

CALLS = 20
COUNTED = ["cudaMalloc", "cudaFree", "uploads", "downloads", "cublasSgemm_v2", "cudnnReduceTensor"]

count = ctypes.CDLL(None).stand_in_count
count.restype = ctypes.c_long


def per_call(function, *args):
    """What each call costs once the function is warm."""

    def counts():
        stats = tfbridge.stats()
        ours = {name: getattr(stats, name) for name in ("backend_runs", "copies_to_backend", "copies_to_tensorflow")}
        return {name: count(name.encode()) for name in COUNTED} | ours

    for _ in range(3):
        function(*args)
    before = counts()
    for _ in range(CALLS):
        function(*args)
    return {name: (total - before[name]) / CALLS for name, total in counts().items()}


def observe(backend):
    try:
        tfbridge.enable(backend=backend, policy="strict", min_cluster_size=1)
    except ValueError as error:
        return {"error": str(error)}
    x, *weights = np.random.default_rng(0).uniform(1, 2, (4, 32, 32)).astype(np.float32)
    first, second, third = map(tf.Variable, weights)
    products = tf.function(lambda x: x @ first @ second @ third)
    expected = np.linalg.multi_dot([x.astype(np.float64), *weights])
    seen = {"products": per_call(products, tf.constant(x)), "difference": abs(products(x) / expected - 1).numpy().max()}
    seen["sum"] = per_call(tf.function(lambda x: tf.reduce_sum(x, 0)), tf.constant(x))
    tf.config.experimental.enable_op_determinism()
    seen["deterministic sum"] = per_call(tf.function(lambda x: tf.reduce_sum(x, 0)), tf.constant(x))
    large, rows = np.int64([2**60, 2**60 + 1]), np.int32([0, 0])
    risky = tfbridge.explain(
        lambda x, rows: tf.tensor_scatter_nd_update(x, rows[:, None], x + tf.reduce_max(x)), large, rows
    )
    seen["declined"] = sorted(node.op for node in risky.declined)
    return seen | {
        name: count(name.encode()) for name in ("TF32 requests", "allocations on GPU 0", "allocations on GPU 1")
    }


print(json.dumps(observe(sys.argv[1]), default=float))
