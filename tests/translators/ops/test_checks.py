"""`Assert` and `CheckNumerics` are guards: they split no cluster, and TensorFlow raises their errors."""

import re

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, declined, function
from support.cases import Case, checking, floats

R = tf.raw_ops
GOOD, BAD = floats(4, low=1), floats(4, low=-2, high=-1)


class Asserted(Case):
    def apply(self, condition, x):
        with tf.control_dependencies([R.Assert(condition=condition, data=["x is", x], name="tested")]):
            return [-x]


CASES = [
    *(Asserted(R.Assert, condition=np.array(holds), x=GOOD) for holds in (True, False, [True, True])),
    *(
        Case(op, tensor=x, message="checked")
        for op in (R.CheckNumerics, R.CheckNumericsV2)
        for x in (GOOD, floats(0), np.float16([6e4, 6e4]), np.float32([1, np.nan]), np.float64([-np.inf]))
    ),
]
test_case = checking(CASES)


def unread_check(x):
    tf.debugging.check_numerics(tf.math.log(x), "my words")
    return x


def awaited(check):
    def checked(x):
        with tf.control_dependencies([check(x)]):
            # For a bad input this fails too, but the check must come first.
            return tf.gather(x, tf.cast(x < 0, tf.int32) * 9)

    return checked


def in_a_loop(x):
    def body(turn, x):
        tf.debugging.assert_positive(x, message="my words")
        return turn + 1, tf.sqrt(x) + 1

    return tf.while_loop(lambda turn, _: turn < 3, body, (0, x))[1]


CHECKED = {
    "numerics": lambda x: tf.debugging.check_numerics(tf.sqrt(x), "my words"),
    "half": lambda x: tf.cast(
        tf.debugging.check_numerics(tf.cast(tf.where(x < 0, 1e6, 1), tf.half), "my words"), x.dtype
    ),
    "unread": unread_check,
    "integers": awaited(lambda x: tf.debugging.assert_less(tf.cast(-x, tf.int32), 0, message="my words")),
    "floats": awaited(lambda x: tf.debugging.assert_greater(x, 0.0, message="my words")),
    "plain": awaited(lambda x: tf.Assert(tf.reduce_all(x > 0), ["my words", x, tf.size(x)])),
    "two": awaited(
        lambda x: tf.group(tf.debugging.assert_less(x, 9.0), tf.debugging.assert_positive(x, message="my words"))
    ),
}


def program(name):
    return lambda x: tf.cos({**CHECKED, "loop": in_a_loop}[name](x * 2)) + x


@pytest.mark.parametrize("name", [*CHECKED, "loop"])
def test_a_check_joins_its_cluster_and_raises_as_in_tensorflow(name):
    plain, f = function(program(name)), function(program(name))
    expected = plain(GOOD)
    with pytest.raises(tf.errors.InvalidArgumentError) as theirs:
        plain(BAD)
    with bridged():
        assert_close(f(GOOD), expected)
        assert_offloaded(share=0)
        assert not {op for _, op, _ in declined()} & {"Assert", "CheckNumerics"}
        assert (tfbridge.stats().clusters, declined()) == (1, [])
        with pytest.raises(tf.errors.InvalidArgumentError) as ours:
            f(BAD)
        assert_close(f(GOOD), expected)
    assert re.findall("my words.*", ours.value.message)[-1] == re.findall("my words.*", theirs.value.message)[-1]


@pytest.mark.parametrize("name", ["unread", "floats"])
def test_frozen_and_exported_functions_keep_their_checks(name, tmp_path):
    expected, frozen = function(program(name))(GOOD), tfbridge.freeze(program(name), GOOD)
    assert_close(frozen(GOOD), expected)
    with pytest.raises(tf.errors.InvalidArgumentError, match="my words"):
        frozen(BAD)
    tfbridge.export(program(name), tmp_path / "model.onnx", GOOD)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_close(session.run(None, {"x": GOOD}), expected)
    with pytest.raises(Exception, match="tfbridge_check"):
        session.run(None, {"x": BAD})


def test_a_failed_check_undoes_no_earlier_assignment_and_allows_no_later_one():
    calls, total = tf.Variable(0.0), tf.Variable(0.0)

    def count(x):
        total.assign_add(tf.reduce_sum(tf.debugging.check_numerics(tf.sqrt(x * calls.assign_add(1.0)), "root")))

    with bridged(), pytest.raises(tf.errors.InvalidArgumentError, match="root"):
        function(count)(BAD)
    assert (calls.numpy(), total.numpy()) == (1, 0)


def test_a_check_in_a_branch_runs_only_with_that_branch():
    def sometimes(wanted, x):
        return tf.cond(wanted, lambda: awaited(tf.debugging.assert_positive)(x) * 2, lambda: x + 1)

    def inverted(x):  # Its Assert is in the branch for a true condition, and never fails.
        bad = tf.reduce_any(x < 0)
        with tf.control_dependencies([tf.cond(bad, lambda: R.Assert(condition=bad, data=[x]), tf.no_op)]):
            return x * 2

    with bridged():
        assert_close((f := function(sometimes))(np.array(False), BAD), BAD + 1)
        assert_close(f(np.array(True), GOOD), np.full(4, GOOD[0] * 2))
        assert_close([function(inverted)(x) for x in (GOOD, BAD)], [GOOD * 2, BAD * 2])
        assert_offloaded(share=0)
        with pytest.raises(tf.errors.InvalidArgumentError, match="x > 0"):
            f(np.array(True), BAD)


def test_a_message_that_is_computed_keeps_its_assert_in_tensorflow():
    with bridged(), pytest.raises(tf.errors.InvalidArgumentError, match=r"got \[-"):
        function(awaited(lambda x: tf.Assert(x[0] > 0, [tf.strings.format("got {}", x)])))(BAD)
    assert "its message has text that is not a constant" in [reason for *_, reason in declined()]


@pytest.mark.parametrize("written", [False, True])
def test_a_model_that_waits_for_a_check_shares_its_cluster(written):
    table, weights = tf.Variable(floats(9, 4)), tf.Variable(floats(4, 4))

    def model(x):
        with tf.control_dependencies([weights.assign(weights * 0 + 1)] if written else []):
            check = tf.debugging.assert_positive(x * 2, message="my words")
        with tf.control_dependencies([check]):
            return tf.gather(table, tf.cast(x, tf.int32)) @ weights

    with bridged():
        assert_close((f := function(model))(GOOD), table.numpy()[np.int32(GOOD)] @ weights.numpy())
        assert_offloaded(share=0 if written else 1)
        assert written or tfbridge.stats().clusters == 1
        with pytest.raises(tf.errors.InvalidArgumentError, match="my words"):
            f(BAD)
