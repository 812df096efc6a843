"""A backend with memory of its own: what is copied, what is not, and that the answers stay TensorFlow's."""

import gc
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support import bridge
from support.bridge import assert_close, assert_offloaded, clusters, declined, function, run_script
from support.cases import assert_same, floats, ints
from support.devices import DEVICE_BACKEND, require
from tfbridge.native.core import library
from tfbridge.runtime import routes

bridged = partial(bridge.bridged, backend=DEVICE_BACKEND)
compare = partial(bridge.compare, backend=DEVICE_BACKEND)

X, W = floats(4, 32), floats(32, 32, seed=1) / 8
SIZE = X.nbytes


@pytest.fixture(autouse=True)
def device():
    assert require(DEVICE_BACKEND).device.memory, "TEST_BACKEND must name a backend with memory of its own"


def traffic(fn, *args):
    """The call's result, and the bytes that it copied up and down."""
    tfbridge.reset_stats()
    result = fn(*args)
    stats = tfbridge.stats()
    assert stats.backend_runs and not stats.tensorflow_runs, bridge.cluster_reasons()
    return result, (stats.bytes_to_backend, stats.bytes_to_tensorflow)


def mirrored():
    gc.collect()
    return library.core().tfbridge_mirrored_bytes()


def recurrence():
    state, w = tf.Variable(np.zeros_like(X)), tf.Variable(W)
    return state, function(lambda x: state.assign(tf.tanh(state @ w + x)))


def test_a_network_gives_tensorflows_answers():
    kernel, dense = tf.Variable(floats(3, 3, 3, 8)), tf.Variable(floats(8, 5))

    def network(images):
        features = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(images, kernel, 1, "SAME") + 0.5), 2, 2, "VALID")
        return tf.nn.softmax(tf.reduce_mean(features, [1, 2]) @ dense / 8)

    compare(network, floats(2, 8, 8, 3))


def test_weights_go_up_once_uncounted_and_inputs_on_every_call():
    w, x = tf.Variable(W), tf.constant(X)
    with bridged():
        fn = function(lambda x: tf.tanh(x @ w))
        for _ in range(3):
            result, copied = traffic(fn, x)
            assert_close(result, np.tanh(X @ W))
            assert copied == (SIZE, SIZE)
            assert (tfbridge.stats().copies_to_backend, tfbridge.stats().copies_to_tensorflow) == (1, 1)


def test_state_stays_on_the_device_until_tensorflow_changes_it():
    changes = {
        2: lambda state: state.assign(X),
        4: lambda state: state.assign_add(X),
        6: lambda state: tf.raw_ops.ResourceApplyGradientDescent(var=state.handle, alpha=0.5, delta=X),
        8: lambda state: state[0].assign(X[1]),
    }
    with bridged():
        state, step = recurrence()
        history = []
        for call in range(9):
            if call in changes:
                changes[call](state)
            expected = np.tanh(state.numpy() @ W + X)
            result, copied = traffic(step, X)
            assert copied == (2 * SIZE if call in (0, *changes) else SIZE, SIZE), call
            assert_close(state, expected)
            history.append((result, expected))
        assert_close(*zip(*history))


def test_a_variable_that_is_not_compiled_in_goes_up_once_for_each_value():
    w = tf.Variable(W)
    with bridged():
        fn = function(lambda x: tf.tanh(x @ w))
        fn(X)
        for scale in (2, 3):
            w.assign(W * scale)
            assert traffic(fn, X)[1] == (SIZE + W.nbytes, SIZE)
        result, copied = traffic(fn, X)
        assert copied == (SIZE, SIZE)
        assert_close(result, np.tanh(X @ W * 3))


