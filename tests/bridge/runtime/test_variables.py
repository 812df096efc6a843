"""Weights are never stale, and assignments belong to clusters."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, clusters, function
from support.cases import aligned, floats
from support.updates import UPDATES
from tfbridge.runtime import weights

v1 = tf.compat.v1
X = floats(2, 24)


@pytest.mark.parametrize("update", UPDATES)
def test_the_next_call_sees_an_update(update, tmp_path):
    w = tf.Variable(floats(24, 24))
    f = function(lambda x: x @ w + 1)
    with bridged():
        for _ in range(3):
            assert_close(f(X), X @ w.numpy() + 1)
            UPDATES[update](w, tmp_path)
        assert_offloaded(0)
        assert clusters()[0].compilations == 2  # Frozen, then with the weight as an input.


@pytest.mark.parametrize("in_function", [False, True])
def test_an_array_changed_and_assigned_again(in_function):
    array, w = aligned(24, 24), tf.Variable(floats(24, 24))
    f, assign = function(lambda x: x @ w + 1), function(w.assign) if in_function else w.assign
    with bridged():
        for seed in range(3):
            array[:] = floats(24, 24, seed=seed)
            assign(array)
            assert_close(f(X), X @ array + 1)
        assert_offloaded()


SHARING = {
    "squeeze": lambda array: tf.squeeze(array[None]),
    "expand_dims": lambda array: tf.expand_dims(array, 0)[0],
    "reshape": lambda array: tf.reshape(array, [24, 24]),
    "stop_gradient": tf.stop_gradient,
    "dlpack": lambda array: tf.experimental.dlpack.from_dlpack(array.__dlpack__()),
}


@pytest.mark.parametrize("wrap_calls", [True, False])
@pytest.mark.parametrize("share", SHARING)
def test_an_array_whose_memory_the_variable_shares(share, wrap_calls):
    array, w = aligned(24, 24), tf.Variable(floats(24, 24))
    f = function(lambda x: x @ w + 1)
    with bridged(wrap_calls=wrap_calls):
        for row in range(3):
            array[row] = 1
            w.assign(SHARING[share](array))
            assert_close([f(X) for _ in range(3)], [X @ array + 1] * 3)
        assert_offloaded()


def test_only_shared_memory_is_compared_by_its_bytes(monkeypatch):
    by_bytes, freeze = [], weights.Weights.freeze
    monkeypatch.setattr(weights.Weights, "freeze", lambda *args: by_bytes.append(freeze(*args)) or by_bytes[-1])
    own, trained, shared = (tf.Variable(tf.fill([24, 24], 1.0)) for _ in range(3))
    shared.assign(tf.stop_gradient(aligned(24, 24)))
    with bridged():
        with tf.Graph().as_default(), v1.Session() as session:
            session.run((x := v1.placeholder(tf.float32)) * 2 + 1, {x: X})
        trained.assign(function(lambda x: tf.sin(x) + 1)(floats(24, 24)))
        function(lambda x: x @ own @ trained @ shared)(X)
    assert [each.by_bytes for each in by_bytes[-1]] == [False, False, True]


def test_a_weight_that_moves_with_its_value_stays_frozen():
    w = tf.Variable(floats(24, 24))
    f = function(lambda x: x @ w + 1)
    with bridged():
        for _ in range(3):
            assert_close([f(X), f(X)], [X @ w.numpy() + 1] * 2)
            w.assign(w.numpy())
        assert clusters()[0].compilations == 1
        f(X), w.assign_add(tf.ones_like(w))
        assert_close(f(X), X @ w.numpy() + 1)
        assert_offloaded()


def test_variables_changed_in_turn_do_not_cost_a_compilation_each():
    ws = [tf.Variable(floats(24, seed=seed)) for seed in range(6)]
    f = function(lambda x: tf.add_n([x * w for w in ws]))
    with bridged():
        for w in [*ws, None]:
            assert_close(f(X), sum(X * each.numpy() for each in ws))
            if w is not None:
                w.assign(w + 1)
        assert tfbridge.stats().compilations == 3


def test_a_weight_that_rests_is_frozen_again(monkeypatch):
    monkeypatch.setattr(weights.Weights, "rest_needed", lambda *_: 1e-9)
    w = tf.Variable(floats(24, 24))
    f = function(lambda x: x @ w + 1)
    with bridged():
        f(X)
        for _ in range(12):
            w.assign(w * 0.5)
            f(X)
        assert (clusters()[0].compilations, clusters()[0].bytes_held) == (2, 0)
        for _ in range(12):
            assert_close(f(X), X @ w.numpy() + 1)
        assert (clusters()[0].compilations, clusters()[0].bytes_held) == (3, 24 * 24 * 4)
        w.assign(w + 1)
        assert_close(f(X), X @ w.numpy() + 1)
        assert_offloaded()


def test_an_assignment_does_not_split_its_cluster():
    start, x = floats(4, 4), floats(4, 4, seed=1)
    w = tf.Variable(start)

    def step(x):
        w.assign(tf.tanh(x @ w))
        return tf.nn.relu(x @ w)

    with bridged():
        assert_close(function(step)(x), np.maximum(x @ np.tanh(x @ start), 0))
        assert_close(w, np.tanh(x @ start))
        assert_offloaded()
        assert (tfbridge.stats().clusters, tfbridge.stats().assignments) == (1, 1)


@pytest.mark.parametrize("scattered_between", [False, True])
def test_reads_of_a_variable_are_one_input_unless_a_write_lies_between(scattered_between):
    def step(mean, x):
        change = (x - mean) * tf.exp(mean)
        if scattered_between:
            mean.scatter_nd_update([[0]], [7.0])
        mean.assign_add(change)
        return mean * 2

    x, plain, mean = floats(3), tf.Variable(floats(3, seed=1)), tf.Variable(floats(3, seed=1))
    expected = step(plain, x)
    with bridged():
        assert_close([function(step)(mean, x), mean], [expected, plain])
        assert_offloaded(share=0.7 if scattered_between else 1)
        reads = [each for cluster in clusters() for each in cluster.inputs if each.kind == "variable"]
        assert len(reads) == 1 + scattered_between


def test_a_chain_of_assignments():
    def run():
        v, u = tf.Variable(floats(3)), tf.Variable(floats(3, seed=1))

        def step(x):
            before = v * 1.5
            v.assign_add(tf.sin(x))
            v.assign_sub(v * 0.25)
            u.assign(v + before)
            v.assign(u * u)
            v.assign_add(x)
            return before, u + v

        f = function(step)
        return [f(floats(3, seed=seed)) for seed in range(3)], v, u

    expected = run()
    with bridged():
        assert_close(run(), expected)
        assert_offloaded()


def test_a_warm_update_makes_no_copy_and_leaves_earlier_reads_alone():
    w, state = tf.Variable(floats(24, 24)), tf.Variable(np.zeros((2, 24), np.float32))
    step = function(lambda x: state.assign_add(tf.tanh(x @ w)))
    with bridged():
        first = step(X)
        tfbridge.reset_stats()
        second, _ = step(X), step(X)
        assert tfbridge.stats() == tfbridge.Stats(backend_runs=2)
    assert_close([first, second, state], [np.tanh(X @ w.numpy()) * n for n in (1, 2, 3)])


def test_threads_lose_no_update():
    total = tf.Variable(np.zeros(4, np.float32))
    step = function(lambda x: total.assign_add(x * x) * 2)
    with bridged(), ThreadPoolExecutor(8) as pool:
        step(tf.ones(4))
        list(pool.map(lambda _: step(tf.ones(4)), range(799)))
        assert_offloaded()
    np.testing.assert_array_equal(total, 800)


def test_one_variable_behind_two_handles():
    def step(first, second, x):
        put = tf.raw_ops.AssignVariableOp(resource=first, value=x * 2)
        with tf.control_dependencies([put]):
            add = tf.raw_ops.AssignAddVariableOp(resource=second, value=x * 3)
        with tf.control_dependencies([add]):
            return [tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32) + 1 for handle in (first, second)]

    v, x = tf.Variable(floats(3)), floats(3, seed=1)
    handle = tf.TensorSpec([], tf.resource)
    with bridged():
        assert_close(function(step, handle, handle, tf.TensorSpec([3]))(v.handle, v.handle, x), [x * 5 + 1] * 2)
        assert_offloaded()


@pytest.mark.parametrize("read_back", [False, True])
def test_an_uninitialised_variable_raises_tensorflows_error(read_back):
    def error():
        with tf.Graph().as_default(), v1.Session() as session:
            v, x = tf.Variable(tf.ones(3)), v1.placeholder(tf.float32, [3])
            update = v.assign_add(tf.exp(x) + 1, read_value=read_back)
            with pytest.raises(tf.errors.OpError) as raised:
                session.run(update * 2 if read_back else update, {x: floats(3)})
        return raised.type

    expected = error()
    with bridged():
        assert error() is expected
        assert tfbridge.stats().clusters == 1


def test_a_failed_call_commits_nothing_twice():
    calls, v = tf.Variable(0.0), tf.Variable(floats(3))

    def step(x, index):
        calls.assign_add(tf.reduce_max(x) * 0 + 1)
        v.assign_add(tf.gather(x * 2, index))
        return v * 2

    f = function(step, tf.TensorSpec([None]), tf.TensorSpec([None], tf.int32))
    with bridged():
        for index in ([0], [0, 1], [0, 1, 7]):  # Two wrong shapes, then an index out of range.
            before = calls.numpy()
            with pytest.raises(tf.errors.InvalidArgumentError):
                f(floats(3), index)
            assert calls.numpy() - before <= 1
        assert_close(v, floats(3))
        assert_close(f(floats(3), [0, 1, 2]), floats(3) * 6)


@pytest.mark.parametrize("resource", [False, True])
def test_v1_training(resource):
    def train():
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [2, 24])
            w, average = (v1.Variable(start, use_resource=resource) for start in (floats(24, 2) / 9, 0.0))
            loss = tf.reduce_mean(tf.square(tf.tanh(x @ w) - 0.5))
            with tf.control_dependencies([v1.assign_add(average, (loss - average) * 0.5)]):
                step = v1.train.AdamOptimizer(0.01).minimize(loss)
            session.run(v1.global_variables_initializer())
            losses = [session.run([loss, step], {x: X})[0] for _ in range(5)]
            session.run(v1.assign(w, w * 2 + 1))
            return losses, session.run([w, average, loss], {x: X})

    expected = train()
    with bridged():
        assert_close(train(), expected)
        assert_offloaded(0.7)
