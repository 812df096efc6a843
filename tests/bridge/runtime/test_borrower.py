"""One node does not cost a network its gain: it gets TensorFlow's kernel if its guard keeps failing, or it is slow."""

import dataclasses
import zipfile

import numpy as np
import onnx
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import (
    afford_everything,
    assert_close,
    bridged,
    clusters,
    decide_cluster_races,
    function,
    skip_call_races,
)
from support.cases import floats
from tfbridge.compile import node_times
from tfbridge.runtime import background, slow_ops
from tfbridge.translators import TRANSLATORS, tuning

BOXES = np.sort(np.abs(floats(1, 12, 1, 2, 2)) % 1, 3).reshape(1, 12, 1, 4)
TIED, DISTINCT = np.zeros((1, 12, 2), np.float32), floats(1, 12, 2)


def detect(scores):
    found = tf.image.combined_non_max_suppression(BOXES, tf.sigmoid(scores * 2), 5, 5)
    return found.nmsed_boxes * 2, found.nmsed_scores, found.valid_detections


def test_a_guard_that_keeps_failing_is_named_and_its_node_borrowed():
    expected = {id(each): function(detect)(each) for each in (TIED, DISTINCT)}
    with bridged(policy="always"):
        f = function(detect)
        for scores in [DISTINCT, *[TIED] * 8, DISTINCT]:
            assert_close(f(scores), expected[id(scores)])
        (cluster,) = tfbridge.report().clusters
        assert (cluster.backend_runs, cluster.tensorflow_runs, cluster.compilations) == (6, 4, 2)
        assert [cluster.ops[cluster.nodes.index(name)] for name in cluster.borrowed] == ["CombinedNonMaxSuppression"]
        said = "(CombinedNonMaxSuppression) needs scores that do not tie, which 4 of 5 calls did not have"
        assert said in cluster.failed_guards[0] and "with TensorFlow's kernel" in str(tfbridge.report())


def test_a_rare_failure_and_an_error_change_nothing():
    with bridged(policy="always"):
        f = function(detect)
        for scores in ([DISTINCT] * 40 + [TIED]) * 4:
            f(scores)
        g = function(lambda x, at: tf.gather(x, at) + 1)
        for _ in range(8):
            with pytest.raises(tf.errors.InvalidArgumentError):
                g(floats(3), np.int32([7]))
        assert [(each.compilations, each.borrowed) for each in clusters()] == [(1, {})] * 2
        assert [len(each.failed_guards) for each in clusters()] == [1, 0]


def test_a_race_that_a_guard_has_lost_is_held_again(monkeypatch):
    decide_cluster_races(monkeypatch), skip_call_races(monkeypatch)
    expected = function(detect)(TIED)
    with bridged(policy="auto"):
        f = function(detect)
        assert_close([tfbridge.warm_up(f, TIED) for _ in range(2)], [expected] * 2)
        tfbridge.reset_stats()
        assert_close(f(TIED), expected)
        assert tfbridge.stats().backend_runs == 1


def test_of_two_guards_the_first_that_fails_is_blamed():
    def fn(x):
        return tf.math.digamma(-tf.math.lgamma(x))

    x = np.float32([-0.5, -1.5])
    with bridged(policy="always"):
        f = function(fn)
        assert_close([f(x) for _ in range(12)], [fn(x)] * 12)
        assert [clusters()[0].nodes[name] for name in clusters()[0].borrowed] == ["Lgamma", "Digamma"]
        assert clusters()[0].compilations == 3 and tfbridge.stats().backend_runs == 4


def test_a_borrowed_node_may_give_a_size_from_the_data():
    def fn(scores):
        return tf.unique(tf.floor(scores * 2))

    calls = [np.where(np.arange(12) < count, floats(12), np.float32("nan")) for count in range(1, 9)]
    expected = list(map(function(fn), calls))
    with bridged(policy="always"):
        assert_close(list(map(function(fn), calls)), expected)
        assert clusters()[0].borrowed and tfbridge.stats().backend_runs == 4


