"""Recurrent loops become one ONNX node; what only looks like one runs as a general loop."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfbridge
from support.bridge import (
    assert_close,
    assert_offloaded,
    bridged,
    cluster_reasons,
    clusters,
    compare,
    declined,
    function,
    run_script,
)
from support.loops import loops_folded, normal, reasons_to_stay
from tfbridge.translators.ir import model

BATCH, TURNS, FEATURES, WIDTH = 2, 5, 3, 4


X = normal(BATCH, TURNS, FEATURES)
EMITTED = []
ANY_SIZE = tf.TensorSpec([None, None, FEATURES])


@pytest.fixture(autouse=True)
def layers_emitted(monkeypatch):
    """Notes each LSTM, GRU or RNN node that is written to a model."""
    add = model._add_node

    def noting(graph, node, name_of):
        EMITTED.extend({node.op} & {"LSTM", "GRU", "RNN"} if graph.name != "probe" else ())
        return add(graph, node, name_of)

    EMITTED.clear()
    monkeypatch.setattr(model, "_add_node", noting)


def built(*stack, x=X):
    """A function of the layers, with weights of which none is zero."""

    def fn(x):
        for layer in stack:
            x = layer(x)
        return x

    fn(x)
    for seed, weight in enumerate(weight for layer in stack for weight in layer.trainable_weights):
        weight.assign(normal(*weight.shape, seed=seed) / 2)
    return fn


def check_whole(fn, *args, loops=1):
    stats = compare(fn, *args)
    assert (loops_folded(), stats.clusters) == (loops, 1) and EMITTED


def check_general(fn, *args):
    """ORT runs the whole loop, but not as a recurrent layer."""
    compare(fn, *args, share=0)
    assert loops_folded() and not reasons_to_stay() and not EMITTED


def check_left(fn, *args):
    """The loop stays, and ORT runs its body."""
    stats = compare(fn, *args, share=0)
    assert loops_folded() == 0 and stats.backend_runs > 1


LAYERS = {
    "lstm": lambda: [layers.LSTM(WIDTH), layers.Dense(2)],
    "lstm_everything": lambda: [layers.LSTM(WIDTH, return_sequences=True, return_state=True, go_backwards=True)],
    "lstm_no_bias": lambda: [layers.LSTM(1, use_bias=False)],
    "gru": lambda: [layers.GRU(WIDTH, return_state=True)],
    "gru_no_bias": lambda: [layers.GRU(WIDTH, use_bias=False, return_sequences=True)],
    "gru_reset_before": lambda: [layers.GRU(WIDTH, reset_after=False, return_sequences=True)],
    "simple": lambda: [layers.SimpleRNN(WIDTH, return_sequences=True)],
    "idle_dropout": lambda: [layers.LSTM(WIDTH, dropout=0.5, recurrent_dropout=0.5)],
}


@pytest.mark.parametrize("name", LAYERS)
def test_keras_layer_is_one_cluster(name):
    check_whole(built(*LAYERS[name]()), X)


@pytest.mark.parametrize("name", LAYERS)
def test_keras_layer_with_a_batch_of_one(name):
    check_whole(built(*LAYERS[name]()), X[:1])


def test_a_state_product_that_is_added_as_a_bias():
    """oneDNN's rewrite gives a batch of 1 this form."""
    kernel, recurrent = normal(FEATURES, WIDTH), normal(WIDTH, WIDTH) / 2

    def cell(h, x):
        return tf.tanh(tf.nn.bias_add(x @ kernel, tf.squeeze(h @ recurrent, 0)))

    check_whole(lambda x: tf.scan(cell, x, tf.zeros([1, WIDTH])), normal(TURNS, 1, FEATURES))


