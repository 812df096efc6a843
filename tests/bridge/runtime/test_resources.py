"""Compilations share weights and threads, stay within their memory, and are not made twice."""

import gc
import os
import weakref
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import (
    assert_close,
    assert_offloaded,
    bridged,
    clusters,
    decide_cluster_races,
    function,
    run_script,
    skip_call_races,
)
from support.cases import floats
from tfbridge import backends, machine
from tfbridge.compile import weight_store
from tfbridge.native.core import layouts, library
from tfbridge.native.core.layouts import TENSORFLOW
from tfbridge.native.engines import ort
from tfbridge.runtime import background, controllers, race
from tfbridge.translators import Builder
from tfbridge.translators.basics.dtypes import FLOAT32
from tfbridge.translators.ir.model import write


def network(seed=0):
    kernel, w = tf.Variable(floats(3, 3, 128, 128, seed=seed) / 40), tf.Variable(floats(512, 512, seed=seed) / 20)
    return lambda x: tf.tanh(tf.reshape(tf.nn.conv2d(x, kernel, 1, "SAME"), [-1, 512]) @ w)


def live_routes():
    controllers.tidy()
    mine = {cluster.name for cluster in clusters()}
    return [r for each in controllers._controllers.values() if each.record.name in mine for r in each.routes.values()]


def test_traces_share_one_copy_of_the_weights():
    fn = network()
    with bridged():
        f = function(fn)
        for batch in range(1, 5):
            assert_close(f(floats(batch, 2, 2, 128)), fn(floats(batch, 2, 2, 128)))
        assert_offloaded()
        shared = [{key: size for key, size in route.memory().items() if key != route.id} for route in live_routes()]
        assert len(shared) == 4 and all(each == shared[0] for each in shared)
        assert sum(shared[0].values()) == 4 * (9 * 128 * 128 + 512 * 512)
        pack = weakref.ref(live_routes()[0]._sizes[0][2])
        del f
        gc.collect(), controllers.tidy()
        assert pack() is None


def test_new_versions_that_keep_a_backbone_do_not_pile_up():
    backbone, x = tf.Variable(floats(512, 512)), floats(1, 512)
    with bridged():
        for version in range(1, 7):
            head = tf.Variable(floats(512, 512, seed=version))
            (new := function(lambda x, head=head: tf.tanh(x @ backbone) @ head))(x)
            serving = new  # The old version goes only now.
            gc.collect(), controllers.tidy()
        (route,) = live_routes()
        assert serving and sum(route._sizes[0][2].sizes.values()) <= 3 << 20
        assert_offloaded()


def test_a_packed_weight_is_let_go_and_any_other_is_kept():
    cpu = backends.resolve("cpu")[0]
    b = Builder(cpu.target)
    x, bias, weight = b.value(FLOAT32, [2, 512]), floats(512), floats(512, 64)
    expected = (floats(2, 512) + bias) @ weight
    model = write({"x": x}, {"y": b.op("MatMul", x + b.const(bias), b.const(weight), shape=[2, 64])})
    arrays = {name: array.copy() for name, array in model.weights.items()}
    alive = [weakref.ref(array) for array in arrays.values()]
    session = cpu.load(type(model)(model.proto, arrays), 1, weight_store.Pack())
    del arrays
    assert cpu._shows_arrays_in_use and [each() is not None for each in alive] == [True, False]
    assert_close(session.run({"x": floats(2, 512)}, ["y"]), [expected])


def test_past_the_cap_the_least_recently_used_compilation_goes():
    x = floats(1, 2, 2, 128)
    with bridged(max_memory_mb=4):  # Each takes 1.8 MB.
        first, second, third = functions = [function(network(seed)) for seed in range(3)]
        results = [f(x) for f in (first, second, first, third)]
        assert [each.evictions for each in tfbridge.report().clusters] == [0, 1, 0]
        assert "dropped to stay within max_memory_mb (4)" in str(tfbridge.report())
        assert_close([f(x) for f in functions], [results[0], results[1], results[3]])
        assert_offloaded()
    with bridged(max_memory_mb=1):
        assert_close(function(network())(x), results[0])
        assert tfbridge.stats().compilations == 0 and "too much for max_memory_mb" in clusters()[0].reason


def test_nothing_is_compiled_for_a_shape_that_is_seen_once(monkeypatch):
    skip_call_races(monkeypatch)

    def compilations(*sizes):
        for size in sizes:
            f(floats(size))
        background.wait()
        return tfbridge.stats().compilations

    with bridged(policy="auto", wrap_calls=False):
        f = function(lambda x: tf.sin(x) + 1, tf.TensorSpec([None]))
        assert [compilations(1, 2, 3), compilations(2)] == [0, 1]
        assert [compilations(*range(10, 17)), compilations(17), compilations(*range(20, 40))] == [1, 2, 2]


