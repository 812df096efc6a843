"""`warm_up` covers a range of sizes, a whole SavedModel, and any number of new weights."""

import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, bridged, decide_cluster_races, function, skip_call_races
from support.cases import floats
from tfbridge import logs
from tfbridge.runtime import background


@pytest.fixture(autouse=True)
def winning(monkeypatch):
    decide_cluster_races(monkeypatch), skip_call_races(monkeypatch)
    monkeypatch.setattr(logs, "_warned", set())


def assert_ready(call, fn, inputs):
    tfbridge.reset_stats()
    for x in inputs:
        assert_close(call(x), fn(x))
    stats = tfbridge.stats()
    assert (stats.graphs, stats.compilations, stats.backend_runs) == (0, 0, len(inputs))


def test_every_size_in_the_ranges_is_ready():
    w = tf.Variable(floats(8, 8))

    def fn(x):
        return tf.reduce_mean(tf.tanh(x @ w), 1)

    with bridged(policy="auto"):
        f, spec = function(fn), tf.TensorSpec([None, None, 8])
        assert tfbridge.warm_up(f, spec, open_sizes={0: range(1, 17), 1: range(4, 100)}) is None
        assert_ready(f, fn, [floats(*sizes, 8) for sizes in [(1, 4), (3, 50), (16, 4), (1, 99), (7, 7)]])
        with pytest.raises(ValueError, match=r"open_sizes has \(1, 8\); give a range"):
            tfbridge.warm_up(f, spec, open_sizes=(1, 8))


def test_a_saved_model_is_warmed_up_but_for_signatures_with_effects(tmp_path):
    module, spec = tf.Module(), [tf.TensorSpec([None, 8], name="x")]
    module.w = w = tf.Variable(floats(8, 8))
    signatures = {
        "serve": tf.function(lambda x: tf.tanh(x @ w), spec),
        "train": tf.function(lambda x: w.assign_add(tf.matmul(x, x, transpose_a=True)), spec),
        "decode": tf.function(lambda x: tf.io.decode_png(x), [tf.TensorSpec([], tf.string, "x")]),
    }
    tf.saved_model.save(module, str(tmp_path), signatures)
    loaded = tf.saved_model.load(str(tmp_path))
    with bridged(policy="auto"):
        with pytest.warns(tfbridge.BridgeWarning) as caught:
            tfbridge.warm_up(loaded, open_sizes=range(1, 33))
        assert {str(each.message).split()[2] for each in caught if each.category is tfbridge.BridgeWarning} == {
            "train",
            "decode",
        }
        serve = loaded.signatures["serve"]
        assert_ready(lambda x: serve(x=x), lambda x: tf.tanh(x @ w), [floats(rows, 8) for rows in (1, 5, 32)])


@pytest.mark.parametrize("calls_between", [0, 3])
def test_each_reload_of_the_weights_is_compiled_in(calls_between):
    w, x = tf.Variable(floats(8, 8)), floats(2, 8)
    with bridged(policy="auto"):
        f = function(lambda x: tf.tanh(x @ w))
        for reload in range(1, 14):
            w.assign(floats(8, 8, seed=reload))
            [f(x) for _ in range(calls_between)], background.wait(), tfbridge.reset_stats()
            assert_close([tfbridge.warm_up(f, x), f(x)], [tf.tanh(x @ w)] * 2)
            assert (tfbridge.stats().compilations, tfbridge.stats().backend_runs) == (1, 2)
