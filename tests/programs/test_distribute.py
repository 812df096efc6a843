"""Each replica's work is offloaded under tf.distribute. The example itself compares the losses with TensorFlow's."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "distributed_training.py"


@pytest.mark.parametrize(("options", "processes"), [([], 1), (["--workers", "2"], 2)], ids=["mirrored", "workers"])
def test_training_matches_and_is_offloaded(options, processes):
    done = subprocess.run([sys.executable, EXAMPLE, *options], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    summaries = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(summaries) == processes
    for summary in summaries:
        assert summary["replicas"] == 2 and summary["tensorflow_runs"] == 0
        assert summary["backend_runs"] >= 16 // processes
        assert summary["nodes_offloaded"] > 0.7 * summary["nodes_seen"]
