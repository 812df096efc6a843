"""`tfbridge run` on a program with workers, and `--compare`."""

import os
import re
import subprocess
import sys

import pytest

from tfbridge.cli import main

PROGRAM = """
import multiprocessing, sys

def work():
    import numpy as np
    if sys.argv[1:] == ["keras first"]:
        import keras
    import tensorflow as tf
    tf.function(lambda x: tf.tanh(x @ x) + 1)(np.ones((2, 2), "f"))
    return sys.modules["tfbridge"].stats().backend_runs, sys.customized

def idle():
    return "tensorflow" in sys.modules

if __name__ == "__main__":
    import joblib
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(idle), *pool.apply(work))
    print(*joblib.Parallel(2)([joblib.delayed(work)()])[0])
"""


def test_spawned_workers_get_the_bridge_once_they_import_tensorflow(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import sys; sys.customized = 'mine'")
    (tmp_path / "job.py").write_text(PROGRAM)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site"), "TFBRIDGE_POLICY": "strict"}
    command = [sys.executable, "-m", "tfbridge", "run", tmp_path / "job.py", "keras first"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["False", "1", "mine", "1", "mine"] and "tfbridge:" not in done.stderr, done.stderr


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", sys.argv[:]), monkeypatch.setattr(sys, "path", sys.path[:])
    return tmp_path / "a job.py"


def test_compare_runs_the_program_without_and_with_the_bridge(job, capfd):
    job.write_text("import sys; b = sys.modules.get('tfbridge'); print(bool(b and b.is_enabled()), sys.argv[1:])")
    assert main(["run", "--compare", str(job), "--report"]) == 0
    out, err = capfd.readouterr()
    assert out.splitlines() == ["False ['--report']", "True ['--report']"]
    assert re.search(r"without the bridge: [\d.]+ s.*\n.*with the bridge: +[\d.]+ s.*\n.*times the speed", err)


def test_compare_stops_at_a_program_that_fails_by_itself(job, capfd):
    job.write_text("print('ran'); raise SystemExit(3)")
    assert main(["run", "--compare", str(job)]) == 3
    out, err = capfd.readouterr()
    assert out == "ran\n" and "status 3 without the bridge" in err
