import json
import shutil
import subprocess
import sys

import keras
import onnxruntime
import pytest

import tfbridge
from support.bridge import assert_close
from tfbridge import api
from tfbridge.cli import checkup, main, timing


@pytest.fixture(scope="module")
def files(model, saved_model):
    for suffix in (".keras", ".h5"):
        model.save(saved_model.with_suffix(suffix))
    return {"keras": f"{saved_model}.keras", "h5": f"{saved_model}.h5", "saved": f"{saved_model}/"}


def command(*words, **options):
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **options)


@pytest.mark.parametrize("kind", ["keras", "h5", "saved"])
def test_explain_and_verify_each_format(files, kind, as_json):
    for name in ("explain", "verify"):
        result = as_json(name, files[kind])
        assert result["nodes_offloaded"] == result["nodes_seen"] > 0
    assert result["ok"] and result["outputs"][0]["size"] == 3


def test_shapes_and_signatures(files, as_json, monkeypatch):
    monkeypatch.setenv("TFBRIDGE_POLICY", "always")
    assert as_json("verify", files["saved"], "--shape", "right=5x3", "--shape", "5,4")["outputs"][0]["size"] == 15
    (cluster,) = as_json("explain", files["saved"], "--signature", "count")["clusters"]
    assert "Exp" in cluster["ops"]


def test_a_mismatch_is_status_1(files, as_json):
    assert not as_json("verify", files["keras"], "--shape", "500,4", "--rtol", "0", status=1)["ok"]


def test_export(files, as_json, tmp_path, model, x):
    path = tmp_path / "out put.onnx"
    assert as_json("export", files["keras"], path)["bytes"] == path.stat().st_size
    assert_close(onnxruntime.InferenceSession(path).run(None, {"features": x}), model(x))
    as_json("export", files["saved"], path, "--shape", "7,4", "--shape", "7,3")
    assert onnxruntime.InferenceSession(path).get_outputs()[0].shape == [7, 3]


@pytest.mark.parametrize("kind", ["keras", "saved"])
def test_bench(files, kind, as_json, monkeypatch):
    monkeypatch.setenv("TFBRIDGE_POLICY", "always")
    result = as_json("bench", files[kind], "--rounds", "1")
    assert result["speedup"] == result["tensorflow_ms"] / result["bridged_ms"] and result["backend_runs"] > 0


def test_doctor(as_json, monkeypatch, capfd):
    monkeypatch.setattr(api, "_keywords", {})  # An earlier test's would beat the flags.
    monkeypatch.setenv("TFBRIDGE_THREADS", "3")
    result = as_json("doctor")
    assert result["ok"] and "cpu" in result["backends"] and result["settings"]["threads"] == 3
    assert result["versions"]["onnxruntime"] == onnxruntime.__version__
    monkeypatch.setenv("TFBRIDGE_POLICY", "fast")
    assert main(["doctor"]) == 1 and "TFBRIDGE_POLICY is 'fast'" in capfd.readouterr().out


def test_the_baseline_of_bench_is_timed_with_the_bridge_off(files, as_json, monkeypatch):
    def interleave(calls, rounds):
        states.extend((name, calls[name]() and tfbridge.is_enabled()) for name in [*calls, *calls])
        return dict.fromkeys(calls, (1.0,))

    states = []
    monkeypatch.setattr(timing, "interleave", interleave)
    as_json("bench", files["saved"])
    assert states == [("tensorflow", False), ("tfbridge", True)] * 2


def test_the_long_check_passes_and_can_fail(as_json, monkeypatch):
    (long,) = as_json("doctor", "--long", "--backend", "CPU")["long_checks"]
    assert {each["status"] for each in long["checks"]} == {"passed"} and len(long["checks"]) > 60
    run = checkup._run
    monkeypatch.setattr(checkup, "_run", lambda backend, c: run(backend, c) * (1.0001 if c.name == "Gemm" else True))
    (long,) = as_json("doctor", "--long", status=1)["long_checks"]
    assert [each["name"] for each in long["checks"] if each["status"] == "failed"] == ["Gemm"]


