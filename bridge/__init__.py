"""Run unchanged TensorFlow programs faster in ONNX Runtime. Importing this changes nothing: call `enable()`."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .public import *  # noqa: F403
else:
    # The exports are in public.py, and load on first use: the command line starts without waiting for TensorFlow,
    # and `enable()` without waiting for the compiler.

    def __getattr__(name: str) -> Any:
        if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
        try:
            public = importlib.import_module(f"{__name__}.api")
            public = public if name in public.__all__ else importlib.import_module(f"{__name__}.public")
        except (AttributeError, ImportError) as error:  # The former would pass for a name that tfbridge lacks.
            importlib.import_module(f"{__name__}.versions").require_tensorflow()
            raise ImportError(f"a package that tfbridge needs cannot be imported: {error}") from error
        if name != "__all__" and name not in public.__all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(public, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
