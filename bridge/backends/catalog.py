"""What sets each backend apart: where its provider comes from, and how to set it up."""

import importlib
import importlib.util
import json
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from ..native.engines import providers
from ..native.engines.providers import Device, Unavailable
from ..translators.ir.values import Node
from . import cuda, limits

_PLUGIN_PREFIX, _PROVIDER_SUFFIX = "onnxruntime_ep_", "ExecutionProvider"


@dataclass(frozen=True)
class Description:
    name: str
    devices: Callable[[], tuple[Device, ...]]  # Loads the provider.
    advice: str = ""  # What to install.
    default_device: str = "0"
    options: Callable[[Device, int], Mapping[str, str]] = lambda device, threads: {}
    compiles: bool = False  # It optimizes whole graphs itself, and does best on one that ORT has left alone.
    trusted: Callable[[Node], bool] = lambda node: True  # Whether its kernel, if it has one, gives the right answers.
    hinted: Callable[..., Mapping[str, str]] | None = None  # `options`, with a `precision` that it applies itself.
    coarse_near_zero: tuple[str, ...] = ()  # Ops whose kernels lose small results.


def _has_plugin(name: str) -> bool:
    return importlib.util.find_spec(_PLUGIN_PREFIX + name) is not None


def _plugin_library(name: str) -> Path:
    if not _has_plugin(name):
        raise Unavailable(f"onnxruntime-ep-{name} is not installed")
    try:
        return Path(importlib.import_module(_PLUGIN_PREFIX + name).get_library_path())
    except Exception as error:
        raise Unavailable(f"onnxruntime-ep-{name} gives no library: {error!r}") from None


def _plugin(name: str) -> tuple[Device, ...]:
    """The devices of a provider that has a package of its own."""
    # A name with a dot is a provider's own way to choose among the other devices.
    return tuple(device for device in providers.register(name, _plugin_library(name)) if "." not in device.provider)


def _built_in(provider: str, *kinds: str) -> tuple[Device, ...]:
    return tuple(Device(provider, kind) for kind in kinds)


def _cuda() -> tuple[Device, ...]:
    return cuda.from_plugin(_plugin_library("cuda")) if _has_plugin("cuda") else cuda.from_gpu_wheel()


def _openvino() -> tuple[Device, ...]:
    if "OpenVINOExecutionProvider" in providers.built_in():
        return _built_in("OpenVINOExecutionProvider", *providers.KINDS)
    return _plugin("openvino")


def _openvino_options(device: Device, threads: int, precision: str = "float32") -> dict[str, str]:
    # Left to itself it computes in bfloat16 or float16 wherever the processor can.
    hint, mode = precision.replace("float", "f"), "ACCURACY" if precision == "float32" else "PERFORMANCE"
    properties = {"INFERENCE_PRECISION_HINT": hint, "EXECUTION_MODE_HINT": mode}
    if device.kind == "cpu":
        properties |= {"INFERENCE_NUM_THREADS": str(threads), "ENABLE_CPU_PINNING": "NO"}
    options = {"load_config": json.dumps({device.kind.upper(): properties})}
    width = "FP16" if hint == "f16" and device.kind != "cpu" else "FP32"
    return options if device.pointer else {**options, "device_type": device.kind.upper(), "precision": width}


CPU = Description("cpu", partial(_built_in, "CPUExecutionProvider", "cpu"))
CUDA = Description(
    "cuda",
    _cuda,
    "it needs an NVIDIA GPU and its driver, and: pip uninstall -y onnxruntime onnxruntime-gpu && "
    "pip install 'onnxruntime-gpu[cuda,cudnn]'; with CUDA 12, which tensorflow[and-cuda] uses, add ==1.26.*",
    options=lambda device, threads: {"use_tf32": "0"},  # TF32 keeps 10 bits of a float32's 23.
    trusted=limits.cuda,
)
WEBGPU = Description(
    "webgpu",
    lambda: _plugin("webgpu")[:1],  # The provider picks the GPU itself, whichever device it is given.
    "it needs a GPU with a Vulkan driver, libvulkan.so.1, and: pip install onnxruntime-ep-webgpu",
    trusted=limits.webgpu,
    coarse_near_zero=("Erf", "Tanh"),
)
OPENVINO = Description(
    "openvino",
    _openvino,
    "on Intel hardware: pip install onnxruntime-ep-openvino; on other processors, onnxruntime-openvino in place of "
    "onnxruntime",
    default_device="cpu",
    options=_openvino_options,
    hinted=_openvino_options,
    compiles=True,
    trusted=limits.openvino,
    coarse_near_zero=("Erf",),
)
_KNOWN = {each.name: each for each in (CPU, CUDA, WEBGPU, OPENVINO)}


@cache
def installed() -> tuple[Description, ...]:
    """The backends above, and any other provider that ORT has or that has a package. Not all of them start."""
    found = dict(_KNOWN)
    for module in pkgutil.iter_modules():
        if module.name.startswith(_PLUGIN_PREFIX):
            name = module.name.removeprefix(_PLUGIN_PREFIX)
            found.setdefault(name.lower(), Description(name.lower(), partial(_plugin, name)))
    for provider in providers.built_in():
        name = provider.removesuffix(_PROVIDER_SUFFIX).lower()
        if name != "azure":  # It computes nothing: it calls web services.
            found.setdefault(name, Description(name, partial(_built_in, provider, "default")))
    return tuple(found.values())


def find(name: str) -> Description | None:
    return _KNOWN.get(name) or next((each for each in installed() if each.name == name), None)
