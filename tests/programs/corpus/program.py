"""Declaring a program and its inputs, and running it with and without the bridge."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

import tfbridge
from support import bridge

PROGRAMS = {}

#: The named sizes of each call in turn: batch, length, height, width, and a second count.
SIZES = [
    dict(zip("nthwm", sizes))
    for sizes in [
        (2, 6, 8, 12, 9),
        (3, 7, 12, 16, 11),
        (4, 9, 16, 8, 14),
        (5, 11, 20, 24, 10),
        (6, 10, 24, 20, 17),
        (7, 13, 12, 28, 12),
        (3, 12, 28, 12, 19),
        (5, 14, 16, 16, 15),
    ]
]


@dataclass(frozen=True)
class Input:
    """A size is a number, or a function of the named sizes, or a name."""

    shape: tuple
    dtype: str
    draw: Callable

    def array(self, rng, sizes):
        return np.asarray(self.draw(rng, [_size(size, sizes) for size in self.shape], sizes)).astype(self.dtype)

    def spec(self, known):
        shape = [_size(size, SIZES[0]) if known == "sizes" or isinstance(size, int) else None for size in self.shape]
        return tf.TensorSpec(None if known == "nothing" else shape, self.dtype)


def _size(size, sizes):
    return size(sizes) if callable(size) else sizes.get(size, size)


def normal(*shape, dtype="float32"):
    return Input(shape, dtype, lambda rng, shape, sizes: rng.normal(size=shape))


def uniform(*shape, low=0.05, high=0.95, dtype="float32"):
    return Input(shape, dtype, lambda rng, shape, sizes: rng.uniform(low, high, shape))


def ids(*shape, below, least=0, dtype="int32"):
    return Input(shape, dtype, lambda rng, shape, sizes: rng.integers(least, _size(below, sizes), shape))


@dataclass(frozen=True)
class Program:
    """`build()` makes the layers and variables, and returns the function to run."""

    build: Callable
    inputs: tuple
    share: float  # Of its nodes, at least this many are offloaded...
    clusters: int  # ...in no more clusters than this.
    rtol: float
    any_rank: bool

    def run(self, known, calls, shipped=False, **settings):
        """Compare each call with TensorFlow's, and return the counters. `known` is sizes, ranks or nothing.

        With `shipped`, it first runs under policy `auto`, whose trials take each cluster through its fallback too.
        """
        keras.utils.set_random_seed(0)
        rng, specs = np.random.default_rng(0), [each.spec(known) for each in self.inputs]
        sizes = SIZES[:1] * calls if known == "sizes" else SIZES[:calls]
        feeds = [[each.array(rng, named) for each in self.inputs] for named in sizes]
        built = self.build()  # It owns the variables.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            traced = tf.function(built, autograph=False).get_concrete_function(*specs)
        start = [variable.numpy() for variable in traced.variables]

        def results(call=lambda fn, *feed: fn(*feed), count=calls):
            for variable, elements in zip(traced.variables, start):
                variable.assign(elements)
            fn = bridge.function(traced, *specs)
            return [call(fn, *feed) for feed in feeds[:count]], [variable.numpy() for variable in traced.variables]

        expected = results()
        if shipped:
            with bridge.bridged(policy="auto"):
                bridge.assert_close(results(tfbridge.warm_up, 1)[0], expected[0][:1], self.rtol)
                assert all(cluster.race_ms for cluster in bridge.clusters() if cluster.compilations)
                assert tfbridge.stats().backend_runs > 0
        with bridge.bridged(**settings):
            bridge.assert_close(results(), expected, self.rtol)
            return tfbridge.stats()


def program(*inputs, share=1.0, clusters=1, rtol=1e-4, any_rank=False):
    def register(build):
        assert build.__name__ not in PROGRAMS
        PROGRAMS[build.__name__] = Program(build, inputs, share, clusters, rtol, any_rank)
        return build

    return register


def weights(*shape, dtype="float32"):
    return tf.Variable(np.random.normal(0, 0.3, shape).astype(dtype))