def test_doctor_sees_a_clash_and_checks_a_backend_without_tensorflow(tmp_path, as_json, monkeypatch):
    for name in ("tensorflow", "tensorflow_cpu"):
        (tmp_path / f"{name}-2.20.dist-info").mkdir()
        (tmp_path / f"{name}-2.20.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 2.20\n")
    monkeypatch.syspath_prepend(tmp_path)
    cure = "pip uninstall -y tensorflow tensorflow-cpu"
    assert cure in as_json("doctor")["warnings"][0]
    (tmp_path / "tensorflow.py").write_text("raise ImportError('undefined symbol')")
    done = command("-m", "tfbridge", "doctor", "--long", "--json", cwd=tmp_path)
    assert done.returncode == 0 and "undefined symbol" in done.stderr and cure in done.stderr
    assert {each["status"] for each in json.loads(done.stdout)["checks"]} == {"passed"}


def test_each_mistake_gets_one_line(files, tmp_path, capfd):
    for name in ("bad.keras", "bad.h5", "saved_model.pb", "notes.txt"):
        (tmp_path / name).write_text("not a model")
    shutil.copytree(files["saved"], tmp_path / "gutted", ignore=shutil.ignore_patterns("*.data-*"))
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x)]).save(tmp_path / "code.keras")
    capfd.readouterr()
    for words, expected in [
        (["explain", tmp_path / "missing"], "does not exist"),
        (["explain", tmp_path / "notes.txt"], "is not a model"),
        *((["verify", tmp_path / name], "cannot load") for name in ("bad.keras", "bad.h5", "", "gutted")),
        (["explain", tmp_path / "code.keras"], "Lambda"),
        (["explain", files["saved"], "--signature", "other"], "serving_default"),
        (["explain", files["keras"], "--shape", "1,5"], "does not fit input features"),
        (["explain", files["keras"], "--shape", "other=1,4"], "the inputs are features"),
        (["export", files["keras"], files["keras"]], "the model itself"),
        (["export", files["keras"], tmp_path / "missing" / "m.onnx"], "no folder"),
    ]:
        assert main(list(map(str, words))) == 2
        out, err = capfd.readouterr()
        assert not out and err.count("\n") == 1 and expected in err, (words, err)


def test_start_up_is_quiet_and_a_wrong_path_needs_no_tensorflow(tmp_path, monkeypatch):
    done = command("-X", "importtime", "-m", "tfbridge", "run", tmp_path / "missing.py")
    assert done.returncode == 2 and "does not exist" in done.stderr and " tensorflow" not in done.stderr
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    (tmp_path / "bad.h5").write_text("not a model")
    done = command("-m", "tfbridge", "explain", tmp_path / "bad.h5")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_run_passes_on_arguments_and_status(tmp_path, monkeypatch):
    monkeypatch.setenv("TFBRIDGE_POLICY", "always")  # Under `auto`, one call is too little to look at.
    (tmp_path / "helper.py").write_text("import tensorflow as tf\nlayer = tf.function(lambda x: tf.exp(x) + 1)")
    (tmp_path / "my script.py").write_text(
        "import sys, helper, tfbridge\nhelper.layer(helper.tf.ones(3))\n"
        "print(__name__, sys.argv[1:], tfbridge.stats().graphs)\nsys.exit(7)"
    )
    done = command("-m", "tfbridge", "run", "--report", tmp_path / "my script.py", "-m", "a b", "--", "--help")
    assert (done.returncode, done.stdout) == (7, "__main__ ['-m', 'a b', '--', '--help'] 1\n")
    assert "tfbridge:" not in done.stderr and "nodes" in done.stderr


def test_run_a_module_that_raises(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PYTHONPATH", "")  # So that what `run` adds is taken back.
    (tmp_path / "failing_job.py").write_text("import sys\nraise KeyError(sys.argv[1:])")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setenv("TFBRIDGE_DISABLE", "1")
    assert main(["run", "-m", "failing_job", "--json", "--", "1"]) == 1
    err = capsys.readouterr().err
    assert "KeyError: ['--json', '--', '1']" in err and "runpy" not in err
