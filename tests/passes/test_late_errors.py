"""A call that raises makes the assignments that TensorFlow makes, and no others."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, bridged, decide_cluster_races, function
from support.cases import floats

#: Each is a function of a vector and a number, and raises if that is 0.
FAILURES = {
    "guard": lambda x, n: tf.cast(tf.cast(x, tf.int32) // n, x.dtype),
    "index": lambda x, n: x + tf.gather(x, 9 - 9 * n),
    "shape": lambda x, n: x + tf.ones([2 + n]),
    "check": lambda x, n: tf.debugging.check_numerics(x / tf.cast(n, x.dtype), "mine"),
    "loop": lambda x, n: tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y + tf.gather(y, 9 - 9 * n)), (0, x))[
        1
    ],
    "outside": lambda x, n: x + tf.numpy_function(lambda y, n: y * (1 // int(n)), [x, n], x.dtype, stateful=False),
    "ahead": lambda x, n: x + tf.strings.to_number(tf.gather(["no number", "1"], n)),
}


def outcomes(fail, warm_up=False):
    """The error and the variables after a good call, a bad one and another good one."""
    before, beside, after, awaiting, rows = variables = [tf.Variable(floats(3, seed=seed)) for seed in range(5)]

    def step(x, n):
        beside.assign_add(tf.cos(x))
        rows.scatter_nd_add([[0], [1], [2]], tf.sin(x) * 2)
        result = fail(before.assign_add(tf.tanh(x)) * 2, n)
        before.assign_sub(result)
        after.assign(result + 1)
        with tf.control_dependencies([result]):
            value = awaiting.assign(x * 3)
        return result + value

    f, found = function(step), []
    for n in (1, 0, 1):
        try:
            found.append(tfbridge.warm_up(f, floats(3), tf.constant(n)) if warm_up else f(floats(3), tf.constant(n)))
        except tf.errors.OpError as error:
            found.append(error.error_code)
        found.append([each.numpy() for each in variables])
    return found


@pytest.mark.parametrize("name", FAILURES)
def test_assignments_around_a_failure(name):
    expected = outcomes(FAILURES[name])
    assert isinstance(expected[2], int)
    with bridged():
        assert_close(outcomes(FAILURES[name]), expected)
        stats = tfbridge.stats()
        assert stats.backend_runs >= 2 and stats.assignments >= 4


def test_with_the_shipped_settings(monkeypatch):
    def fail(x, n):
        for _ in range(30):
            x = tf.sin(x) + x
        return FAILURES["guard"](x, n)

    decide_cluster_races(monkeypatch)
    expected = outcomes(fail)
    with bridged(policy="auto", min_cluster_size=3):
        assert_close(outcomes(fail, warm_up=True), expected)
        assert tfbridge.stats().assignments >= 4


@pytest.mark.parametrize("resource", [False, True])
def test_in_a_session(resource):
    def run():
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            v, n = tf.compat.v1.Variable(floats(3), use_resource=resource), tf.compat.v1.placeholder(tf.int32, [])
            grown = tf.exp(v.read_value())
            fetches = v.assign(grown + 1), FAILURES["guard"](grown, n)
            session.run(v.initializer)
            with pytest.raises(tf.errors.InvalidArgumentError, match="division by zero"):
                session.run(fetches, {n: 0})
            return session.run(v), session.run(fetches, {n: 1})

    expected = run()
    with bridged():
        assert_close(run(), expected)
        assert tfbridge.stats().backend_runs > 0


def test_a_training_step_with_a_bad_label_is_one_cluster():
    def train():
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((4,)), keras.layers.BatchNormalization(), keras.layers.Dense(3)])
        model.compile(keras.optimizers.SGD(momentum=0.9), keras.losses.SparseCategoricalCrossentropy(True))
        model.train_on_batch(floats(2, 4), np.int32([0, 1]))
        counts = tfbridge.stats()
        with pytest.raises(tf.errors.InvalidArgumentError):
            model.train_on_batch(floats(2, 4, seed=1), np.int32([0, 7]))
        return counts, [each.numpy() for each in (*model.variables, *model.optimizer.variables)]

    _, expected = train()
    with bridged():
        counts, actual = train()
        assert_close(actual, expected)
        assert (counts.clusters, counts.backend_runs) == (1, 1)