def test_stacked_and_bidirectional_layers_of_any_batch_and_length():
    fn = built(layers.Bidirectional(layers.LSTM(WIDTH, return_sequences=True)), layers.GRU(3), layers.Dense(2))
    inputs = [normal(batch, turns, FEATURES) for batch, turns in [(2, 5), (3, 7), (4, 2), (1, 1), (6, 9)]]
    expected = list(map(function(fn, ANY_SIZE), inputs))
    with bridged():
        assert_close(list(map(function(fn, ANY_SIZE), inputs)), expected)
        assert_offloaded()
        assert (loops_folded(), tfbridge.stats().clusters) == (3, 1)
        assert tfbridge.stats().compilations < len(inputs)


def test_loops_that_share_their_input():
    first, second = built(layers.LSTM(WIDTH)), built(layers.GRU(WIDTH))
    check_whole(lambda x: first(x) + second(x), X, loops=2)


def test_initial_state():
    layer = layers.LSTM(WIDTH, return_state=True)
    built(layer)
    check_whole(lambda x, h, c: layer(x, initial_state=[h, c]), X, normal(BATCH, WIDTH), normal(BATCH, WIDTH, seed=1))


MASKED = {
    "lstm": lambda: layers.LSTM(WIDTH, return_sequences=True, return_state=True),
    "gru": lambda: layers.GRU(WIDTH, go_backwards=True),
    "simple": lambda: layers.SimpleRNN(WIDTH, return_sequences=True),
    "bidirectional": lambda: layers.Bidirectional(layers.GRU(WIDTH, return_sequences=True)),
}


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("name", MASKED)
def test_masks_with_gaps_anywhere(name):
    layer = MASKED[name]()
    built(layer)
    count = {"lstm": 2, "bidirectional": 2}.get(name, 1)

    def fn(x, mask):
        return layer(x, mask=mask, initial_state=[tf.tile(x[:, 0, i : i + 1], [1, WIDTH]) for i in range(count)])

    every_mask = (np.arange(16)[:, None] >> np.arange(4) & 1).astype(bool)
    calls = [(normal(*mask.shape, FEATURES), mask) for mask in (every_mask, every_mask[:3, :2], every_mask[:1, 1:])]
    specs = ANY_SIZE, tf.TensorSpec([None, None], tf.bool)
    plain, offloaded = function(fn, *specs), function(fn, *specs)
    expected = [plain(*call) for call in calls]
    with bridged():
        assert_close([offloaded(*call) for call in calls], expected)
        assert_offloaded()
        assert loops_folded() == 1 + (name == "bidirectional")


def test_stateful_layer_carries_its_state():
    layer = layers.LSTM(WIDTH, stateful=True)
    fn = built(layer)

    def three_calls():
        layer.reset_state()
        step = function(fn)
        return [step(X) for _ in range(3)], [state.numpy() for state in layer.states]

    expected = three_calls()
    with bridged():
        assert_close(three_calls(), expected)
        assert_offloaded()
        assert loops_folded() == 1


def test_weights_are_frozen_and_never_stale():
    layer = layers.GRU(WIDTH)
    fn = built(layer)
    with bridged():
        offloaded = function(fn)
        for weight in layer.weights:
            offloaded(X)
            weight.assign(weight * -0.5)
            assert_close(offloaded(X), fn(X))
        assert_offloaded()
        assert [edge.freezable for edge in clusters()[0].inputs if edge.kind == "variable"] == [True] * 3


def test_weights_are_read_between_the_writes_around_the_loop():
    layer = layers.LSTM(WIDTH)
    fn, kernel = built(layer), layer.cell.recurrent_kernel

    def rewriting(x, weights):
        kernel.assign(weights)
        first = fn(x)
        kernel.assign(weights * tf.reduce_sum(first))
        second = fn(x)
        kernel.assign(weights * 0)
        return first, second

    compare(rewriting, X, normal(*kernel.shape, seed=9))
    assert loops_folded() == 2


W, R, B = normal(FEATURES, 4 * WIDTH), normal(WIDTH, 4 * WIDTH), normal(4 * WIDTH)
sigmoid, tanh = tf.sigmoid, tf.tanh


