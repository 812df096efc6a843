"""`profile`. No test asserts a time, only how times relate by construction."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.dumps import split_model
from tfbridge.diagnostics import profiling, timelines
from tfbridge.diagnostics.profiles import NodeTime, Part
from tfbridge.diagnostics.timelines import Span
from tfbridge.records import ClusterRecord, GraphRecord
from tfbridge.settings import Settings

STRICT = {"policy": "strict", "min_cluster_size": 1}


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(profiling, "_ROUND_SECONDS", 0)


def test_the_parts_add_up_and_the_variables_stay(tmp_path):
    model, x = split_model()
    function = tf.function(model)
    before = [each.numpy() for each in function.get_concrete_function(x).variables]
    found = tfbridge.profile(function, x.numpy(), **STRICT)
    np.testing.assert_equal([each.numpy() for each in function.get_concrete_function(x).variables], before)
    assert not tfbridge.is_enabled()
    assert sum(part.ms for part in found.parts) == pytest.approx(found.ms)
    assert {part.kind for part in found.parts} == {"dispatch", "copies", "cluster", "op"}
    clusters = [part for part in found.parts if part.kind == "cluster"]
    assert [part.what for part in clusters] == ["cpu", "cpu"]
    assert all(sum(node.ms for node in part.nodes) == pytest.approx(part.ms) for part in clusters)
    assert {"encoder", "head"} <= {node.layer for part in clusters for node in part.nodes}
    assert next(part for part in found.parts if part.name == "volume").reason
    assert "What would help most" in str(found).splitlines()[-1] and "<table>" in found._repr_html_()
    assert json.loads(found.to_json()).keys() == {"function", "ms", "calls", "parts", "advice", "most_gain"}
    events = json.loads(found.write_trace(tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"volume", "encoder/project", *(part.name for part in clusters)} <= {event["name"] for event in events}


def test_under_the_shipped_settings_a_python_function_is_a_part():
    found = tfbridge.profile(lambda x: tf.numpy_function(np.sort, [x], tf.float32, name="mine"), tf.ones([9]))
    assert {part.name for part in found.parts} == {"mine", "dispatch"}


def test_the_command(saved_model, as_json, tmp_path):
    result = as_json("profile", saved_model, "--trace", tmp_path / "my trace.json")
    assert sum(part["ms"] for part in result["parts"]) == pytest.approx(result["ms"])
    assert json.loads((tmp_path / "my trace.json").read_text())["traceEvents"]


def test_it_needs_values():
    with pytest.raises(TypeError, match="needs values"):
        tfbridge.profile(tf.tanh, tf.TensorSpec([2]))


def test_a_moment_is_counted_once_and_not_for_an_op_that_waits():
    spans = [Span("call", "StatefulPartitionedCall", 0, 0, 10), Span("a", "Svd", 1, 2, 6), Span("b", "Svd", 2, 4, 8)]
    assert timelines.shares(spans) == {("call", "StatefulPartitionedCall"): 4, ("a", "Svd"): 3, ("b", "Svd"): 3}


@pytest.mark.parametrize(
    ("other", "words", "ms"),
    [
        (Part("b", "op", "Svd", 3, "why"), "a and 1 more (Svd)", 6),
        (Part("c", "cluster", "cpu", 9, None, [NodeTime("x/y", "x", 7), NodeTime("z", "z", 2)]), "in x, in c", 7),
        (Part("copies", "copies", "", 2), "larger calls", 4),
    ],
)
def test_the_advice_is_about_the_largest_kind_of_work(other, words, ms):
    parts = [Part("dispatch", "dispatch", "", 4), Part("a", "op", "Svd", 3, "why"), other]
    advice, about = profiling._advice(parts, Settings())
    assert words in advice and about == ms


def test_what_tensorflow_runs_within_a_cluster_is_counted_in_it():
    cluster = ClusterRecord("c", "cpu", {"loop/mul": "Mul"})
    spans = [
        Span("c", "TfbridgeCluster", 0, 0, 10),
        Span("x/tfbridge_loop/loop/mul", "Mul", 1, 1, 9),
        Span("left", "Svd", 0, 10, 14),
    ]
    graph = GraphRecord(0, [cluster], [("left", "Svd", "why")])
    left, inside = profiling._parts(profiling._Timing(1, 1, {"c": 0.5}), spans, graph, {})
    assert (left.name, left.ms, left.reason) == ("left", 0.004, "why")
    assert inside.ms == 0.5 and inside.layers() == [("loop", 0.5)]
    bypassed = profiling._parts(profiling._Timing(1, 1, {}), spans, graph, {})
    assert [part.what for part in bypassed] == ["Mul", "Svd"]
