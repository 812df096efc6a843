"""Loops and branches nested at random, and gradients through them. `RANDOM_LOOPS=10:200` picks other seeds.

Their choices follow from counters and sizes, never from a float that rounding might move across a threshold.
"""

import os

import pytest
import tensorflow as tf
from graph_programs import Program
from graph_steps import step
from test_random_graphs import check

from support.loops import reasons_to_stay

SEEDS = range(*map(int, os.environ.get("RANDOM_LOOPS", "0:2").split(":")))
_DEEPEST = 2


def _smooth(d, x, turn):
    weights, kind = d.weights(x.shape[-1]), d.pick("sine", "gate", "counter")
    if kind == "gate":
        return x * tf.sigmoid(x * weights)
    return tf.sin(x * weights + (tf.cast(turn, x.dtype) if kind == "counter" else 1))


def _body(d, depth):
    """A function of a tensor and a counter, which makes the same choices each time that it is traced."""
    number = d.random.integers(1 << 30)

    def body(x, turn):
        inner = d.inner(number)
        kind = inner.pick(_smooth, *([] if depth == _DEEPEST else [_while, _scan, _cond, _switch]))
        return tf.ensure_shape(kind(inner, x, turn) if kind is _smooth else kind(inner, x, turn, depth + 1), x.shape)

    return body


def _while(d, x, turn, depth):
    body, start, stride = _body(d, depth), d.pick(0, 1, -2), d.pick(1, 2)
    stop, most = start + d.pick(0, 1, 3, 4), d.pick(None, 2)

    def advance(i, y):
        return i + stride, body(y, tf.convert_to_tensor(i))

    return x + tf.while_loop(lambda i, _: i < stop, advance, (start, x), maximum_iterations=most)[1]


def _scan(d, x, turn, depth):
    body, turns = _body(d, depth), tf.range(d.pick(1, 3))
    return tf.reduce_mean(tf.scan(lambda y, i: body(y, i + turn), turns, x, reverse=d.chance(0.5)), 0)


def _cond(d, x, turn, depth):
    one, other = _body(d, depth), _body(d, depth)
    return tf.cond((turn + tf.shape(x)[1]) % 2 == 0, lambda: one(x, turn), lambda: other(x, turn))


def _switch(d, x, turn, depth):
    one, other = _body(d, depth), _body(d, depth)
    return tf.switch_case(turn + tf.shape(x)[2] % 3 - 1, [lambda: one(x, turn), lambda: x, lambda: other(x, turn)])


@step(keeps_shape=True)
def control_flow(d, x):
    return tf.ensure_shape(d.pick(_while, _scan, _cond, _switch)(d, tf.tanh(x), tf.constant(0), 1), x.shape)


@step(keeps_shape=True)
def gradient_of_control_flow(d, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = control_flow(d, x)
    # The gradient is a sum of terms of about 1, so its rounding is relative to that and not to the sum.
    return tf.ensure_shape(tape.gradient(y, x, unconnected_gradients="zero"), x.shape) / 8 + 1


@pytest.mark.parametrize("seed", SEEDS)
def test_random_loops_and_branches(seed):
    program = Program(seed, ["gradient_of_control_flow", "control_flow", "affine"])
    program.steps = program.steps[:3]
    check(program)
    assert not reasons_to_stay()
