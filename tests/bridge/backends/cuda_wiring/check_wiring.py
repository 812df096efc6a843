"""`make test-cuda-wiring`: real `onnxruntime-gpu` wheels on stand-ins for NVIDIA's libraries.

This shows that the provider starts, and what it allocates and copies. It shows nothing about CUDA's arithmetic.
GPU_WHEELS names a folder with one folder for each wheel, installed there by `pip install --target`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import libraries
import pytest

WHEELS = sorted(path.parents[2] for path in Path(os.environ["GPU_WHEELS"]).glob("*/onnxruntime/capi/*_cuda.so"))
assert WHEELS, "GPU_WHEELS has no wheel"


def release(wheel):
    return ".".join(next(wheel.glob("onnxruntime_gpu-*")).name.partition("-")[2].split(".")[:2])


@pytest.fixture(scope="module", params=WHEELS, ids=release)
def wheel(request):
    return request.param


@pytest.fixture(scope="module")
def stand_ins(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand_ins")
    libraries.build(wheel / "onnxruntime" / "capi" / "libonnxruntime_providers_cuda.so", folder)
    return folder


@pytest.fixture
def run(wheel, stand_ins, tmp_path):
    def observe(backend="cuda", gpus=1, listed=1):
        """CUDA has `gpus`, and sysfs shows `listed` of them."""
        for number in range(listed):
            device = tmp_path / "sys" / "class" / "drm" / f"card{number}" / "device"
            device.mkdir(parents=True)
            (device / "vendor").write_text("0x10de\n")
            (device / "device").write_text("0x2330\n")
        environment = {
            "PYTHONPATH": os.pathsep.join(map(str, [tmp_path, wheel, stand_ins])),
            "LD_PRELOAD": str(stand_ins / "libstand_in.so"),
            "LD_LIBRARY_PATH": str(stand_ins),
            "STAND_IN_GPUS": str(gpus),
            "STAND_IN_SYSFS": str(tmp_path),
        }
        command = [sys.executable, Path(__file__).with_name("program.py"), backend]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return observe


@pytest.mark.parametrize(("backend", "gpus", "listed"), [("cuda", 1, 1), ("cuda:1", 2, 0)], ids=["listed", "unlisted"])
def test_start_up_allocations_and_copies(run, wheel, backend, gpus, listed):
    seen = run(backend, gpus, listed)
    if release(wheel) == "1.23":
        assert "needs onnxruntime-gpu 1.24 or later" in seen["error"]
        return
    assert "error" not in seen, seen["error"]
    products = seen["products"]
    assert seen["difference"] < 1e-5 and products["backend_runs"] == 1 and products["cublasSgemm_v2"] == 3
    assert products["cudaMalloc"] == products["cudaFree"] == 0
    assert products["uploads"] == products["copies_to_backend"] == 1
    assert products["downloads"] == products["copies_to_tensorflow"] == 1
    assert seen["TF32 requests"] == 0
    assert [seen[f"allocations on GPU {number}"] > 0 for number in range(2)] == [gpus == 1, gpus == 2]
    # ORT's own kernel adds with atomics, in any order. Asked for determinism, it calls cuDNN instead.
    assert (seen["sum"]["cudnnReduceTensor"], seen["deterministic sum"]["cudnnReduceTensor"]) == (0, 1)
    assert seen["declined"] == ["Max", "TensorScatterUpdate"]


def test_no_gpu_gives_cudas_own_reason(run, wheel):
    expected = "1.24 or later" if release(wheel) == "1.23" else "CUDA says: no CUDA-capable device"
    assert expected in run(gpus=0, listed=0)["error"]


@pytest.mark.parametrize("listed", [0, 1])
def test_a_plugin_is_preferred(run, wheel, tmp_path, listed):
    """The wheel's own provider plays the plugin, which offers a GPU only if sysfs lists it."""
    if wheel != max(WHEELS, key=release):
        pytest.skip("one wheel is enough")
    provider = wheel / "onnxruntime" / "capi" / "libonnxruntime_providers_cuda.so"
    (tmp_path / "onnxruntime_ep_cuda.py").write_text(f"get_library_path = lambda: {str(provider)!r}")
    seen = run(listed=listed)
    assert seen["difference"] < 1e-5 if listed else "plugin takes only those that /sys/class/drm" in seen["error"]
