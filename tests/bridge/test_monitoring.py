"""What a server or a project's own tests can watch: counters, the log of engines, and the pytest plugin."""

import logging
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import bridged, decide_call_races, decide_cluster_races, function
from tfbridge.translators import TRANSLATORS

X = np.linspace(0, 1, 64 * 64, dtype=np.float32).reshape(64, 64)


def sabotage(monkeypatch, op, translator):
    monkeypatch.setitem(TRANSLATORS, op, replace(TRANSLATORS[op], function=translator))


@pytest.mark.filterwarnings("ignore::tfbridge.BridgeWarning")
def test_policy_checked_finds_a_difference_in_a_late_call(monkeypatch):
    sabotage(monkeypatch, "Abs", lambda b, x: x + 0)
    with bridged(policy="checked"):
        fn = function(lambda x: tf.abs(x) * 2)
        for _ in range(5):
            tfbridge.warm_up(fn, X)
        assert (tfbridge.stats().backend_runs, tfbridge.stats().differences) == (5, 0)
        np.testing.assert_array_equal(fn(-X), X * 2)
        assert (tfbridge.stats().differences, tfbridge.stats().faults) == (1, 0)


@pytest.mark.filterwarnings("ignore::tfbridge.BridgeWarning")
def test_faults_and_guard_fallbacks_are_counted(monkeypatch):
    sabotage(monkeypatch, "Abs", lambda b, x: b.guard(x >= 0) or x + 0)
    sabotage(monkeypatch, "Cosh", lambda b, x: 1 / 0)
    with bridged(policy="always"):
        fn = function(lambda x: tf.abs(x) * 2)
        fn(X), fn(-X), fn(-X)
        function(lambda x: tf.cosh(tf.cast(x, tf.float64)))(X)
        stats = tfbridge.stats()
        assert (stats.guard_fallbacks, stats.faults, stats.differences) == (2, 1, 0)
        tfbridge.reset_stats()
        assert tfbridge.stats() == tfbridge.Stats()


def test_changes_of_engine_are_logged_at_info(monkeypatch, caplog):
    decide_cluster_races(monkeypatch, 1e-4), decide_call_races(monkeypatch, 1e-4)
    with bridged(policy="auto"), caplog.at_level(logging.INFO):
        tfbridge.warm_up(function(lambda x: tf.tanh(x @ x) + 1), X)
    cluster, whole = (each.getMessage() for each in caplog.records if each.name == "tfbridge.engines")
    assert cluster.endswith("now runs in cpu") and "now takes the direct path" in whole


THEIR_TESTS = """
import dataclasses, pytest, tensorflow as tf
from tfbridge.translators import TRANSLATORS

TRANSLATORS["Abs"] = dataclasses.replace(TRANSLATORS["Abs"], function=lambda b, x: x + 0)

def test_right():
    assert tf.function(lambda x: tf.abs(x) * 2)(tf.constant(3.0)) == 6

def test_wrong():
    assert tf.function(lambda x: tf.abs(x) * 3)(tf.constant(-3.0)) == 9
"""


def run_pytest(folder, source, *options):
    (folder / "test_theirs.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-p", "tfbridge.pytest_plugin", *options]
    flags = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=folder, env=flags, capture_output=True, text=True, timeout=300).stdout


def test_the_plugin_fails_the_test_in_which_the_backend_differs(tmp_path):
    out = run_pytest(tmp_path, THEIR_TESTS, "--tfbridge")
    assert "1 failed, 1 passed" in out and "FAILED test_theirs.py::test_wrong" in out, out
    assert "tfbridge: the backend differs from TensorFlow in" in out and "the backend answered 1 calls" in out


def test_the_plugin_does_nothing_unasked(tmp_path):
    out = run_pytest(tmp_path, "import sys\ndef test_it():\n    assert 'tensorflow' not in sys.modules")
    assert "1 passed" in out and "tfbridge:" not in out, out