def scan(cell, start=0, stride=1, go_on=lambda t, h: t < TURNS, read=lambda x, t: x[:, t], slot=lambda t: t):
    def fn(x):
        def body(t, h, c, outputs):
            h, c = cell(read(x, t), h, c)
            return t + stride, h, c, outputs.write(slot(t), h)

        states = [tf.constant(normal(BATCH, WIDTH, seed=seed)) for seed in (1, 2)]
        outputs = tf.TensorArray(tf.float32, TURNS, element_shape=[BATCH, WIDTH])
        t, h, c, outputs = tf.while_loop(lambda t, h, *_: go_on(t, h), body, [start, *states, outputs])
        return t, h, c, outputs.stack()

    return fn


def lstm(x, h, c, gate=sigmoid, squash=tanh, peep=lambda c: 0, bias=B):
    g, o, i, f = tf.split(tf.concat([h, x], 1) @ np.concatenate([R, W]) + bias, 4, 1)
    c = tanh(g) * gate(i) + c * gate(f + 1 + peep(c))
    return squash(c) * gate(o), c


def part(index, x, h=None, bias=True):
    columns = slice(index * WIDTH, (index + 1) * WIDTH)
    product = x @ (W if x.shape[1] == FEATURES else R)[:, columns]
    return (product + B[columns] if bias else product) + (0 if h is None else h @ R[:, columns])


def sliced_lstm(x, h, c):
    total = tf.matmul(h, R.T, transpose_b=True) + tf.nn.bias_add(x @ W, B)
    f, i, o = tf.split(sigmoid(total[:, WIDTH:]), [WIDTH, WIDTH, -1], -1)
    c = f * c + i * tanh(total[:, :WIDTH])
    return o * tanh(c), c


def gru(x, h, c, mix=lambda z, h, n: (1 - z) * h + z * n):
    r, z = sigmoid(part(0, x, h)), sigmoid(part(1, x, h))
    h = mix(z, h, tanh(part(2, x) + part(3, h) * r))
    return h, h


def gru_reset_before(x, h, c):
    r, z = sigmoid(part(0, x, h)), sigmoid(part(1, x, h))
    n = tanh(tf.concat([x, h * r], 1) @ normal(FEATURES + WIDTH, WIDTH))
    h = n + z * (h - n)
    return h, h


def with_autograph(x):
    h = c = tf.zeros([BATCH, WIDTH])
    outputs = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    for t in tf.range(TURNS):
        h, c = lstm(x[:, t, :], h, c)
        outputs = outputs.write(t, h)
    return outputs.stack()


CELLS = {
    "lstm": scan(lstm),
    "sliced_lstm": scan(sliced_lstm, read=lambda x, t: tf.gather(x, t, axis=1)),
    "gru": scan(gru),
    "gru_reset_before": scan(gru_reset_before),
    "fused_tanh": scan(lambda x, h, c: [tanh(tf.nn.bias_add(tf.concat([x, h], 1) @ normal(7, 4), B[:4]))] * 2),
    "autograph": tf.autograph.to_graph(with_autograph),
    "time_major": lambda x: scan(lstm, read=lambda x, t: x[t])(tf.transpose(x, [1, 0, 2])),
    "longer_input": lambda x: scan(lstm)(tf.concat([x, x], 1)),
}


@pytest.mark.parametrize("name", CELLS)
def test_cell_in_a_while_loop(name):
    check_whole(CELLS[name], X)


