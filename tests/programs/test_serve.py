"""examples/serve.py under gunicorn, with real requests."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from prometheus_client.parser import text_string_to_metric_families

EXAMPLES = Path(__file__).parents[2] / "examples"


def publish(root, version, factor):
    module = tf.Module()
    module.weights = tf.Variable(np.eye(3, dtype=np.float32) * factor)
    serve = tf.function(lambda x: {"y": tf.nn.relu(x @ module.weights) + 1}, autograph=False)
    tf.saved_model.save(module, str(root / "draft"), serve.get_concrete_function(tf.TensorSpec([None, 3], name="x")))
    (root / "draft").rename(root / version)


@pytest.fixture
def ask(tmp_path):
    (tmp_path / "models").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as listener, (tmp_path / "log").open("w") as log:
        command = [sys.executable, "-m", "gunicorn", "--threads=2", "--timeout=0", f"--bind=fd://{listener.fileno()}"]
        command += [f"--pythonpath={EXAMPLES}", 'serve:Service("models", 0.05)']
        flags = {**os.environ, "TFBRIDGE_POLICY": "always", "HOME": str(tmp_path)}  # Under `auto` a clock would choose.
        server = subprocess.Popen(command, cwd=tmp_path, env=flags, stderr=log, pass_fds=[listener.fileno()])
        port = listener.getsockname()[1]

    def ask(path, body=None):
        assert server.poll() is None, (tmp_path / "log").read_text()
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
        connection.request("GET" if body is None else "POST", path, body)
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        return response.status, text if path == "/metrics" else json.loads(text)

    yield ask
    server.terminate()
    assert server.wait(100) == 0


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def test_it_gets_ready_answers_counts_and_reloads(ask, tmp_path):
    request, old, new = json.dumps({"x": [[1, -2, 3]] * 5}), {"y": [[3, 1, 7]] * 5}, {"y": [[11, 1, 31]] * 5}
    assert ask("/ready")[0] == ask("/", request)[0] == 503
    publish(tmp_path / "models", "9", 2)
    until(lambda: ask("/ready") == (200, {"version": "9"}))

    def counts():
        return {
            s.name: s.value for family in text_string_to_metric_families(ask("/metrics")[1]) for s in family.samples
        }

    before = counts()
    assert ask("/", request) == (200, old)
    gained = {name: value - before[name] for name, value in counts().items() if value != before[name]}
    assert gained["tfbridge_backend_runs_total"] == 1 and "tfbridge_compilations_total" not in gained
    assert before["tfbridge_faults_total"] == 0 < before["tfbridge_compile_seconds_total"]
    for wrong in ("{", "[]", '{"x": [[1, 2]]}', '{"x": "text"}', '{"z": 1}'):
        assert ask("/", wrong)[0] == 400
    assert ask("/other")[0] == 404

    (tmp_path / "models" / "10").mkdir()
    (tmp_path / "models" / "10" / "saved_model.pb").write_text("half a file")
    until(lambda: "cannot load" in (tmp_path / "log").read_text())
    assert ask("/", request) == (200, old)
    publish(tmp_path / "models", "11", 10)
    answers = []
    until(lambda: answers.append(ask("/", request)) or answers[-1] != (200, old))
    assert answers[-1] == (200, new) and "now runs in cpu" in (tmp_path / "log").read_text()
