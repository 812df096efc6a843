import json
import logging
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import bridged, clusters, declined, function, run_script
from tfbridge import logs


def split(x):
    hidden = tf.tanh(x * 2.0, name="first")
    return tf.exp(hidden + tf.random.shuffle(x, name="noise")) * tf.math.lgamma(hidden, name="gamma")


@pytest.mark.parametrize("policy", ["auto", "always"])
def test_explanation_is_what_the_bridge_then_does(x, policy):
    settings = {"policy": policy, "min_cluster_size": 2, "disabled_ops": "Lgamma"}
    traced = tf.function(split)
    explanation = tfbridge.explain(traced, x, **settings)
    with bridged(**settings):
        tfbridge.warm_up(traced, x)
        assert [each.nodes for each in explanation.clusters] == [list(each.nodes) for each in clusters()]
        assert sorted((each.name, each.op, each.reason) for each in explanation.declined) == sorted(declined())
        stats = tfbridge.stats()
    assert (explanation.nodes_seen, explanation.nodes_offloaded) == (stats.nodes_seen, stats.nodes_offloaded)
    assert "gamma" in [each.name for each in explanation.declined]


def test_every_kind_of_function(model, x, saved_model):
    ran = tf.function(lambda x: model(x))
    ran(x)
    for fn in (model, ran, ran.get_concrete_function(x), lambda x: model(x)):
        (cluster,) = tfbridge.explain(fn, x, policy="always").clusters
        assert "Softmax" in cluster.ops and cluster.backend == "cpu"
        assert [(each.dtype, each.shape) for each in cluster.outputs] == [("float32", (2, 3))]
    assert tfbridge.explain(model).clusters[0].outputs[0].shape == (None, 3)
    loaded = tf.saved_model.load(str(saved_model))
    signature, right = loaded.signatures["serving_default"], np.ones((2, 3), np.float32)
    for call in [(signature, x, right), (signature, {"right": right, "left": x}), (signature,), (loaded,)]:
        assert tfbridge.explain(*call).nodes_offloaded == 3


def test_every_kind_of_argument(x):
    def fn(batch, ragged, scale, mode):
        return tf.exp(batch["a"][0] * batch["a"][1] * scale) if mode == "exp" else ragged

    args = {"a": [x, tf.TensorSpec([None, 4])]}, tf.ragged.constant([[1], []]), 3.0, "exp"
    assert "Exp" in tfbridge.explain(fn, *args, policy="always").clusters[0].ops
    with_defaults = tf.function(lambda a, b=x, *, power=2: (a + b) ** power)
    assert len(tfbridge.explain(with_defaults, x, policy="always").clusters[0].inputs) == 2
    assert tfbridge.explain(lambda x: x, x).nodes_seen == tfbridge.explain(lambda: None).nodes_seen == 0
    with pytest.raises(TypeError, match="fn is a str"):
        tfbridge.explain("model.keras", x)
    with pytest.raises(ValueError, match="policy is 'fast'"):
        tfbridge.explain(split, x, policy="fast")


@pytest.mark.parametrize("enabled", [False, True])
def test_nothing_runs_and_nothing_changes(x, enabled, tmp_path):
    total, calls = tf.Variable(0.0), []

    def step(x):
        tf.numpy_function(lambda: calls.append(1), [], [])
        return total.assign_add(tf.reduce_sum(tf.exp(x)))

    with bridged():
        if not enabled:
            tfbridge.disable()
        assert tfbridge.explain(step, x, policy="always", min_cluster_size=1).clusters[0].assignments
        for call in (tfbridge.freeze, lambda fn, x: tfbridge.export(fn, tmp_path / "m.onnx", x)):
            with pytest.raises(tfbridge.NotOffloadable):
                call(step, x)
            call(tf.exp, x)
        assert not calls and tfbridge.verify(step, x).nodes_offloaded == 2
        assert (tfbridge.is_enabled(), tfbridge.stats(), total.numpy()) == (enabled, tfbridge.Stats(), 0)
        assert tfbridge.report().graphs == 0


def test_other_threads_keep_their_own_graphs(x):
    found = []
    with bridged():
        worker = threading.Thread(target=lambda: found.extend(tfbridge.explain(tf.sin, x) for _ in range(8)))
        worker.start()
        for _ in range(8):
            function(tf.cos)(x)
        worker.join()
        assert [each.clusters[0].ops for each in found] == [["Sin"]] * 8
        assert [each.ops for each in tfbridge.report().clusters] == [["Cos"]] * 8


