"""Lookups in variables: they join their cluster, copy no table, and see every update."""

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, clusters, declined, function
from support.cases import floats

IDS = np.int32([[3, 0], [7, 3]])
UPDATES = {
    "assign": lambda table: table.assign(table * 2),
    "scatter": lambda table: table.scatter_add(tf.IndexedSlices(tf.ones([1, 8]), [3])),
    "scatter_nd": lambda table: table.scatter_nd_update([[7, 1]], [table[7, 1] + 5]),
    "slice": lambda table: table[3].assign(table[3] - 1),
    "sparse apply": lambda table: tf.raw_ops.ResourceSparseApplyProximalGradientDescent(
        var=table.handle, alpha=1.0, l1=0.0, l2=0.0, grad=tf.ones([1, 8]), indices=[0]
    ),
}


def untied(table, ids):
    return tf.tanh(tf.gather(table, ids * 1) + 1)


def tied(table, ids):
    return tf.matmul(untied(table, ids), table, transpose_b=True)


def address(table):
    """Of the variable's own buffer."""
    tf.gather(table, [0])  # A new variable may share its first value's buffer. This gives it one of its own.
    tf.raw_ops.DisableCopyOnRead(resource=table.handle)
    return np.asarray(memoryview(table.read_value())).ctypes.data


@pytest.mark.parametrize("model", [untied, tied])
def test_every_kind_of_update_is_seen(model):
    for update in UPDATES.values():
        table = tf.Variable(floats(40, 8))
        f = function(lambda ids, table=table: model(table, ids))
        with bridged():
            for _ in range(3):
                assert_close(f(IDS), model(table, IDS))
                update(table)
            assert_offloaded()
            assert tfbridge.stats().clusters == 1


def test_a_tied_table_is_frozen_once_although_eager_code_looks_it_up():
    table = tf.Variable(floats(40, 8))
    f = function(lambda ids: tied(table, ids))
    expected = tied(table, IDS)  # This puts the variable in the mode in which reads copy it.
    with bridged():
        for _ in range(4):
            assert_close(f(IDS), expected)
        assert_offloaded()
        assert tfbridge.stats().compilations == 1  # A copy would have had another address.
        assert [edge.freezable for edge in clusters()[0].inputs if edge.kind == "variable"] == [True, True]


def test_sparse_training_between_predictions_never_moves_the_table():
    table = tf.Variable(floats(4000, 8))
    predict = function(lambda ids: untied(table, ids))

    @function
    def train(ids):
        table.scatter_sub(tf.IndexedSlices(untied(table, ids) * 0.1, ids))

    first = address(table)
    with bridged():
        for _ in range(4):
            train(IDS[0])
            assert_close(predict(IDS), np.tanh(table.numpy()[IDS] + 1))
            assert address(table) == first
        assert "ResourceGather" in [op for _, op, _ in declined()]  # In the graph that writes the table.
        assert tfbridge.stats().compilations == tfbridge.stats().clusters


def test_a_lookup_sees_the_write_before_it_in_its_own_graph():
    table = tf.Variable(tf.zeros([40, 8]))

    def step(ids):
        before = untied(table, ids)
        UPDATES["scatter"](table)
        return untied(table, ids) - before

    with bridged():
        assert_close(function(step)(np.int32([3])), np.full([1, 8], np.tanh(2) - np.tanh(1), np.float32))


@pytest.mark.parametrize("index", [-1, 40])
def test_an_index_out_of_range_raises(index):
    table = tf.Variable(floats(40, 8))
    with bridged(), pytest.raises(tf.errors.InvalidArgumentError, match=r"is not in \[0, 40\)"):
        function(lambda ids: untied(table, ids))(np.int32([index]))


def test_a_table_that_was_never_initialized_raises_as_in_tensorflow():
    def error():
        with tf.Graph().as_default(), tf.compat.v1.Session() as session, pytest.raises(tf.errors.OpError) as caught:
            ids = tf.compat.v1.placeholder(tf.int32, [2, 2])
            session.run(untied(tf.Variable(floats(40, 8)), ids), {ids: IDS})
        return caught.type

    expected = error()
    with bridged():
        assert error() is expected and not declined()


def test_a_step_that_updates_rows_reads_its_table_without_a_copy():
    table, read_at = tf.Variable(floats(4000, 8)), []

    def step(ids):
        whole = table.read_value()
        seen = tf.numpy_function(lambda array: read_at.append(array.ctypes.data) or np.float32(1), [whole], tf.float32)
        rows = tf.tanh(tf.gather(whole, ids) * seen) * 0.1
        table.scatter_sub(tf.IndexedSlices(rows, ids))
        return rows

    first, expected = address(table), table.numpy()
    with bridged():
        f = function(step)
        for _ in range(3):
            f(IDS), np.subtract.at(expected, IDS, np.tanh(expected[IDS]) * np.float32(0.1))
        assert_close(table.numpy(), expected), assert_offloaded(0.3)
    assert read_at == [first] * 3 and address(table) == first
