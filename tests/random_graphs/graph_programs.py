"""Random programs, and what TensorFlow's answers to them may be trusted to."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf
from graph_steps import STEPS
from tensorflow.python.framework import op_callbacks

import tfbridge
from tfbridge.private import onednn_enabled

#: The relative size of the noise that stands for rounding. It is some tens of units in the last place.
NOISE = {np.float32: 4e-6, np.float64: 1e-13}
#: Two right engines may round these in different ways. Adding, multiplying and moving give the same bits in both.
_APPROXIMATED = re.compile(r"MatMul|Conv2D|Depthwise|Mean|Sum$|Cumsum|Exp$|Log$|Pow|Rsqrt|Sigmoid|Soft|Erf|Tanh")
_LARGEST, _MOST_ELEMENTS = 1e12, 20_000


@dataclass
class Run:
    """What one pass through a program collects."""

    values: list = field(default_factory=list)  # Each step's input, with its lineage: equal if the sizes always are.
    taps: list = field(default_factory=list)
    keeps_shape: bool = True  # Of the latest step.
    noise: Callable | None = None  # Perturbs a value as rounding might.
    unspecified: bool = False  # TensorFlow disagrees with itself on this call: see docs/numerics.md.
    guarded: bool = False  # The call has values for which docs/internals/rewrites.md promises TensorFlow's own kernels.

    def rounded(self, x):
        return self.noise(x) if self.noise else x


class Draws:
    """A step's choices. They are the same each time that the step is run or traced."""

    def __init__(self, program, key, run, outermost=None):
        self._outermost = outermost or run
        self.random = np.random.default_rng(key)
        self._program, self._key, self._run, self._count = program, key, run, 0

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def chance(self, probability):
        return self.random.random() < probability

    def near(self, number):
        """The constant that a fusion expects, or sometimes one that it must tell from it."""
        return number * self.pick(1, 1, 1, 1, 1, 1.001, -1)

    def number(self):
        tiny = [1e-100, 1 - 1e-12] if self._program.dtype == np.float64 else []
        return self._program.dtype(self.pick(0, 1, -1, 0.5, 3, -7.25, 1e-20, 1e-7, 1e4, -1e9, *tiny))

    def channels(self):
        return self.pick(2, 3, 8, 16, 20, 24, 32)

    def weights(self, *shape, scale=1):
        """A variable or a constant, with a zero now and then."""
        values = self.random.normal(0, scale / np.sqrt(np.prod(shape[:-1])), shape)
        return self._stored(values * (self.random.random(shape) > self.pick(0, 0, 0.1)))

    def mask(self, size):
        return self._stored(np.append(1, self.random.random(size - 1) < 0.6))

    def earlier(self, x):
        """The step's input, or an earlier value of the same shape."""
        alike = [value for value, lineage in self._run.values if lineage == self._run.values[-1][1]]
        return self.pick(*alike[-4:]) if alike else x

    def tap(self, x):
        """Sometimes makes an inner value a result too, which no fusion may then swallow."""
        if self.chance(0.12):
            self._run.taps.append(x)
        return self._run.rounded(x)

    def relative_to(self, x, y):
        """`y`, whose formula is accurate only relative to `x`."""
        return y + (self._run.rounded(x) - x) if self._run.noise else y

    def selected(self, queries, keys):
        """A boolean mask is fused only for scores of moderate size."""
        self._outermost.guarded |= tf.executing_eagerly() and bool(tf.norm(queries) * tf.norm(keys) > 1e8)

    def logits(self, x):
        """With oneDNN, TensorFlow's softmax of a NaN or an infinity differs from its own without."""
        self._outermost.unspecified |= (
            tf.executing_eagerly() and onednn_enabled() and not np.isfinite(np.max(x, -1)).all()
        )
        return x

    def inner(self, number):
        """For the body of a loop or branch, which may run many times and cannot reach the results."""
        return Draws(self._program, (*self._key, number), Run(noise=self._run.noise), self._outermost)

    def _stored(self, values):
        self._count += 1
        make, key = self.pick(tf.Variable, tf.Variable, tf.constant), (*self._key, self._count)
        if key not in self._program.weights:
            with tf.init_scope():
                self._program.weights[key] = make(values.astype(self._program.dtype))
        return tf.convert_to_tensor(self._program.weights[key])


