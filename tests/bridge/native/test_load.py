"""Many threads, and many short-lived graphs. `make soak` sets SOAK_CALLS to run the long form."""

import gc
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_offloaded, bridged, clusters, decide_call_races, decide_cluster_races, function
from support.cases import floats
from tfbridge import api
from tfbridge.runtime import controllers, weights

CALLS = int(os.environ.get("SOAK_CALLS", 1600))


@pytest.mark.parametrize("switching", [False, True])
@pytest.mark.parametrize("policy", ["strict", "auto"])
def test_each_result_belongs_to_one_current_version_of_the_weight(policy, switching, monkeypatch):
    monkeypatch.setattr(weights.Weights, "rest_needed", lambda *_: 1e-4)  # So that it is frozen again and again.
    monkeypatch.setattr(api, "_chosen", {})
    decide_call_races(monkeypatch), decide_cluster_races(monkeypatch)
    w = tf.Variable(tf.zeros([32, 32]))
    f = function(lambda x: tf.nn.relu(x @ w) / 32, tf.TensorSpec([None, 32]))
    version, finished = [0], threading.Event()

    def update():
        while not finished.wait(0.05):
            w.assign(tf.fill([32, 32], version[0] + 1.0))
            version[0] += 1

    def switch():
        while switching and not finished.wait(0.01):
            tfbridge.disable()
            tfbridge.set_backend("cpu")
            time.sleep(0.002)
            tfbridge.enable()

    def call(number):
        oldest = version[0]
        result = f(np.ones((1 + number % 37, 32), np.float32)).numpy()
        assert result.shape == (1 + number % 37, 32)
        assert oldest <= result.min() == result.max() <= version[0] + 1

    with bridged(policy=policy), ThreadPoolExecutor(18) as pool:
        for number in range(3):
            tfbridge.warm_up(call, number)
        tfbridge.reset_stats()
        helpers = [pool.submit(update), pool.submit(switch)]
        try:
            list(pool.map(call, range(CALLS)))
        finally:
            finished.set()
        for helper in helpers:
            helper.result()
        stats = tfbridge.stats()
        if policy == "strict" and not switching:  # Otherwise some calls take the untouched function.
            assert stats.backend_runs + stats.tensorflow_runs == CALLS and stats.backend_runs > CALLS // 2
        assert stats.backend_runs > 0


def test_sessions_and_threads_die_with_their_graph():
    def use_and_drop():
        w = tf.Variable(floats(128, 128))
        function(lambda x: tf.tanh(x @ w))(floats(64, 128))
        gc.collect()
        controllers.tidy()

    with bridged(threads=8):
        use_and_drop()
        before = len(os.listdir("/proc/self/task"))
        for _ in range(6):
            use_and_drop()
        assert_offloaded()
        assert len(os.listdir("/proc/self/task")) < before + 14  # Each session had 7.
        assert sum(bool(cluster.native_ids) for cluster in clusters()) <= 1