def test_a_disabled_op_stays_out_when_grappler_fuses_it(model, x):
    assert not tfbridge.explain(lambda x: tf.sin(tf.tanh(x)), x, disabled_ops="Tanh", min_cluster_size=1).clusters
    left = tfbridge.explain(model, x, disabled_ops="MatMul", min_cluster_size=1).declined
    assert sum("MatMul" in each.op for each in left) == 2


def test_text_html_and_json(x):
    explanation = tfbridge.explain(
        lambda x: tf.sin(tf.sin(tf.exp(x * 2) + 1) * x), x, disabled_ops="Sin", policy="always", min_cluster_size=1
    )
    (row,) = (line for line in str(explanation).splitlines() if "disabled_ops" in line)
    assert row.startswith("2 ") and "2 Sin" in row and "float32[2,4]" in str(explanation)
    assert json.loads(explanation.to_json()) == explanation.to_dict()
    assert explanation.to_dict()["nodes_offloaded"] == 4
    explanation.declined.append(type(explanation.declined[0])("<script>", "<b>", "a & b"))
    page = explanation._repr_html_()
    assert "<table" in page and "&lt;script&gt;" in page and "<script>" not in page and "<b>" not in page


def test_report_has_each_cluster_s_activity(model, x):
    with bridged(wrap_calls=False):
        call = function(model)
        call(x), call(x)
        with tfbridge.disabled():
            call(x)
        (cluster,) = tfbridge.report().clusters
        assert (cluster.engine, cluster.calls, cluster.backend_runs, cluster.compilations) == ("cpu", 3, 2, 1)
        assert cluster.backend_ms > 0 and cluster.tensorflow_ms > 0 and cluster.copies_to_backend == 0
        assert "2 x " in str(tfbridge.report())
        del call
        assert tfbridge.report().to_dict()["clusters"][0]["calls"] == 3


def test_placement_log(x, caplog):
    with caplog.at_level(logging.INFO):
        with bridged():
            function(split)(x)
        assert not [each for each in caplog.records if each.name.startswith("tfbridge") and "engines" not in each.name]
        with bridged(log="placement"):
            function(split)(x)
    logs.configure(frozenset())
    (message,) = (each.getMessage() for each in caplog.records if each.name == "tfbridge.placement")
    assert "offloaded" in message and "RandomShuffle" in message


def test_xla_is_explained_and_warned_of_once(x, monkeypatch):
    monkeypatch.setattr(logs, "_warned", set())
    explanation = tfbridge.explain(tf.function(lambda x: tf.exp(x) + 1, jit_compile=True), x)
    assert explanation.nodes_offloaded == 2
    explanation = tfbridge.explain(tf.function(lambda x: x + tf.random.normal([4]) * 2, jit_compile=True), x)
    assert not explanation.clusters and "jit_compile=False" in explanation.declined[0].reason
    compiled = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    compiled.compile(loss="mse", jit_compile=True)
    with bridged(), pytest.warns(tfbridge.BridgeWarning, match="jit_compile=False") as warnings:
        compiled.predict(x, verbose=0), compiled.evaluate(x, x[:, :2], verbose=0)
    assert sum(each.category is tfbridge.BridgeWarning for each in warnings) == 1


def test_an_eager_program_is_told_at_exit():
    done = run_script("import tfbridge, tensorflow as tf; tfbridge.enable(); tf.ones(3) * 2")
    assert done.stderr.count("no graph reached the bridge") == 1 and "tf.function" in done.stderr


def test_the_lists_and_the_gradient_of_a_loop_that_stays_name_its_cause():
    @tf.custom_gradient
    def culprit(x):
        return tf.numpy_function(np.sin, [x], tf.float32, name="culprit"), lambda dy: dy * 2

    def fn(xs):
        with tf.GradientTape() as tape:
            tape.watch(xs)
            y = tf.map_fn(lambda x: tf.exp(culprit(x)), xs)
        return tape.gradient(y, xs)

    report = tfbridge.explain(fn, tf.ones([4, 2]), policy="always", min_cluster_size=1)
    following = [node for node in report.declined if node.op.startswith(("TensorList", "Merge"))]
    assert len(following) > 10 and all("/culprit (PyFunc)" in node.reason for node in following)
    cause, follower, *_ = report.tables()[-1].rows
    assert cause[2] == "1 PyFunc" and follower[1].startswith("-> ")
