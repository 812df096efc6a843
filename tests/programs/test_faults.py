"""Whatever part of the bridge fails, the program gets TensorFlow's answer and one warning."""

import dataclasses
import errno
import itertools
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, bridged, function, run_script
from support.cases import floats
from tfbridge import backends, logs, passes, versions
from tfbridge.compile import conditions
from tfbridge.frontend.graphs import plugin
from tfbridge.runtime import agreement
from tfbridge.translators import TRANSLATORS, rewrites
from tfbridge.translators.basics.dtypes import INT64


def fail(*args, **kwargs):
    raise RuntimeError("injected")


def disk_full(*args, **kwargs):
    raise OSError(errno.ENOSPC, "injected")


def translator(patch, function):
    patch.setitem(TRANSLATORS, "Sin", dataclasses.replace(TRANSLATORS["Sin"], function=function))


def in_pass(position):
    def inject(patch):
        broken = list(passes.PASSES)
        broken[position] = fail
        patch.setattr("tfbridge.frontend.graphs.pipeline.PASSES", broken)

    return inject


def when_compiling(patch):
    calls = itertools.count()
    translator(patch, lambda b, x: fail() if next(calls) % 2 else b.Sin(x))


def in_a_run(patch):
    translator(patch, lambda b, x: b.gather(x, b.cast(b.Abs(x), INT64) + 99))


def in_a_rewrite(patch):
    patch.setattr(rewrites.Graph, "__init__", fail)


FAULTS = {
    **{f"pass {each.__name__}": in_pass(position) for position, each in enumerate(passes.PASSES)},
    "translator when marking": lambda patch: translator(patch, fail),
    "translator when compiling": when_compiling,
    "rewrite": in_a_rewrite,
    "session": lambda patch: [patch.setattr(backends.Backend, name, fail) for name in ("open", "load")],
    "conditions": lambda patch: patch.setattr(conditions, "program", fail),
    "run": in_a_run,
}
AROUND = {
    "cache": lambda patch: patch.setattr(os, "replace", disk_full),
    "dumps": lambda patch: patch.setattr(Path, "mkdir", disk_full),
}


@pytest.fixture(autouse=True)
def unwarned(monkeypatch):
    monkeypatch.setattr(logs, "_warned", set())


def run_twice():
    for x in (floats(3), floats(4)):
        f = function(lambda x: tf.sin(x) + 1)
        for call in (f, lambda x, f=f: tfbridge.warm_up(f, x), f):
            assert_close(call(x), np.sin(x) + 1)


@pytest.mark.parametrize("policy", ["auto", "always"])
@pytest.mark.parametrize("fault", [*FAULTS, *AROUND])
def test_a_fault_costs_one_warning(fault, policy, monkeypatch, tmp_path):
    with bridged(policy=policy, cache_dir=tmp_path, dump_dir=tmp_path if fault == "dumps" else None):
        {**FAULTS, **AROUND}[fault](monkeypatch)
        with pytest.warns(tfbridge.BridgeWarning) as caught:
            run_twice()
        assert [each.category for each in caught].count(tfbridge.BridgeWarning) == 1
        if fault in AROUND and policy == "always":
            assert tfbridge.stats().tensorflow_runs == 0 < tfbridge.stats().backend_runs


@pytest.mark.parametrize("fault", FAULTS)
def test_strict_raises(fault, monkeypatch):
    with bridged(), pytest.raises(tf.errors.OpError, match="tfbridge: "):
        FAULTS[fault](monkeypatch)
        run_twice()


def test_a_fault_in_the_check_and_warnings_that_are_errors(monkeypatch, caplog):
    monkeypatch.setattr(agreement, "disagreement", fail)
    with bridged(policy="auto"), warnings.catch_warnings():
        warnings.simplefilter("error", tfbridge.BridgeWarning)
        run_twice()
        assert tfbridge.stats().backend_runs == 0
    assert caplog.text.count("injected") == 1


def test_old_versions_are_refused(monkeypatch):
    monkeypatch.setattr(tf, "__version__", "2.15.1")
    with pytest.raises(RuntimeError, match=r"TensorFlow 2\.16 or later.*2\.15\.1"):
        plugin.install.__wrapped__()
    monkeypatch.undo()
    monkeypatch.setattr(versions, "ORT_API_VERSION", 99)
    with pytest.raises(RuntimeError, match=r"ONNX Runtime 1\.99 or later"):
        plugin.install.__wrapped__()


def test_a_tensorflow_too_old_to_import_the_bridge_is_refused():
    done = run_script("""
        import sys, types, pytest, tfbridge, tfbridge.cli

        sys.modules["tensorflow"] = types.SimpleNamespace(__version__="2.12.1")
        with pytest.raises(RuntimeError, match="TensorFlow 2.16 or later, and found 2.12.1"):
            tfbridge.enable()
        assert tfbridge.cli.main(["doctor"]) == tfbridge.cli.main(["run", "-m", "this"]) == 2
    """)
    assert done.stderr.count("needs TensorFlow 2.16 or later") == 2


def test_a_child_keeps_the_bridge_only_if_it_is_forked_before_the_first_graph():
    done = run_script("""
        import faulthandler, gc, os, sys, numpy as np, tensorflow as tf, tfbridge

        def in_a_child(work):
            if not os.fork():
                faulthandler.dump_traceback_later(60, exit=True)
                print(*work())
                sys.exit()
            assert os.wait()[1] == 0

        def serve():
            return tfbridge.warm_up(f, x).numpy()[0, 0], tfbridge.is_enabled(), tfbridge.stats().backend_runs

        def outlive_the_threads():
            global f, frozen
            tfbridge.enable()
            answer = tfbridge.warm_up(frozen, x)[0, 0]
            del f, frozen
            gc.collect()
            return answer, tfbridge.is_enabled()

        tfbridge.enable(policy="always", threads=2)
        f, x = tf.function(lambda x: x @ x + 1), np.ones((256, 256), np.float32)
        in_a_child(serve)
        print(*serve(), flush=True)
        frozen = tfbridge.freeze(lambda x: x @ x, x)
        in_a_child(outlive_the_threads)
        print(*serve())
    """)
    assert done.stdout.splitlines() == ["257.0 True 1", "257.0 True 1", "256.0 False", "257.0 True 2"]
    assert done.stderr.count("tfbridge: the bridge stays off") == 1
