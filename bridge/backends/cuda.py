"""Finds and loads ONNX Runtime's CUDA provider, and says why if it cannot."""

import ctypes
import importlib.util
import sys
from contextlib import suppress
from pathlib import Path

from .. import installation
from ..native.engines import ort, providers
from ..native.engines.providers import Device, Unavailable

PROVIDER = "CUDAExecutionProvider"

#: What the provider links to, each after those that it needs. cuDNN finds its own parts.
_NVIDIA_LIBRARIES = ("cudart", "nvrtc", "cublasLt", "cublas", "curand", "cufft", "cudnn")


def from_plugin(path: Path) -> tuple[Device, ...]:
    """The GPUs of the provider in `onnxruntime_ep_cuda`, which works beside the plain `onnxruntime` wheel."""
    preload_nvidia()
    if listed := providers.register(PROVIDER, path):
        return listed
    _count_gpus(path)
    raise Unavailable(
        "CUDA has a GPU, but ONNX Runtime's plugin takes only those that /sys/class/drm or /sys/bus/pci lists, which "
        "leaves out WSL2, Jetson and some cloud machines; uninstall the plugin, and use onnxruntime-gpu"
    )


def from_gpu_wheel() -> tuple[Device, ...]:
    """The GPUs of the provider in `onnxruntime-gpu`."""
    path = ort.library_path().with_name("libonnxruntime_providers_cuda.so")
    if not path.exists():
        raise Unavailable("this ONNX Runtime was built without CUDA" + _python_limit())
    if installation.overwriting(("onnxruntime", "onnxruntime-gpu")):
        raise Unavailable("onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files")
    if ort.version().startswith("1.23."):
        problem = f"it needs onnxruntime-gpu 1.24 or later: the provider of {ort.version()} has no CreateEpFactories"
        raise Unavailable(problem + _python_limit())
    preload_nvidia()
    listed = providers.register(PROVIDER, path)
    # ORT offers the GPUs that it finds in sysfs. On WSL2, Jetson and some cloud machines, only CUDA knows of them.
    return (*listed, *map(providers.cuda_device, range(len(listed), _count_gpus(path))))


def preload_nvidia() -> None:
    """NVIDIA's wheels put their libraries where the loader does not look. One that is loaded is found by its name."""
    spec = importlib.util.find_spec("nvidia")
    for name in _NVIDIA_LIBRARIES:
        for folder in (spec and spec.submodule_search_locations) or ():
            for path in sorted(Path(folder).glob(f"*/lib/lib{name}.so.*")):
                with suppress(OSError):  # If the provider needs it, its own error names it.
                    ctypes.CDLL(str(path))


def _count_gpus(provider: Path) -> int:
    """By the CUDA runtime that the provider links to. Raises if there is none."""
    runtime, count = ctypes.CDLL(str(provider)), ctypes.c_int()
    if not hasattr(runtime, "cudaGetDeviceCount"):
        raise Unavailable("its provider found no device")
    if status := runtime.cudaGetDeviceCount(ctypes.byref(count)):
        runtime.cudaGetErrorString.restype = ctypes.c_char_p
        raise Unavailable(f"CUDA says: {runtime.cudaGetErrorString(status).decode()}")
    if not count.value:
        raise Unavailable("CUDA found no GPU")
    return count.value


def _python_limit() -> str:
    return "; no release that tfbridge can use with CUDA supports Python 3.10" if sys.version_info < (3, 11) else ""
