"""Flags, keywords and the functions that change them."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, bridged, clusters, declined, function
from support.cases import floats
from tfbridge import api, logs, settings


@pytest.fixture(autouse=True)
def untouched(monkeypatch):
    monkeypatch.setattr(api, "_keywords", {})
    monkeypatch.setattr(api, "_chosen", {})
    monkeypatch.setattr(logs, "_warned", set())
    yield
    tfbridge.disable()


@pytest.mark.parametrize(
    ("flag", "text", "value"),
    [
        ("POLICY", " Always ", "always"),
        ("POLICY", "", "auto"),
        ("BACKEND", "CPU\r", "cpu"),
        ("MIN_CLUSTER_SIZE", " 07 ", 7),
        ("DISABLED_OPS", " matmul , ADDV2,,", {"MatMul", "AddV2"}),
        ("DISABLED_OPS", "Relu Tanh;_fusedmatmul", {"Relu", "Tanh", "_FusedMatMul"}),
        ("DISABLED_OPS", "off", set()),
        ("THREADS", "0", None),
        ("LOG", "Placement, DEBUG", {"placement", "debug"}),
        ("LOG", "False", set()),
        ("DISABLE", "TRUE", True),
        ("DISABLE", " off", False),
        ("DUMP_DIR", " ~/my dumps/ ", Path.home() / "my dumps"),
        ("DUMP_DIR", "0", None),
    ],
)
def test_flags_as_people_type_them(monkeypatch, flag, text, value):
    monkeypatch.setenv(f"TFBRIDGE_{flag}", text)
    assert getattr(settings.read({}), flag.lower()) == value


@pytest.mark.parametrize(
    ("flag", "text", "advice"),
    [
        ("POLICY", "fast", "auto, always or strict"),
        ("MIN_CLUSTER_SIZE", "-1", "whole number"),
        ("THREADS", "2.5", "whole number"),
        ("THREADS", "99999", "1024"),
        ("DISABLED_OPS", "MatMull", "MatMul"),
        ("LOG", "all", "placement, copies or debug"),
        ("DISABLE", "maybe", "true"),
        ("BACKEND", "abacus", "cpu"),
        ("DUMP_DIR", os.devnull + "/dumps", "cannot be written"),
    ],
)
def test_a_bad_value_is_an_error_that_helps(monkeypatch, flag, text, advice):
    monkeypatch.setenv(f"TFBRIDGE_{flag}", text)
    with pytest.raises(ValueError, match=f"(?s)(?i:{flag}).*{re.escape(text)}.*{advice}"):
        tfbridge.enable()
    assert not tfbridge.is_enabled()


def test_a_keyword_beats_a_flag(monkeypatch):
    monkeypatch.setenv("TFBRIDGE_POLICY", "always")
    monkeypatch.setenv("TFBRIDGE_THREADS", "3")
    tfbridge.enable(policy="strict")
    tfbridge.enable()
    assert (api.effective_settings().policy, api.effective_settings().thread_count) == ("strict", 3)


def test_unknown_names(monkeypatch):
    with pytest.raises(TypeError, match="see policy"):
        tfbridge.enable(polcy="auto")
    monkeypatch.setenv("TFBRIDGE_POLCY", "auto")
    with pytest.warns(tfbridge.BridgeWarning, match="TFBRIDGE_POLCY.*TFBRIDGE_POLICY"):
        tfbridge.enable()


def test_the_disable_flag_makes_enable_do_nothing(monkeypatch):
    monkeypatch.setenv("TFBRIDGE_DISABLE", "1")
    monkeypatch.setenv("TFBRIDGE_BACKEND", "not installed here")
    tfbridge.enable()
    assert not tfbridge.is_enabled()


@pytest.mark.parametrize(("wrap_calls", "fallbacks"), [(True, 0), (False, 1)])
def test_existing_functions_run_in_tensorflow_while_disabled(wrap_calls, fallbacks):
    f, x = function(lambda x: tf.exp(x) + 1), floats(3)
    with bridged(wrap_calls=wrap_calls):
        f(x)
        with tfbridge.disabled():
            assert not tfbridge.is_enabled()
            assert_close([f(x), function(lambda x: tf.exp(x) + 1)(x)], [np.exp(x) + 1] * 2)
        f(x)
        stats = tfbridge.stats()
        assert (stats.graphs, stats.backend_runs, stats.tensorflow_runs) == (1, 2, fallbacks)
        tfbridge.reset_stats()
        assert tfbridge.stats() == tfbridge.Stats()


def test_setters_apply_to_new_graphs_and_outlast_enable():
    tfbridge.set_disabled_ops(["exp"])
    tfbridge.set_backend(" CPU ")
    with bridged():
        assert (tfbridge.get_disabled_ops(), tfbridge.get_backend()) == (["Exp"], "cpu")
        function(lambda x: tf.exp(x) + 1)(floats(3))
        with pytest.raises(ValueError, match="Nonsense"):
            tfbridge.set_disabled_ops("Nonsense")
        assert tfbridge.get_disabled_ops() == ["Exp"]
        tfbridge.set_disabled_ops([])
        function(lambda x: tf.exp(x) + 1)(floats(3))
        assert [op for _, op, _ in declined()] == ["Exp"]
        assert [len(cluster.nodes) for cluster in clusters()] == [1, 2]
