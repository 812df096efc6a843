"""What loops and branches do at their edges: no turns, errors, branches not taken, variables, and those that stay."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from keras import layers

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, compare, function, run_script
from support.loops import check_whole, loops_folded, normal, reasons_to_stay, repeat

X = normal(5, 3)
INTEGER = tf.TensorSpec([], tf.int32)


def i32(*numbers):
    return [np.array(number, np.int32) for number in numbers]


def squares(x, count):
    def body(i, items):
        return i + 1, items.write(i, x[i] * x[i])

    items = tf.TensorArray(x.dtype, 0, dynamic_size=True, element_shape=[3])
    return tf.while_loop(lambda i, _: i < count, body, [0, items])[1].stack()


def test_any_number_of_turns_takes_one_compilation():
    stats = check_whole(lambda x, n: (repeat(n, tf.sin, x), squares(x, n)), *((X, n) for n in i32(3, 0, -2, 5, 1)))
    assert stats.compilations == stats.clusters


def test_gradient_through_any_number_of_turns():
    def fn(x, n):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = repeat(n, lambda s: tf.sin(s) * x, x)
        return y, tape.gradient(y, x)

    check_whole(fn, *((X, n) for n in i32(3, 0, 1)))


def outcome(fn, *args):
    try:
        return fn(*args)
    except tf.errors.OpError as error:
        return type(error)


def overflowing_write(x, n):
    items = tf.TensorArray(x.dtype, 4, element_shape=[3])
    return tf.while_loop(lambda i, _: i != n, lambda i, a: (i + 1, a.write(i, x[0])), [0, items])[1].stack()


def stuck_unless_it_raises(x, n):
    body = lambda i, s: (i + 1, s + tf.gather(x, i * i))  # noqa: E731
    return tf.while_loop(lambda i, _: tf.not_equal(i, n), body, [0, x[0]])[1]


def endless_but_for_its_check(x, n):
    def body(i, s):
        tf.debugging.assert_less(i, 5)
        return i + 1, tf.sin(s)

    return tf.while_loop(lambda i, _: tf.not_equal(i, n), body, [0, x])[1]


def logarithms(x, n):
    return repeat(3, lambda s: tf.debugging.check_numerics(tf.math.log(s) + 2, "log"), tf.cast(n, x.dtype))


def check_in_a_branch(x, n):
    def checked(s):
        tf.debugging.assert_less(n, 5)
        return tf.sin(s)

    return repeat(2, lambda s: tf.cond(n > 2, lambda: checked(s), lambda: s + 1), x)


FAILING = {
    "assert": (endless_but_for_its_check, 5, -1),
    "numerics": (logarithms, 3, -1),
    "check_in_a_branch": (check_in_a_branch, 3, 7),
    "index": (squares, 5, 6),
    "gather_by_data": (lambda x, n: repeat(3, lambda s: s + tf.gather(x, n), x[0]), 4, -1),
    "division": (lambda x, n: repeat(4, lambda s: s - 1 + 7 // s // 8, n), 9, 2),
    "division_by_counter": (lambda x, n: tf.foldl(lambda s, i: s + 7 // (i - n), tf.range(4), 0), 9, 2),
    "endless_write": (overflowing_write, 3, -1),
    "endless_read": (stuck_unless_it_raises, 2, -1),
    "taken_branch": (lambda x, n: tf.cond(n > 2, lambda: tf.gather(x, n), lambda: x[0]), 3, 7),
    "inner_loop": (lambda x, n: repeat(2, lambda s: s + tf.reduce_sum(squares(x, n), 0), x[0]), 2, 9),
}


@pytest.mark.parametrize("name", FAILING)
def test_an_error_in_any_turn_is_tensorflows(name):
    fn, good, bad = FAILING[name]
    expected = [outcome(function(fn), X, n) for n in i32(good, bad)]
    assert expected[1] is tf.errors.InvalidArgumentError
    with bridged():
        offloaded = function(fn)
        assert_close(offloaded(X, *i32(good)), expected[0])
        assert_offloaded(share=0)
        assert not reasons_to_stay()
        assert outcome(offloaded, X, *i32(bad)) is expected[1]


def test_what_does_not_run_can_neither_fail_nor_trap():
    def fn(x, n, d):
        quotient = tf.cond(d > 0, lambda: n // d, lambda: n)
        row = tf.cond(d > 0, lambda: x[n] + tf.gather(x, n), lambda: x[0])
        misshapen = tf.cond(d > 9, lambda: tf.reshape(x, [6]), lambda: x[:, 0] * 2)
        never = repeat(d, lambda s: s + tf.gather(x, n) + tf.cast(n // d, x.dtype), x[0])
        return quotient, row, misshapen, never

    calls = [(X, *i32(n, d)) for n, d in [(2, 1), (-(2**31), -1), (99, 0)]]
    check_whole(fn, *calls, specs=[tf.TensorSpec([None, 3]), INTEGER, INTEGER])


def test_a_loop_that_never_ends_is_not_started_by_one_that_never_turns():
    def fn(x, n):
        endless = lambda: tf.while_loop(lambda s: s[0, 0] < 9, lambda s: [tf.sin(s)], [x])[0]  # noqa: E731
        return repeat(n, lambda s: s + endless(), x)

    check_whole(fn, (X, *i32(0)))


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int64, np.complex64])
def test_types_of_state(dtype):
    check_whole(lambda x: repeat(5, lambda s: s + x, x), ((X * 4).astype(dtype),), rtol=1e-3)


def test_half_precision_is_rounded_in_each_turn():
    check_whole(lambda x: repeat(9, lambda s: s + 1, x), (np.float16([2046, 3]),), rtol=0)


def test_variables_are_read_between_the_writes_around_a_loop():
    weight, table = tf.Variable(X), tf.Variable(X)

    def fn(x):
        weight.assign(x)
        first = repeat(3, lambda s: tf.sin(s * weight) + tf.gather(table, tf.argmax(s[:, 0])), x)
        weight.assign(first)
        second = tf.cond(first[0, 0] > -9, lambda: weight * 2, lambda: x)
        weight.assign(x * 0)
        return first, second

    check_whole(fn, (X,), (-X,))


STAYING = {
    "RandomGamma) has state": lambda s: s + 0 * tf.random.gamma([], 1.0),
    "): no translator": lambda s: tf.strings.to_number(tf.strings.as_string(s)),
}


@pytest.mark.parametrize("reason", STAYING)
def test_a_loop_that_stays_says_why_and_its_inner_loop_leaves(reason):
    compare(lambda x: repeat(2, lambda s: repeat(3, tf.sin, STAYING[reason](s)), x), X, share=0)
    assert loops_folded() == 1 and all(reason in each for each in reasons_to_stay()) and reasons_to_stay()


def test_a_gradient_stays_with_its_loop_if_tensorflow_runs_a_node_between_them():
    def fn(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.math.bessel_i0e(repeat(3, tf.sin, x))
        return tape.gradient(y, x)

    compare(fn, X, share=0)
    assert loops_folded() == 0 and all("between the uses of one of its lists" in each for each in reasons_to_stay())


def test_a_long_list_is_never_copied_in_each_turn():
    def fn(x):
        items = tf.TensorArray(x.dtype, 9000, clear_after_read=False, element_shape=[3])
        body = lambda i, a: (i + 1, a.write(i, a.read(i // 2) + x[0]))  # noqa: E731
        return tf.while_loop(lambda i, _: i < 5, body, [0, items])[1].stack()

    compare(fn, X, share=0)
    assert loops_folded() == 0 and all("too long to copy" in each for each in reasons_to_stay())


def bodies_of(graph):
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield attribute.g
        yield from bodies_of(attribute.g)


def exported(tmp_path, fn, *specs):
    tfbridge.export(fn, tmp_path / "model.onnx", *specs)
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return model, lambda *args: session.run(None, {each.name: arg for each, arg in zip(session.get_inputs(), args)})


def test_no_turn_makes_more_than_one_element_or_repeats_fixed_work(tmp_path):
    def fn(x, w):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.scan(lambda s, row: tf.sin(s * tf.exp(w) + row), x, w)
        return y, tape.gradient(y, x)

    x = normal(300, 3)
    model, run = exported(tmp_path, fn, tf.TensorSpec(x.shape), tf.TensorSpec([3]))
    assert_close(run(x, X[0] - 2), function(fn)(x, X[0] - 2))
    loops = list(bodies_of(model.graph))
    made = [info.type.tensor_type.shape.dim for body in loops for info in (*body.value_info, *body.output)]
    assert len(loops) == 2 and max(np.prod([size.dim_value for size in shape]) for shape in made) == 3
    assert "Exp" not in {node.op_type for body in loops for node in body.node}


def test_freeze_and_export(tmp_path):
    weight = tf.Variable(normal(3, 3) / 2)

    def fn(x, n):
        y = tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: tf.linalg.matvec(weight, row), lambda: -row), x)
        return repeat(n, lambda s: tf.tanh(s @ weight), y), squares(x, n)

    specs = tf.TensorSpec([None, 3]), INTEGER
    frozen, (_, run) = tfbridge.freeze(fn, *specs), exported(tmp_path, fn, *specs)
    for x, n in zip((X, normal(2, 3), X), i32(3, 1, 0)):
        expected = function(fn)(x, n)
        assert_close(frozen(x, n), expected)
        assert_close(run(x, n), expected)
    with pytest.raises(Exception, match=r"Gather|tfbridge_check"):
        run(X, *i32(6))


class GatedCell(layers.Layer):
    state_size = 4

    def build(self, shape):
        self.gate, self.update = layers.Dense(4, "sigmoid"), layers.Dense(4, "elu")

    def call(self, x, states):
        both = tf.concat([x, states[0]], 1)
        h = states[0] + self.gate(both) * self.update(both)
        return h, [h]


RECURRENT = {
    "relu": (lambda: layers.SimpleRNN(4, "relu", return_sequences=True), (2, 5, 3)),
    "hard_sigmoid": (lambda: layers.LSTM(4, recurrent_activation="hard_sigmoid"), (2, 5, 3)),
    "convolutional": (lambda: layers.ConvLSTM2D(2, 3, padding="same"), (2, 3, 5, 5, 2)),
    "custom": (lambda: layers.RNN(GatedCell(), go_backwards=True), (2, 5, 3)),
}


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers_of_other_kinds_and_their_training(name):
    make, shape = RECURRENT[name]
    layer, x = make(), normal(*shape)
    layer(x)

    def fn(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(x) ** 2)
        return loss, tape.gradient(loss, layer.trainable_weights)

    check_whole(fn, (x,), (normal(3, *shape[1:]),), specs=[tf.TensorSpec([None, *shape[1:]])])


def test_dynamic_rnn_with_sequence_lengths():
    w = tf.Variable(normal(7, 4) / 2)

    class Cell:
        state_size = output_size = 4

        def zero_state(self, batch, dtype):
            return tf.zeros([batch, 4], dtype)

        def __call__(self, x, h):
            return [tf.nn.relu(tf.concat([x, h], 1) @ w)] * 2

    def fn(x, lengths):
        with tf.GradientTape() as tape:
            outputs, last = tf.compat.v1.nn.dynamic_rnn(Cell(), x, lengths, dtype=tf.float32)
            loss = tf.reduce_sum(outputs**2) + tf.reduce_sum(last)
        return outputs, tape.gradient(loss, w)

    check_whole(fn, *((normal(2, 5, 3), lengths) for lengths in i32([5, 2], [0, 3], [0, 0])))


def test_a_fixed_term_of_the_condition_can_stop_a_counted_loop():
    def fn(x):
        def outer(i, s):
            return i + 1, tf.while_loop(lambda j, _: (j < 3) & (i > 0), lambda j, y: (j + 1, y * 2), (0, s))[1]

        never = tf.size(x) < 0
        return tf.while_loop(lambda i, _: i < 2, outer, (0, x))[1], repeat_while(never, x)

    def repeat_while(on, x):
        return tf.while_loop(lambda j, _: (j < 3) & on, lambda j, y: (j + 1, y * 2), (0, x))[1]

    check_whole(fn, (X,), specs=[tf.TensorSpec([None, 3])])


def test_v1_control_flow_in_a_session():
    """In a process of its own, since a Session changes it for good."""
    source = """
        import tensorflow as tf
        from support.bridge import assert_close, assert_offloaded, bridged
        from support.loops import loops_folded, normal, reasons_to_stay, repeat

        v1 = tf.compat.v1
        v1.disable_v2_behavior()
        x, w = v1.placeholder(tf.float32, [None, 3]), v1.Variable(normal(3, 3), use_resource=True)
        copy = v1.Variable(tf.cond(w.is_initialized(), lambda: w * 1, lambda: w.initial_value) * 2)
        y = repeat(4, lambda s: tf.cond(s[0, 0] > 0, lambda: tf.sin(s), lambda: tf.cos(s) - 1) * 0.9, x)
        y = repeat(3, lambda s: tf.tanh(s @ w), y)
        scanned = tf.scan(lambda s, row: s * row, y @ copy)
        gradient = tf.gradients(scanned, x)

        def run():
            with v1.Session() as session:
                session.run(v1.global_variables_initializer())
                return [session.run(fetches, {x: normal(5, 3)}) for fetches in ([scanned, gradient], y * 2)]

        expected = run()
        with bridged():
            assert_close(run(), expected)
            assert_offloaded(share=0)
            assert loops_folded() == 2 and any("TensorArray" in reason for reason in reasons_to_stay())

        # A Session may cancel a run, so there a loop that may never end stays.
        for most, folded in ((None, 0), (50, 1)):
            z = tf.while_loop(lambda s, _: s[0, 0] < 99, lambda s, r: [s * 2, r], [x, 0], maximum_iterations=most)[0]
            with bridged(), v1.Session() as session:
                assert session.run(z + 1, {x: [[1, 2, 3]]}).tolist() == [[129, 257, 385]]
                assert loops_folded() == folded and all("never end" in each for each in reasons_to_stay())
    """
    run_script(source)