@pytest.fixture
def times(monkeypatch):
    """Gives ONNX ops their microseconds, and any node a millisecond in TensorFlow, in place of the real times."""
    given, runs, in_tensorflow = {"Det": 9000.0, "whole gains": True}, node_times.runs, slow_ops._in_tensorflow

    def decided(*args):
        return [[span._replace(end=span.start + given.get(span.op, 1.0)) for span in run] for run in runs(*args)]

    def slow_sine(b, x):
        return b.Sin(x) + b.op("Det", b.full([*x.shape, 1, 1], b.unsqueeze(x, 2, 3), x.dtype) * 0, shape=x.shape)

    monkeypatch.setitem(TRANSLATORS, "Sin", dataclasses.replace(TRANSLATORS["Sin"], function=slow_sine))
    monkeypatch.setattr(node_times, "runs", decided)
    monkeypatch.setattr(slow_ops, "_in_tensorflow", lambda *args: [1e-3 for _ in in_tensorflow(*args)])
    monkeypatch.setattr(slow_ops, "is_faster", lambda *_: given["whole gains"])
    monkeypatch.setattr(tuning, "SHORTEST_PROFILED", 0)
    decide_cluster_races(monkeypatch), skip_call_races(monkeypatch)
    return given


W = floats(8, 8)


def network(x):
    return tf.tanh(tf.sin(x @ W) @ W)


@pytest.mark.parametrize(("microseconds", "gains", "borrowed"), [(9000, True, 1), (9000, False, 0), (1100, True, 0)])
def test_a_warm_up_finds_a_slow_op_by_timing(times, microseconds, gains, borrowed):
    times.update({"Det": microseconds, "whole gains": gains})
    with bridged(policy="auto"):
        f = function(network, tf.TensorSpec([None, 8]))
        for rows in (2, 3, 4):
            assert_close([tfbridge.warm_up(f, floats(rows, 8)), f(floats(rows, 8))], [network(floats(rows, 8))] * 2)
        assert list(clusters()[0].borrowed) == ["Sin"] * borrowed and clusters()[0].engine == "cpu"


def test_a_hot_cluster_is_searched_in_the_background(times, monkeypatch):
    afford_everything(monkeypatch), monkeypatch.setattr(tuning, "CALLS_TO_FIRST_LOOK", 8)
    with bridged(policy="auto", wrap_calls=False):
        f = function(network)
        for _ in range(30):
            assert_close(f(floats(2, 8)), network(floats(2, 8))), background.wait()
        assert (list(clusters()[0].borrowed), clusters()[0].engine, clusters()[0].compilations) == (["Sin"], "cpu", 2)


def test_a_cache_entry_that_names_a_kernel_with_an_effect_is_rebuilt(tmp_path):
    def fn(x, n):
        return tf.while_loop(lambda i, _: i < n, lambda i, x: (i + 1, tf.math.bessel_i0e(x)), (0, x))[1]

    def compilations():
        with bridged(cache_dir=tmp_path):
            assert_close(function(fn)(floats(3), np.int32(1)), tf.math.bessel_i0e(floats(3)))
            assert tfbridge.stats().backend_runs == 1
            return tfbridge.stats().compilations

    assert [compilations(), compilations()] == [1, 0]
    (path,) = tmp_path.iterdir()
    with zipfile.ZipFile(path) as entry:
        files = {name: entry.read(name) for name in entry.namelist()}
    old, new = (onnx.AttributeProto(ints=name).SerializeToString() for name in (b"BesselI0e", b"WriteFile"))
    with zipfile.ZipFile(path, "w") as entry:
        for name, content in files.items():
            entry.writestr(name, content.replace(old, new))
    assert compilations() == 1


def test_a_seeded_program_borrows_what_it_borrowed_before(times):
    tf.random.set_seed(0)
    with bridged(policy="auto"):
        for microseconds in (9000, 1):
            times["Det"] = microseconds
            assert_close(tfbridge.warm_up(function(network), floats(2, 8)), network(floats(2, 8)))
        assert [list(each.borrowed) for each in clusters()] == [["Sin"]] * 2