LOOK_ALIKES = {
    "other_gate": scan(lambda *a: lstm(*a, gate=tf.nn.softsign)),
    "other_activation": scan(lambda *a: lstm(*a, squash=tf.nn.relu)),
    "extra_op": scan(lambda *a: lstm(*a, squash=lambda c: tanh(c) * 2)),
    "peephole": scan(lambda *a: lstm(*a, peep=lambda c: c * B[:WIDTH])),
    "full_peephole": scan(lambda *a: lstm(*a, peep=lambda c: c @ R[:, :WIDTH])),
    "bias_by_row": scan(lambda *a: lstm(*a, bias=normal(BATCH, 4 * WIDTH))),
    "swapped_states": scan(lambda *a: lstm(*a)[::-1]),
    "old_cell_state": scan(lambda x, h, c: lstm(x, h, c, squash=lambda _: tanh(c))),
    "scaled_state": scan(lambda x, h, c: lstm(x, h * normal(BATCH, WIDTH), c)),
    "reversed_rows": scan(lambda x, h, c: lstm(x, h[::-1], c)),
    "gru_without_complement": scan(lambda *a: gru(*a, mix=lambda z, h, n: z * h + z * n)),
    "gru_other_constant": scan(lambda *a: gru(*a, mix=lambda z, h, n: z * h + (0.9 - z) * n)),
    "stride": scan(lstm, stride=2),
    "late_start": scan(lstm, start=1),
    "early_stop": scan(lstm, go_on=lambda t, h: t < TURNS - 1),
    "stop_by_data": scan(lstm, go_on=lambda t, h: (t < TURNS) & (tf.reduce_max(h) < 9)),
    "reads_backwards": scan(lstm, read=lambda x, t: x[:, TURNS - 1 - t]),
    "reads_behind": scan(lstm, read=lambda x, t: x[:, t + -1]),
    "uses_the_counter": scan(lstm, read=lambda x, t: x[:, t] + tf.cast(t, tf.float32)),
    "writes_one_slot": scan(lstm, slot=lambda t: 0),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alike_is_a_general_loop(name):
    check_general(LOOK_ALIKES[name], X)


def test_type_without_a_kernel_is_a_general_loop():
    x = X.astype(np.float64)
    check_general(built(layers.LSTM(WIDTH, dtype="float64"), x=x), x)


def test_body_that_scatters_into_a_variable_stays_a_loop():
    bias = tf.Variable(B)

    def fn(x):
        bias.assign(B)
        return scan(lambda *a: lstm(*a, bias=bias.scatter_nd_add([[0]], [0.25])))(x), bias.read_value()

    check_left(fn, X)


def test_training_runs_as_general_loops():
    layer = layers.LSTM(WIDTH)
    fn = built(layer)

    def gradients(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(fn(x) ** 2)
        return loss, tape.gradient(loss, layer.trainable_weights)

    check_general(gradients, X)


def test_recurrent_dropout_makes_a_general_loop():
    layer = layers.LSTM(WIDTH, recurrent_dropout=0.5, seed=1)
    built(layer)
    seed = layer.cell.seed_generator.state

    def fn(x):
        seed.assign([1, 0])
        return layer(x, training=True)

    check_general(fn, X)  # Keras draws the masks ahead of the loop.


def test_layer_within_a_loop_and_a_branch():
    fn = built(layers.GRU(FEATURES, return_sequences=True))

    def body(i, x):
        return i + 1, tf.cond(i % 2 == 0, lambda: fn(x), lambda: x * 2)

    compare(lambda x: tf.while_loop(lambda i, x: i < 3, body, [0, x]), X)
    assert loops_folded() == 2 and EMITTED


def test_loop_within_a_cell():
    def squash(c):
        return tf.while_loop(lambda i, c: i < 2, lambda i, c: (i + 1, tanh(c)), [0, c])[1]

    check_general(scan(lambda *a: lstm(*a, squash=squash)), X)


def test_counts_and_reasons_are_of_the_original_nodes():
    fn = built(layers.Bidirectional(layers.LSTM(WIDTH)))
    expected, seen = fn(X), compare(fn, X, min_cluster_size=40).nodes_seen
    names = set(clusters()[0].nodes)

    assert compare(fn, X, share=0, disabled_ops=["Tanh"]).nodes_seen == seen
    assert loops_folded() == 0 and any(op == "Tanh" and "disabled" in reason for _, op, reason in declined())
    with bridged(min_cluster_size=1000):
        assert_close(function(fn)(X), expected)
        assert (tfbridge.stats().clusters, tfbridge.stats().nodes_seen) == (0, seen)
        assert {name for name, _, reason in declined() if "min_cluster_size" in reason} == names
    assert not any("Loop" in op for op in tfbridge.supported_ops())


def test_policy_auto_checks_the_loop_against_tensorflow():
    fn = built(layers.LSTM(WIDTH))
    with bridged(policy="auto", min_cluster_size=3):
        offloaded = function(fn)
        tfbridge.warm_up(offloaded, X)
        assert_close(offloaded(X), fn(X))
        assert loops_folded() == 1 and tfbridge.stats().compilations == 1
        assert all("faster" in reason for reason in cluster_reasons())


@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU, layers.SimpleRNN])
def test_extreme_inputs(kind):
    layer = kind(WIDTH, return_sequences=True, return_state=True)
    fn = built(layer)
    plain, offloaded = function(fn, ANY_SIZE), function(fn, ANY_SIZE)
    ordinary = [X * scale for scale in (0, 1e-6, 30, 1e4, 1e15)]
    odd = [np.where(X > 1, np.float32(value), X) for value in (np.nan, np.inf, -np.inf, 3e38)] + [X[:0]]
    expected = [list(map(plain, inputs)) for inputs in (ordinary, odd)]
    with bridged():
        assert_close(list(map(offloaded, ordinary)), expected[0])
        assert_offloaded()
        assert_close(list(map(offloaded, odd)), expected[1])
        assert tfbridge.stats().tensorflow_runs == len(odd)
        layer.cell.bias.assign(layer.cell.bias * np.nan)
        assert np.isnan(function(fn)(X)[0]).all()


