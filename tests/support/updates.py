"""Each way to update a variable of shape (24, 24). Each takes the variable and a folder."""

from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from .bridge import function


def restore(w, folder):
    tf.train.Checkpoint(w=w).read(tf.train.Checkpoint(w=tf.Variable(w * 3)).write(str(folder / "checkpoint")))


def race(w, _):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: w.assign_add(tf.ones_like(w) / 64), range(16)))


UPDATES = {
    "assign": lambda w, _: w.assign(w * 2),
    "assign_add": lambda w, _: w.assign_add(tf.ones_like(w)),
    "slice": lambda w, _: w[3].assign(w[3] + 1),
    "scatter": lambda w, _: w.scatter_add(tf.IndexedSlices(tf.ones([1, 24]), [5])),
    "scatter_nd": lambda w, _: w.scatter_nd_add([[1, 2]], [9.0]),
    "apply": lambda w, _: tf.raw_ops.ResourceApplyGradientDescent(var=w.handle, alpha=0.5, delta=tf.ones_like(w)),
    "sparse_apply": lambda w, _: tf.raw_ops.ResourceSparseApplyProximalGradientDescent(
        var=w.handle, alpha=0.5, l1=0.0, l2=0.0, grad=tf.ones([1, 24]), indices=[2]
    ),
    "function": lambda w, _: function(lambda: w.assign_sub(w * 0.5))(),
    "xla": lambda w, _: tf.function(lambda: w.assign_add(w * 0.5), jit_compile=True)(),
    "checkpoint": restore,
    "threads": race,
}
