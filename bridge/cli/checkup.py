"""`tfbridge doctor`."""

import importlib.metadata
import platform
from dataclasses import dataclass

import keras
import numpy as np
import onnx
import tensorflow as tf

from .. import api, counters
from ..diagnostics.printing import Printable, Table
from ..native import ort
from ..runtime import agreement
from .console import one_line
from .timing import switched_on


@dataclass(frozen=True, repr=False)
class Checkup(Printable):
    ok: bool
    self_test: str
    versions: dict[str, str]
    backends: list[str]
    settings: dict[str, object]

    def headline(self) -> str:
        return f"Self-test {'passed' if self.ok else 'FAILED'}: {self.self_test}"

    def tables(self) -> list[Table]:
        settings = [[name, _shown(value)] for name, value in self.settings.items()]
        return [
            Table("Versions", ["package", "version"], list(self.versions.items())),
            Table("Backends", ["name"], [[name] for name in self.backends]),
            Table("Settings", ["name", "value"], settings),
        ]


def examine() -> Checkup:
    """What is known up to the first thing that fails."""
    versions = {"python": platform.python_version(), "tfbridge": importlib.metadata.version("tfbridge")}
    versions |= {module.__name__: module.__version__ for module in (tf, keras, np, onnx)}
    backends: list[str] = []
    settings: dict[str, object] = {}
    try:
        versions["onnxruntime"] = ort.version()
        backends = api.list_backends()
        wanted = api.effective_settings()
        settings = {name: _plain(value) for name, value in vars(wanted).items()} | {"threads": wanted.thread_count}
        return Checkup(True, _self_test(), versions, backends, settings)
    except Exception as error:
        return Checkup(False, one_line(error), versions, backends, settings)


def _self_test() -> str:
    """Takes a small layer through the plugin, the kernel and the backend."""
    generator = np.random.default_rng(0)
    x, weights = tf.constant(generator.random((4, 16), np.float32)), tf.Variable(generator.random((16, 8), np.float32))

    def layer() -> tf.Tensor:
        return tf.nn.softmax(tf.matmul(x, weights))

    before = counters.stats().backend_runs
    with switched_on(policy="strict", precision="exact", min_cluster_size=1, disabled_ops=[], disable=False):
        actual = tf.function(layer, autograph=False)().numpy()
    if counters.stats().backend_runs == before:
        raise RuntimeError(f"backend {api.get_backend()} was not called")
    if (error := agreement.error(actual, layer().numpy())) > 1e-3:
        raise RuntimeError(f"backend {api.get_backend()} differs from TensorFlow (relative error {error:.2g})")
    return f"backend {api.get_backend()} ran a small layer, and gave TensorFlow's answer."


def _plain(value: object) -> object:
    if isinstance(value, (frozenset, tuple)):
        return sorted(map(str, value))
    return value if value is None or isinstance(value, (int, float)) else str(value)


def _shown(value: object) -> str:
    return ",".join(value) if isinstance(value, list) else "" if value is None else str(value)