def test_another_clusters_output_does_not_go_up_again():
    with bridged():
        first, second = function(lambda x: tf.tanh(x @ W)), function(lambda y: y * y + 1)
        y = first(X)
        for view, uploaded in ((y, 0), (tf.reshape(y, [8, 16]), 0), (y[:2], SIZE // 2), (y + 1, SIZE)):
            result, copied = traffic(second, view)
            assert copied[0] == uploaded
            assert_close(result, view.numpy() ** 2 + 1)
        del first  # Its memory goes with it.
        gc.collect()
        result, copied = traffic(second, y)
        assert copied[0] == SIZE
        assert_close(result, y.numpy() ** 2 + 1)


def test_an_op_that_could_work_in_place_does_not_spoil_a_mirror():
    def fn(x):
        return tf.nn.relu(tf.tanh(x @ W)) @ W

    compare(fn, X, share=0.6, disabled_ops="Relu")
    assert len(clusters()) == 2


@pytest.mark.parametrize("use_resource", [True, False])
def test_v1_buffers_that_are_written_in_place_go_up_again(use_resource):
    memory = np.zeros(W.size + 16, np.float32)
    fed = memory[-memory.ctypes.data % 64 // 4 :][: W.size].reshape(W.shape)  # Aligned, so that it is not copied.
    with bridged(), tf.Graph().as_default(), tf.compat.v1.Session() as session:
        w, x = tf.compat.v1.Variable(W, use_resource=use_resource), tf.compat.v1.placeholder(tf.float32, W.shape)
        assign, grow, out = w.assign(x).op, w.assign_add(x).op, tf.tanh(x @ w)
        for scale in (1, 2, 3, 4):
            fed[:] = W * scale
            session.run(assign, {x: fed})
            assert_close(session.run(out, {x: fed}), np.tanh(fed @ fed))
        session.run(grow, {x: W})
        assert_close(session.run(out, {x: W}), np.tanh(W @ W * 5))
        assert traffic(session.run, out, {x: W})[1][0] == W.nbytes * (1 if use_resource else 2)


def test_mirrors_are_bounded_and_go_with_their_cluster(monkeypatch):
    before = mirrored()
    with bridged():
        step = recurrence()[1]
        kept = [step(X) for _ in range(20)]
        assert 0 < mirrored() - before <= 2 * SIZE
        del step
        assert mirrored() == before
        monkeypatch.setattr(routes, "MIRROR_BYTES", SIZE - 1)
        step = recurrence()[1]
        for expected in kept[:3]:
            result, copied = traffic(step, X)
            assert copied == (2 * SIZE, SIZE) and mirrored() < SIZE
            assert_close(result, expected)


def test_each_copy_is_logged(caplog):
    with bridged(log="copies"), caplog.at_level(logging.INFO, "tfbridge.copies"):
        step = recurrence()[1]
        step(X), step(X)
        stats = tfbridge.stats()
    pattern = rf"{clusters()[0].name}: (\S+) to (backend|TensorFlow), {SIZE} bytes: .+"
    lines = [re.fullmatch(pattern, r.getMessage()).groups() for r in caplog.records if r.name == "tfbridge.copies"]
    assert len(lines) == stats.copies_to_backend + stats.copies_to_tensorflow == 5
    assert lines[3:] == [(clusters()[0].inputs[-1].name, "backend"), (clusters()[0].outputs[0].name, "TensorFlow")]


def test_an_op_without_a_kernel_on_the_device_is_declined_with_a_reason():
    def fn(x, boxes):
        return tf.tanh(x @ W), tf.unique(boxes)[0]

    compare(fn, X, floats(6), share=0.5)
    assert [op for _, op, reason in declined() if f"backend {DEVICE_BACKEND} has no" in reason] == ["Unique"]


def test_sizes_may_change_and_a_failed_guard_gives_tensorflows_error():
    def fn(x, rows):
        return tf.reshape(tf.gather(x @ W, rows), [-1, 2]) + 1

    with bridged():
        traced = function(fn, tf.TensorSpec([None, 32]), tf.TensorSpec([None], tf.int32))
        for count in (2, 3, 5):
            x, rows = floats(count, 32), ints(count + 1, low=0, high=count)
            assert_close(traced(x, rows), fn(x, rows))
        assert_offloaded()
        assert tfbridge.stats().compilations == 2
        with pytest.raises(tf.errors.InvalidArgumentError, match="is not in"):
            traced(x, rows - 9)


def test_empty_tensors_cost_no_copy():
    with bridged():
        result, copied = traffic(function(lambda x, y: (tf.tanh(x @ W), tf.exp(y) + 1)), X, np.zeros((0, 3), "f"))
        assert_close(result, (np.tanh(X @ W), np.zeros((0, 3), "f")))
        assert copied == (SIZE, SIZE)


def test_threads_may_compile_run_and_free_at_once():
    def work(seed):
        x, expected = floats(4, 32, seed=seed), np.zeros_like(X)
        step = recurrence()[1]
        for _ in range(10):
            expected = np.tanh(expected @ W + x)
            assert_close(shared(step(x)), expected @ W)

    with bridged(), ThreadPoolExecutor(4) as pool:
        shared = function(lambda y: y @ W)
        list(pool.map(work, range(8)))
        assert_offloaded()


def test_the_example_uploads_only_its_input_and_exits_cleanly_while_a_thread_uses_the_device():
    source = """
        import runpy, sys, threading
        runpy.run_path(sys.argv.pop(), run_name="__main__")
        import tensorflow as tf
        state, started = tf.Variable(tf.ones([8, 8])), threading.Event()
        step = tf.function(lambda: state.assign(tf.tanh(state @ state)), autograph=False)
        def forever():
            while True:
                step()
                started.set()
        threading.Thread(target=forever, daemon=True).start()
        started.wait()
    """
    example = Path(__file__).parents[3] / "examples" / "streaming_state.py"
    done = run_script(source, example, env={"TFBRIDGE_BACKEND": DEVICE_BACKEND})
    uploads = [int(count) for count in re.findall(r"(\d+) to the backend", done.stdout)]
    assert uploads == [2, 1, 1, 2, 1]


@pytest.mark.parametrize("source", ["input", "variable", "square root", "division"])
def test_a_nan_survives_kernels_that_would_drop_it(source):
    spoiled = np.where(X > 1, np.nan, X)
    v = tf.Variable(spoiled if source == "variable" else X)
    inner = {"square root": tf.sqrt, "division": lambda x: tf.maximum(x, 0) / (x + tf.abs(x))}.get(source, tf.negative)

    def fn(x):
        return tf.nn.relu(inner(x) + v)

    x = spoiled if source == "input" else X
    with bridged():
        traced = function(fn)
        result = traced(x)
        assert np.isnan(result).any() and tfbridge.stats().nodes_offloaded == tfbridge.stats().nodes_seen
        assert_close(result, fn(x))
        v.assign(X)
        assert_close(traffic(traced, np.abs(X))[0], fn(np.abs(X)))


def test_small_results_keep_their_precision():
    x = np.concatenate([np.geomspace(1e-30, 3, 200), -np.geomspace(1e-3, 1, 50)]).astype(np.float32)
    with bridged():
        result = traffic(function(lambda x: (tf.tanh(x), tf.math.erf(x))), x)[0]
    assert_same(result, (tf.tanh(x), tf.math.erf(x)))


def test_what_the_device_would_get_wrong_stays_right():
    def fn(x, big):
        images = tf.reshape(x, [2, 4, 8, 2])
        return x[::-1, ::-2], tf.image.resize(images, [8, 6]), tf.cast(big, tf.float32), big + 1, tf.sin(x * 1e9)

    arguments = X, np.array([2**40 + 1, -(2**33)])
    with bridged():
        assert_close(function(fn)(*arguments), fn(*arguments))
        assert tfbridge.stats().backend_runs