class Program:
    """A chain of steps, whose values stay finite and small enough on the first of its `inputs`."""

    def __init__(self, seed, names=tuple(STEPS)):
        random = np.random.default_rng(seed)
        self.dtype = np.float64 if random.random() < 0.15 else np.float32
        self.weights, self.steps = {}, []
        channels = int(random.choice([3, 8, 16, 20, 24]))
        self.spec = tf.TensorSpec([None, None, None, channels], self.dtype)
        self.inputs = list(self._inputs(random, channels))
        run, x, length = Run(), tf.constant(self.inputs[0]), random.integers(4, 10)
        for attempt in range(4 * length):
            # Whatever the seed, a run of seeds has every kind of step.
            candidate = names[seed % len(names) if attempt == 1 else random.integers(len(names))], (seed, attempt)
            trial = Run(list(run.values), keeps_shape=run.keeps_shape)
            y = self._step(*candidate, x, trial)
            if all(np.abs(each).max() < _LARGEST for each in (y, *trial.taps)) and np.size(y) < _MOST_ELEMENTS:
                run, x, self.steps = trial, y, [*self.steps, candidate]
            if len(self.steps) == length:
                break

    def __repr__(self):
        return f"{self.dtype.__name__}: {' > '.join(name for name, _ in self.steps)}"

    def __call__(self, x, run=None):
        run = run or Run()
        for name, key in self.steps:
            x = self._step(name, key, run.rounded(x), run)
        return self._results(x, run)

    def _results(self, x, run):
        # The last value alone could hide an error, behind a step that saturates.
        return [x, run.values[len(self.steps) // 2][0], *run.taps]

    def uncertainty(self, x, expected):
        """For each element of each result, how far rounding might move it. Infinite where anything may come out."""
        run, x = Run(), tf.constant(x)
        others = [
            self(x, run=run),
            *(self(x, Run(noise=self._noise(seed, sign))) for seed in range(3) for sign in (1, -1)),
        ]
        for position, want in enumerate(expected):
            moved = np.max([distance(np.asarray(other[position]), want) for other in others], 0)
            yield np.inf if run.unspecified else 4 * moved + self.rounding(want)

    def wider_uncertainty(self, x, expected, runs):
        """The same from many runs, in which each op that approximates is a few units in the last place off as well.

        That finds what is rare or lies within a step: scores that tie, or an exponential from which 1 is taken.
        """
        noise, seeds = NOISE[self.dtype], iter(range(1 << 30))

        def shaken(y, size, key):
            size *= 0.5 ** tf.cast(key % 8, y.dtype)  # Only noise near the last bit leaves some ties as they are.
            return y * (1 + size * tf.random.stateless_uniform(tf.shape(y), [key, next(seeds)], -1, 1, y.dtype))

        @tf.function(autograph=False)
        def run(x, key):
            def shake_result(op, inputs, attrs, outputs, **_):
                if not _APPROXIMATED.search(op) or not outputs[0].dtype.is_floating:
                    return None
                y = shaken(outputs[0], noise / 8, key)
                if op == "Softmax" and onednn_enabled():  # Unlike TensorFlow's own kernel, it drops the least shares.
                    powers = tf.exp(inputs[0] - tf.reduce_max(inputs[0], -1, keepdims=True))
                    y = tf.where(y == 0, powers / tf.reduce_sum(powers, -1, keepdims=True), y)
                return [y]

            op_callbacks.add_op_callback(shake_result)
            try:
                return self(x, trace := Run(noise=lambda y: shaken(y, noise, key))), [y for y, _ in trace.values]
            finally:
                op_callbacks.remove_op_callback(shake_result)

        with tfbridge.disabled():
            others, inputs = zip(*(run(x, tf.constant(key)) for key in range(runs)))
        others = [*others, *self._with_anything(x, inputs)]
        for position, want in enumerate(expected):
            yield 4 * np.max([distance(np.asarray(other[position]), want) for other in others], 0) + self.rounding(want)

    def _with_anything(self, x, inputs):
        """Results with wild values in those inputs of steps that rounding alone decides, as after a tie.

        Such an input is one that noise has moved by a tenth of the largest. No number of runs finds all that it can be.
        """
        undecided = []
        for tries in map(np.array, zip(*inputs)):
            scale = np.abs(tries[np.isfinite(tries)]).max(initial=0)
            undecided.append((distance(tries, tries[0]).max(0) > scale / 10, scale))
        for factor in (np.nan, 0, 10, -10) if any(where.any() for where, _ in undecided) else ():
            y, run = tf.constant(x), Run()
            for (name, key), (where, scale) in zip(self.steps, undecided):
                y = self._step(name, key, tf.where(where, self.dtype(factor * scale), y), run)
            yield self._results(y, run)

    def is_guarded(self, x):
        self(tf.constant(x), run := Run())
        return run.guarded

    def rounding(self, want):
        """Of the last step alone. Denormals may be flushed."""
        return 5 * NOISE[self.dtype] * np.abs(np.where(np.isfinite(want), want, 0)) + 1e6 * np.finfo(self.dtype).tiny

    def _noise(self, seed, sign):
        random = np.random.default_rng(seed)
        return lambda x: x * self.dtype(1 + sign * NOISE[self.dtype] * random.uniform(-1, 1, x.shape))

    def _step(self, name, key, x, run):
        lineage = run.values[-1][1] + (not run.keeps_shape) if run.values else 0
        run.values.append((x, lineage))
        run.keeps_shape = STEPS[name].keeps_shape
        return STEPS[name](Draws(self, key, run), x)

    def _inputs(self, random, channels):
        """Ordinary calls of changing sizes come first. The routes that they leave behind then meet odd values."""
        shapes = [(random.integers(1, 4), *random.integers(2, 8, 2), channels) for _ in range(3)]
        ordinary = [random.normal(size=shape).astype(self.dtype) for shape in shapes]
        yield from ordinary
        for x, odd in zip([*ordinary, ordinary[0]], random.permutation([np.nan, np.inf, -np.inf, 0])):
            x = x.copy()
            x[0, 0, 0, : channels if odd == 0 else 1] = odd
            yield x
        yield ordinary[0] * self.dtype(random.choice([30, 1e-6]))
        yield ordinary[1][:, :, :1]  # An open size of 1 broadcasts, and makes strides alike that otherwise differ.
        yield ordinary[2][:1, :1]


def distance(x, y):
    """0 between two NaNs or equal infinities, and infinite between one of those and anything else."""
    with np.errstate(all="ignore"):
        gap = np.abs(x.astype(np.float64) - y)
    return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.where(np.isnan(gap), np.inf, gap))