def test_errors_are_tensorflows():
    layer = layers.LSTM(WIDTH)
    built(layer)
    specs = ANY_SIZE, tf.TensorSpec([None, WIDTH])
    for fn in (lambda x, h: layer(x, initial_state=[h, h]), lambda x, h: scan(lstm)(x)[1] + h):
        for x, h in [(X[:, :0], normal(BATCH, WIDTH)), (normal(3, TURNS, FEATURES), normal(BATCH, WIDTH))]:
            try:
                expected = function(fn, *specs)(x, h)
            except tf.errors.InvalidArgumentError:
                expected = None
            with bridged():
                if expected is None:
                    with pytest.raises(tf.errors.InvalidArgumentError):
                        function(fn, *specs)(x, h)
                else:
                    assert_close(function(fn, *specs)(x, h), expected)
                assert loops_folded() == 1


def test_half_precision():
    compare(built(layers.LSTM(WIDTH, dtype="mixed_float16")), X, rtol=1e-2)
    assert loops_folded() == 1


def test_sessions_and_onednn():
    """In a process of its own, since both a Session and oneDNN change it for good."""
    source = """
        import sys
        import tensorflow as tf

        sys.path.insert(0, sys.argv[1])
        import test_recurrent_layers as t

        t.layers_emitted.__wrapped__(t.pytest.MonkeyPatch())
        for name in ("lstm", "gru", "gru_reset_before", "simple"):
            t.test_keras_layer_is_one_cluster(name)
        t.test_cell_in_a_while_loop("fused_tanh")

        with tf.Graph().as_default():
            x, bias = tf.compat.v1.placeholder(tf.float32, t.X.shape), tf.Variable(t.B)
            _, h, c, outputs = t.scan(lambda *a: t.lstm(*a, bias=bias))(x)
            total = tf.reduce_sum(outputs) + h * c

            def run():
                with tf.compat.v1.Session() as session:
                    session.run(bias.initializer)
                    fed = session.run(total, {x: t.X, h: t.normal(t.BATCH, t.WIDTH)})
                    return fed, session.run([h, outputs, total], {x: t.X})

            expected = run()
            with t.bridged():
                t.assert_close(run(), expected)
                t.assert_offloaded()
                assert t.loops_folded() == 2
    """
    run_script(source, Path(__file__).parent, env={"TF_ENABLE_ONEDNN_OPTS": "1"})
