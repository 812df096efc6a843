"""Graphs of about a given number of nodes, each hard on another step. Each is a function of one vector of 8."""

from collections.abc import Callable

import tensorflow as tf

Body = Callable[[tf.Tensor], tf.Tensor]


def repeated(step: Body, count: int) -> Body:
    def body(x: tf.Tensor) -> tf.Tensor:
        for _ in range(count):
            x = step(x)
        return x

    return body


def chain(nodes: int) -> Body:
    """Deep, with every step alike, on which hashes of subgraphs collide."""
    return repeated(lambda x: tf.abs(x) - x * 0.5, nodes // 4)


def fan(nodes: int) -> Body:
    """Wide, with a constant for each branch."""
    return lambda x: tf.add_n([tf.sin(x * (1 + branch * 1e-4)) * x for branch in range(nodes // 4)])


def chopped(nodes: int) -> Body:
    """Thousands of clusters."""
    return repeated(lambda x: tf.math.bessel_i0e(tf.tanh(tf.sin(x) * 0.5 + x)), nodes // 6)


def assignments(nodes: int) -> Body:
    """Each value follows all the assignments before it."""
    state = tf.Variable(tf.zeros(8))
    return repeated(lambda x: tf.tanh(state.assign(x * 0.5) + x), nodes // 6)


GRAPHS = {each.__name__: each for each in (chain, fan, chopped, assignments)}
