"""`tfbridge doctor`."""

import importlib.metadata
import platform
from dataclasses import dataclass, field
from functools import partial

import keras
import numpy as np
import onnx
import tensorflow as tf

from .. import api, backends, counters, installation
from ..diagnostics.printing import Printable, Table
from ..diagnostics.rounds import switched_on
from ..native.engines import ort
from ..runtime import agreement
from ..translators import Builder
from ..translators.ir.model import Model
from ..translators.ir.values import Node
from .backend_check import LongCheck, check_all
from .console import one_line
from .known_answers import Check

_EVERY_NODE = {"policy": "strict", "precision": "exact", "min_cluster_size": 1, "disabled_ops": [], "disable": False}


@dataclass(frozen=True, repr=False)
class Checkup(Printable):
    ok: bool
    self_test: str
    versions: dict[str, str]
    backends: list[str]
    settings: dict[str, object]
    warnings: list[str] = field(default_factory=installation.clashes)
    long_checks: list[LongCheck] = field(default_factory=list)

    def headline(self) -> str:
        result = f"Self-test {'passed' if self.ok else 'FAILED'}: {self.self_test}"
        warnings = (f"Warning: {each}" for each in self.warnings)
        return "\n".join([result, *(each.headline() for each in self.long_checks), *warnings])

    def tables(self) -> list[Table]:
        settings = [[name, _shown(value)] for name, value in self.settings.items()]
        return [
            *(table for each in self.long_checks for table in each.tables()),
            Table("Versions", ["package", "version"], list(self.versions.items())),
            Table("Backends", ["name"], [[name] for name in self.backends]),
            Table("Settings", ["name", "value"], settings),
        ]


def examine(backend: str | None = None, long: bool = False) -> Checkup:
    """What is known up to the first thing that fails."""
    versions = {"python": platform.python_version(), "tfbridge": importlib.metadata.version("tfbridge")}
    versions |= {module.__name__: module.__version__ for module in (tf, keras, np, onnx)}
    names: list[str] = []
    settings: dict[str, object] = {}
    checks: list[LongCheck] = []
    try:
        versions["onnxruntime"] = ort.version()
        names = api.list_backends()
        wanted = api.effective_settings(**({"backend": backend} if backend else {}))
        settings = {name: _plain(value) for name, value in vars(wanted).items()} | {"threads": wanted.thread_count}
        for each in backends.resolve(wanted.backend) if long else ():
            checks.append(check_all(each.name, partial(_run, each)))
        ok, text = all(each.ok for each in checks), _self_test(wanted.backend)
        text = text if ok else "the backend did not give every known answer."
    except Exception as error:
        ok, text = False, one_line(error)
    return Checkup(ok, text, versions, names, settings, long_checks=checks)


def _run(backend: backends.Backend, check: Check) -> np.ndarray | None:
    """As the bridge would run it: in its kind of session, and only if it would give the backend every node."""
    b = Builder(backend.target)
    values = {n: b.const(v) if n in check.constants else b.value(v.dtype, v.shape) for n, v in check.values.items()}
    for node in check.nodes:
        attrs = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        attrs = {name: item.decode() if isinstance(item, bytes) else item for name, item in attrs.items()}
        outputs = [values[name] for name in node.output]
        if not backend.target.runs(Node(node.op_type, list(map(values.get, node.input)), attrs, outputs=outputs)):
            return None
    return backend.open(Model(check.model(), {}), 1).run(check.feeds, [check.result])[0]


def _self_test(backend: str) -> str:
    """Takes a small layer through the plugin, the kernel and the backend."""
    generator = np.random.default_rng(0)
    x, weights = tf.constant(generator.random((4, 16), np.float32)), tf.Variable(generator.random((16, 8), np.float32))

    def layer() -> tf.Tensor:
        return tf.nn.softmax(tf.matmul(x, weights))

    before = counters.stats().backend_runs
    with switched_on(backend=backend, **_EVERY_NODE):
        actual = tf.function(layer, autograph=False)().numpy()
    if counters.stats().backend_runs == before:
        raise RuntimeError(f"backend {backend} was not called")
    if (error := agreement.error(actual, layer().numpy())) > 1e-3:
        raise RuntimeError(f"backend {backend} differs from TensorFlow (relative error {error:.2g})")
    return f"backend {backend} ran a small layer, and gave TensorFlow's answer."


def _plain(value: object) -> object:
    if isinstance(value, (frozenset, tuple)):
        return sorted(map(str, value))
    return value if value is None or isinstance(value, (int, float)) else str(value)


def _shown(value: object) -> str:
    return ",".join(value) if isinstance(value, list) else "" if value is None else str(value)
