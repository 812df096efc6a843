"""Loops, branches and lists that run in ORT as a whole."""

import os

import pytest
import tensorflow as tf

from support.loops import check_whole, normal, repeat

X, W = normal(5, 3), normal(3, 3) / 2
ROWS = tf.TensorSpec([None, 3])

PROGRAMS = {}


def program(fn):
    """A function of a matrix of 3 columns, written for AutoGraph."""
    PROGRAMS[fn.__name__] = lambda x: tf.autograph.to_graph(fn)(x)
    return fn


@program
def counted(x):
    return repeat(7, lambda s: tf.tanh(s @ W), x)


@program
def until_converged(x):
    turns = 0
    while tf.reduce_max(tf.abs(x)) > 0.01:
        x, turns = x * 0.5, turns + 1
    return x * tf.cast(turns, x.dtype)


@program
def at_most(x):
    return tf.while_loop(lambda s: tf.reduce_sum(s * s) < 1e9, lambda s: [s * 1.5], [x], maximum_iterations=4)


@program
def with_break(x):
    for i in tf.range(100):
        x = x * 0.8 + tf.cast(i, x.dtype) * 0.001
        if tf.reduce_max(tf.abs(x)) < 0.3:
            break
    return x


@program
def counter_arithmetic(x):
    total = tf.zeros([3])
    for i in tf.range(9, 0, -2):
        total += x[i % 2] * tf.cast(i * i // 3, x.dtype) + x[-(i % 2)]
    return total


@program
def rows_by_counter(x):
    total = tf.zeros([3])
    for i in tf.range(tf.shape(x)[0]):
        total = total * 0.5 + x[i] - x[i - 1] + tf.gather(x, i)
    return total


@program
def windows(x):
    total = tf.zeros([2, 3])
    for i in tf.range(tf.shape(x)[0] - 1):
        total = total * 0.5 + tf.reshape(x[i : i + 2], [2, 3]) * tf.slice(x, [i, 0], [1, 3])
    return total


@program
def scan(x):
    return tf.scan(lambda s, row: tf.sin(s) + row * s, x, tf.ones([3]))


@program
def scan_backwards(x):
    return tf.scan(lambda s, row: tf.sin(s) * row, x, reverse=True)


@program
def map_rows(x):
    return tf.map_fn(lambda row: tf.nn.softmax(row) * tf.reduce_sum(row), x)


@program
def map_in_map(x):
    return tf.map_fn(lambda row: tf.map_fn(lambda e: tf.sin(e) * row, row), x)


@program
def fold(x):
    return tf.foldr(lambda s, row: tf.cos(s) * row, x)


@program
def growing_list(x):
    items = tf.TensorArray(x.dtype, 0, dynamic_size=True)
    for i in tf.range(tf.shape(x)[0]):
        items = items.write(i, x[i] * x[i])
    return items.stack()


@program
def list_as_long_as_the_data_says(x):
    items, s = tf.TensorArray(x.dtype, 0, dynamic_size=True), x[0]
    while tf.reduce_max(tf.abs(s)) > 0.01:
        s = s * 0.5
        items = items.write(items.size(), s)
    return items.stack(), tf.reduce_mean(items.stack(), 0)


@program
def list_partly_written(x):
    items = tf.TensorArray(x.dtype, 9, element_shape=[3])
    for i in tf.range(3):
        items = items.write(2 * i + 1, x[i] * x[0])
    return items.stack()


@program
def two_writes_a_turn(x):
    items = tf.TensorArray(x.dtype, 7, clear_after_read=False)
    for i in tf.range(3):
        items = items.write(2 * i, tf.sin(x[i])).write(2 * i + 2, tf.cos(x[i]))
    return items.stack()


@program
def fibonacci(x):
    items = tf.TensorArray(x.dtype, 8, clear_after_read=False).write(0, x[0]).write(1, x[1])
    for i in tf.range(2, 8):
        items = items.write(i, items.read(i - 1) * 0.7 + tf.sin(items.read(i - 2)))
    return items.stack()


@program
def list_read_anywhere(x):
    items = tf.TensorArray(x.dtype, 6, clear_after_read=False).write(0, x[0])
    for i in tf.range(1, 6):
        items = items.write(i, tf.sin(items.read(i // 2)) + x[1])
    return items.stack()


@program
def filtered(x):
    items, count = tf.TensorArray(x.dtype, tf.shape(x)[0], element_shape=[3]), 0
    for row in x:
        if row[0] > 0:
            items, count = items.write(count, row * row), count + 1
    return items.stack()


@program
def cond(x):
    return tf.cond(x[0, 0] > 0, lambda: tf.sin(x * x), lambda: tf.exp(x) @ W)


@program
def nested_cond(x):
    if x[0, 0] > 0:
        x = tf.sin(x * x) if x[1, 1] > 0 else tf.cos(x)
    return x * x


@program
def switch_case(x):
    index = tf.cast(x[0, 0] * 3, tf.int32)
    return tf.switch_case(index, [lambda: x * x, lambda: tf.exp(x), lambda: x])


@program
def case(x):
    pairs = [(x[0, 0] > 1, lambda: tf.sin(x)), (x[0, 1] > 0, lambda: tf.exp(x * x))]
    return tf.case(pairs, default=lambda: x * 2)


@program
def cond_in_loop(x):
    for _ in tf.range(4):
        x = tf.sin(x * x) - 0.5 if x[0, 0] > 0 else tf.cos(x)
    return x


@program
def loop_in_cond(x):
    return tf.cond(x[0, 0] > 0, lambda: repeat(3, tf.sin, x), lambda: x * x)


@program
def loop_in_loop(x):
    return repeat(3, lambda s: repeat(2, tf.sin, s @ W) + x, x)


@program
def triangle(x):
    for i in tf.range(4):
        for j in tf.range(i):
            x = tf.sin(x) + tf.cast(j, x.dtype)
    return x


@program
def growing_prefix(x):
    prefix = x[:1]
    for _ in tf.range(4):
        tf.autograph.experimental.set_loop_options(shape_invariants=[(prefix, tf.TensorShape([None, 3]))])
        scores = tf.nn.softmax(tf.matmul(prefix[-1:], prefix, transpose_b=True))
        prefix = tf.concat([prefix, tf.tanh(scores @ prefix @ W)], 0)
    return prefix


@program
def cache_that_starts_empty(x):
    cache, s = tf.zeros([0, 3]), x[:1]
    while tf.reduce_max(tf.abs(s)) > 0.01:
        tf.autograph.experimental.set_loop_options(shape_invariants=[(cache, tf.TensorShape([None, 3]))])
        cache = tf.concat([cache, s], 0)
        s = s * 0.3 + tf.reduce_mean(cache, 0, keepdims=True) * 0.001
    return cache, s


@program
def doubling(x):
    for _ in tf.range(3):
        tf.autograph.experimental.set_loop_options(shape_invariants=[(x, tf.TensorShape([None, 3]))])
        x = tf.concat([x, tf.sin(x)], 0)
    return x * 2


@program
def prefix_by_counter(x):
    total = tf.zeros([3])
    for i in tf.range(tf.shape(x)[0]):
        total += tf.reduce_sum(x[:i] * x[i], 0)
    return total


@program
def branches_of_different_shapes(x):
    return tf.cond(x[0, 0] > 0, lambda: x[:2] * 2, lambda: x + 1) * 3


@program
def overflowing_hash(x):
    h = tf.constant(7)
    for i in tf.range(6):
        h = h * 1103515245 + 12345 + i * 1654435761
        x = x + x[h % 3]
    return x


@program
def many_small_turns(x):
    rows = tf.tile(x, [4, 1])
    return tf.scan(lambda s, row: tf.sin(s[::-1]) * 0.9 + row, rows, tf.ones([3]))


@program
def system_of_equations(x):
    def slope(s):
        p, q, r = tf.unstack(s, axis=1)
        return tf.stack([q - p, p * (1 - s[:, 2]) - q, p * q - r], 1)

    return repeat(20, lambda s: s + [0.01, 0.02, 0.03] * slope(s + 0.01 * slope(s)), x)


@program
def ring_buffer(x):
    items = tf.TensorArray(x.dtype, 2, element_shape=[3], clear_after_read=False)
    for i in tf.range(21):
        items = items.write(i % 2, tf.sin(x[i % 3] * tf.cast(i, x.dtype)))
    return items.stack()


#: Their gradients keep tensors or lists of another size in each turn.
RAGGED = {"triangle", "growing_prefix", "cache_that_starts_empty", "doubling", "prefix_by_counter"}


def with_gradient(fn):
    def both(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = tf.nest.flatten(fn(x))
            loss = sum(tf.reduce_sum(tf.sin(result)) for result in results)
        return results, tf.convert_to_tensor(tape.gradient(loss, x))

    return both


def cases():
    """Each program in one of its forms, or with `ALL_LOOPS=1`, as `make soak` sets it, in all."""
    for number, name in enumerate(PROGRAMS):
        forms = [(name, gradient, rows) for gradient in (True, False) for rows in ("fixed", "any")]
        forms = forms[2:] if name in RAGGED else forms
        yield from forms if os.environ.get("ALL_LOOPS") else [forms[number % len(forms)]]


@pytest.mark.parametrize("turns", [0, 3])
def test_the_gradient_of_branches_that_keep_different_ranks(turns):
    def choose(x):
        return tf.cond(x[0, 0] > 0, lambda: tf.sin(x * x) - 0.5, lambda: x * tf.sin(tf.reduce_sum(x, 0) * 2))

    fn = with_gradient(lambda x: repeat(turns, choose, x) if turns else choose(x))
    check_whole(fn, (X,), (-X,), (normal(7, 3),), specs=[ROWS])


@pytest.mark.parametrize(("name", "gradient", "rows"), list(cases()))
def test_program(name, gradient, rows):
    fn = with_gradient(PROGRAMS[name]) if gradient else PROGRAMS[name]
    if rows == "fixed":
        check_whole(fn, (X,), (-X,), (X[::-1] * 2,))
    else:
        check_whole(fn, (X,), (normal(7, 3),), (-normal(4, 3),), specs=[ROWS])
