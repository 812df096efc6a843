"""A cluster is specialised on its first shapes, and then compiled with symbolic sizes."""

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, clusters, function
from support.cases import floats
from tfbridge.translators.sizes import symbolic
from tfbridge.translators.sizes.evaluator import Evaluator


def test_causal_attention_with_200_shapes():
    w = tf.Variable(floats(8, 24) / 3)

    def attention(x):
        batch, length = tf.shape(x)[0], tf.shape(x)[1]
        q, k, v = (tf.transpose(tf.reshape(t, [batch, length, 2, 4]), [0, 2, 1, 3]) for t in tf.split(x @ w, 3, -1))
        mask = tf.linalg.band_part(tf.ones([length, length]), -1, 0)
        scores = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 2 - 1e9 * (1 - mask))
        return tf.reshape(tf.transpose(scores @ v, [0, 2, 1, 3]), [batch, length, 8])

    inputs = [floats(batch, length, 8) for batch in range(1, 11) for length in range(1, 21)]
    plain = function(attention, tf.TensorSpec([None, None, 8]))
    expected = [plain(x) for x in inputs]
    with bridged():
        f = function(attention, tf.TensorSpec([None, None, 8]))
        assert_close([f(x) for x in inputs], expected)
        assert_offloaded()
        assert tfbridge.stats().clusters == 1 and tfbridge.stats().compilations <= 4


def test_broadcasting_that_changes_between_calls():
    shapes = [(3, 3), (4, 4), (1, 5), (5, 1), (1, 1), (0, 1), (6, 6), (1, 7), (0, 0)]
    with bridged():
        f = function(lambda x, y: tf.exp(x) + y, tf.TensorSpec([None]), tf.TensorSpec([None]))
        for left, right in shapes:
            assert_close(f(floats(left), floats(right)), np.exp(floats(left)) + floats(right))
        assert_offloaded()


def test_the_compilations_kept_are_bounded():
    with bridged(max_compilations=2):
        f = function(lambda x: x * 2 + 1, tf.TensorSpec(None))
        for rank in (1, 2, 1, 3, 1, 2):  # The third rank displaces the second, which was used longest ago.
            assert_close(f(floats(*[2] * rank)), floats(*[2] * rank) * 2 + 1)
        assert_offloaded()
        assert tfbridge.stats().compilations == 4


def test_an_operand_that_never_repeats_does_not_compile_for_ever():
    with bridged(policy="always"):
        f = function(lambda limit: tf.range(0.0, limit) * 2 + 1)
        for limit in range(1, 200):
            assert_close(f(tf.constant(limit + 0.5)), np.arange(limit + 1, dtype=np.float32) * 2 + 1)
        assert clusters()[0].compilations < 40


OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b else a,
    lambda a, b: a if a < b else b + 1,
    symbolic.minimum,
    symbolic.maximum,
]
sizes = st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(-9, 9))


@given(st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 9), st.integers(0, 9)), max_size=8), sizes)
def test_an_expression_holds_for_every_call_that_meets_its_conditions(steps, first):
    def calculate(values):
        values = [*values, 2, -3]
        for operation, left, right in steps:
            values.append(operation(values[-left % len(values)], values[-right % len(values)]))
        return values

    scope = symbolic.Scope()
    expressions = calculate(scope.atom("size", n, 0, value, 1 if n < 2 else None) for n, value in enumerate(first))
    assert [getattr(each, "hint", each) for each in expressions] == calculate(first)
    binary = {"add": int.__add__, "mul": int.__mul__, "min": min, "max": max, "floordiv": lambda a, b: a // (b or 1)}
    for call in [(a, b, c) for a in (1, 2, 7) for b in (1, 3, 8) for c in (-4, 0, 5)]:
        value = Evaluator(
            scope,
            lambda kind, a, b, call=call: binary[kind](a, b) if kind in binary else call[a] if kind == "size" else a,
        )
        holds = {"==": lambda n: n == 0, "!=": lambda n: n != 0, ">=": lambda n: n >= 0}
        if all(holds[relation](value(size)) for relation, size in list(scope.conditions)):
            assert [value(each) for each in expressions] == calculate(call)