def test_new_kernels_find_the_old_compilations(monkeypatch):
    decide_cluster_races(monkeypatch), skip_call_races(monkeypatch)
    w, calls = tf.Variable(floats(8, 8)), tf.Variable(0.0)
    with bridged(policy="auto"):
        step = function(lambda x: tf.tanh(x @ w) + calls.assign_add(1) * 0)
        data = tf.data.Dataset.from_tensors(floats(2, 8)).repeat(3).map(lambda x: tf.tanh(x @ w) + 1)
        for fold in range(3):
            tf.random.set_seed(None)
            tfbridge.reset_stats()
            assert_close(tfbridge.warm_up(step, floats(2, 8)) + 1, tfbridge.warm_up(list, data)[0])
            assert tfbridge.stats().compilations == (0 if fold else 2) and tfbridge.stats().backend_runs == 4


def test_a_cluster_that_lost_is_left_out_of_the_next_pass(monkeypatch):
    decide_cluster_races(monkeypatch, 2e-3, 1e-3)
    with bridged(policy="auto"):
        data = tf.data.Dataset.from_tensors(floats(8)).repeat(3).map(lambda x: tf.sin(x) + 1)
        tfbridge.warm_up(list, data)
        assert tfbridge.stats().tensorflow_runs == 3
        for _ in range(2):
            assert_close(list(data), [np.sin(floats(8)) + 1] * 3)
        assert tfbridge.stats().tensorflow_runs == 3 and "lost its race" in str(tfbridge.report())


def test_calls_of_another_cost_bring_a_rematch(monkeypatch):
    seconds = decide_cluster_races(monkeypatch, 1e3, 1e4)  # Real calls are then all unusually short.
    monkeypatch.setattr(race, "_LONG_ROUND", 1e9)
    with bridged(policy="auto", wrap_calls=False):
        f = function(lambda x: tf.sin(x) + 1)
        tfbridge.warm_up(f, floats(8))
        assert clusters()[0].engine == "cpu"
        seconds[TENSORFLOW] = 5e2
        for _ in range(race._UNUSUAL_CALLS + 6):
            f(floats(8))
        assert clusters()[0].engine == "tensorflow"


def test_one_pool_serves_all_and_works_without_its_threads():
    done = run_script("""
        import os, pathlib, resource, numpy as np, tensorflow as tf, tfbridge

        def workers():
            return [p.read_text() for p in pathlib.Path("/proc/self/task").glob("*/comm")].count("tfbridge_worker\\n")

        x = np.ones((300, 300), np.float32)
        tfbridge.enable(policy="strict", threads=6)
        functions = [tf.function(lambda x: x @ x + 1) for _ in range(5)]
        print([f(x).numpy()[0, 0] for f in functions] == [301] * 5, workers())

        from tfbridge import backends, translators
        from tfbridge.translators.ir.model import write
        cpu = backends.resolve("cpu")[0]
        b = translators.Builder(cpu.target)
        fed = b.value(x.dtype, x.shape)
        model = write({"x": fed}, {"y": b.matmul(fed, fed)})
        if os.geteuid() == 0:  # The limit does not bind root.
            os.setuid(54321)
        resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
        print(cpu.open(model, 4).run({"x": x}, ["y"])[0].min(), workers(), flush=True)
        os._exit(0)
    """)
    assert done.stdout.split() == ["True", "5", "300.0", "5"]


def test_the_shared_workers_spin_briefly():
    if tuple(map(int, ort.version().split(".")[:2])) >= (1, 26):
        assert ort.limit_spinning(ort.create("CreateThreadingOptions"))


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "max 100000", "pod/app/memory.max": "4096"}),
        (
            "4:memory:/hidden\n2:cpu,cpuacct:/",
            {
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "4096",
            },
        ),
    ],
)
def test_a_containers_limits(monkeypatch, tmp_path, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "cpu_quota", machine.cpu_quota.__wrapped__)
    monkeypatch.delitem(os.environ, "TF_NUM_INTRAOP_THREADS", raising=False)
    assert (machine.cpu_quota(), machine.default_threads(), machine.memory_bytes.__wrapped__()) == (0.5, 1, 4096)


def test_a_library_with_other_layouts_is_refused(monkeypatch):
    assert Path(library.core.__wrapped__()._name) == library.PATH
    monkeypatch.setattr(layouts, "_structures", list(layouts._structures))
    layouts._structures.remove(layouts.Copy)
    layouts._structure("Copy", **layouts._integers("why bytes index"))
    with pytest.raises(RuntimeError, match=r"built from other source \(Copy.bytes, Copy.index differ"):
        library.core.__wrapped__()
