"""The backends: one small description each, and one code path for all."""

from functools import cache
from pathlib import Path

from .native import ort
from .translators import Target
from .translators.model import Model
from .translators.target import UNSAFE_OPTIMIZERS

_CONFIG = {
    "session.force_spinning_stop": "1",  # Workers spin during a run, and leave the cores to TensorFlow after it.
    "optimization.disable_specified_optimizers": ";".join(UNSAFE_OPTIMIZERS),
}


class Backend:
    def __init__(self, name: str) -> None:
        self.name = name
        self.target = Target(name, self._loads)

    def open(self, model: Model, threads: int, optimized_path: Path | None = None) -> ort.Session:
        """A session for the model. `optimized_path` receives the model as ORT's optimizer left it."""
        with ort.session_options(threads, _CONFIG) as options:
            if optimized_path:
                ort.call("SetOptimizedModelFilePath", options, bytes(optimized_path))
            return ort.Session(model.proto.SerializeToString(), model.weights, options)

    def _loads(self, model: bytes) -> bool:
        with ort.session_options(1, {}) as options:
            ort.call("SetSessionGraphOptimizationLevel", options, 0)
            try:
                ort.Session(model, {}, options)
            except ort.OrtError:
                return False
        return True


def available() -> list[str]:
    return ["cpu"]


@cache
def resolve(name: str) -> tuple[Backend, ...]:
    """The backends that compete for each cluster under this setting. The first decides which ops are taken."""
    if name not in available():
        raise ValueError(f"backend is {name!r}; choose {', '.join(available())}")
    return (Backend(name),)
