"""A model translated for one call's sizes and positions serves calls with others."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from support.cases import TARGET, assert_same, floats
from tfbridge.translators import Argument, Subgraph, translate
from tfbridge.translators.graphdef import nodes
from tfbridge.translators.graphdef.subgraph import input_name
from tfbridge.translators.ir.builder import Builder
from tfbridge.translators.sizes.evaluator import Evaluator

R = tf.raw_ops


def slice_gradient(x, n):
    return tf.gradients(x[1:, n::-2], x, x[1:, n::-2])[0]


def folded(x, n):
    shape = tf.shape(x)
    stitched = tf.dynamic_stitch([tf.range(tf.rank(x)), [1]], [shape, tf.fill([1], n)])
    rotated = tf.roll(tf.gather(stitched, tf.math.invert_permutation([2, 0, 1])), 1, 0)[::-1]
    joined = tf.concat([tf.stack(tf.unstack(rotated, 3)[:2]), tf.tile(tf.split(shape, 3)[1], [2])], 0)
    return tf.fill(tf.pad(tf.tensor_scatter_nd_update(joined, [[0]], [2]), [[0, 1]], constant_values=1), 1.0)


PROGRAMS = {
    "prefix": lambda x, n: x[:, :n],
    "position": lambda x, n: x[:, n] + x[:, -1],
    "backwards": lambda x, n: x[::-1, n::-1],
    "window": lambda x, n: tf.slice(x, [0, n, 0], [-1, 2, -1]),
    "heads": lambda x, n: tf.transpose(tf.reshape(x, [tf.shape(x)[0], -1, 2, 2]), [0, 2, 1, 3]),
    "cache": lambda x, n: R.TensorStridedSliceUpdate(
        input=x, begin=[0, n], end=[0, n + 1], strides=[1, 1], value=x[:, :1], begin_mask=1, end_mask=1
    ),
    "causal mask": lambda x, n: tf.linalg.band_part(tf.ones([tf.shape(x)[1]] * 2), -1, 0),
    "range": lambda x, n: tf.one_hot(tf.range(n, tf.shape(x)[1]), tf.shape(x)[0]),
    "gather": lambda x, n: tf.gather(x, tf.fill([tf.shape(x)[0], 2], n), batch_dims=1),
    "scatter": lambda x, n: tf.tensor_scatter_nd_update(x, [[0, n], [1, n]], x[0, :2]),
    "roll": lambda x, n: tf.roll(x, n, 1),
    "pad": lambda x, n: tf.pad(x, [[0, 0], [n, 1], [0, 0]], "SYMMETRIC"),
    "tile": lambda x, n: tf.tile(x, [n, 2, 1]),
    "diagonals": lambda x, n: tf.linalg.diag(tf.linalg.diag_part(x, k=(-1, 1)), k=(-1, 1)),
    "slice gradient": slice_gradient,
    "folded": folded,
    "float range": lambda x, n: tf.range(tf.cast(n, tf.float32), tf.cast(tf.shape(x)[1], tf.float32)),
    "halved": lambda x, n: tf.ones(tf.cast(tf.cast(tf.shape(x), tf.float32) * 0.5, tf.int32)),
    "stitch": lambda x, n: tf.dynamic_stitch([tf.argsort(x[:, 0, 0])], [x]),
}
CALLS = [(floats(3, 8, 4), np.int32(3)), (floats(5, 11, 4), np.int32(6))]


def conditions_hold(scope, x, n):
    functions = {
        "const": lambda value, _: value,
        "size": lambda _, axis: x.shape[axis],
        "element": lambda *_: int(n),
        "add": int.__add__,
        "mul": int.__mul__,
        "floordiv": int.__floordiv__,
        "min": min,
        "max": max,
    }
    evaluate = Evaluator(scope, lambda kind, first, second: functions[kind](first, second))
    tests = {"==": int.__eq__, "!=": int.__ne__, ">=": int.__ge__}
    return all(tests[relation](evaluate(size), 0) for relation, size in scope.conditions)


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_translation_serves_other_sizes(name):
    with tf.Graph().as_default() as graph:
        holders = [
            tf.compat.v1.placeholder(tf.float32, [None, None, 4], input_name(0)),
            tf.compat.v1.placeholder(tf.int32, [], input_name(1)),
        ]
        result = PROGRAMS[name](*holders)
    body = [node for node in graph.as_graph_def().node if node.op != "Placeholder"]
    outputs = [(nodes.port(result.name), result.dtype.as_datatype_enum)]
    subgraph = Subgraph.build([holder.dtype.as_datatype_enum for holder in holders], body, outputs)
    x, n = map(np.asarray, CALLS[0])
    arguments = [
        Argument(x.dtype, x.shape, changing_axes=frozenset([0, 1])),
        Argument(n.dtype, (), n, changing_elements=frozenset([0])),
    ]
    b = Builder(TARGET)
    translation = translate(subgraph, arguments, b)
    model = onnxruntime.InferenceSession(translation.model.standalone().SerializeToString())
    with tf.compat.v1.Session(graph=graph) as session:
        for call in CALLS:
            assert conditions_hold(b.scope, *call)
            actual, *guard = model.run(None, {input_name(i): np.asarray(call[i]) for i in translation.feeds})
            assert not any(guard)
            assert_same([actual], [session.run(result, dict(zip(holders, call)))])
