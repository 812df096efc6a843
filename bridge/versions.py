"""The oldest TensorFlow and ONNX Runtime. This module imports under any, which the rest of tfbridge does not."""

import importlib.util
import re
from pathlib import Path

import tensorflow as tf

_OLDEST = (2, 16)
ORT_API_VERSION = 23  # It came with ONNX Runtime 1.23.


def require_tensorflow() -> None:
    if tuple(map(int, tf.__version__.split(".")[:2])) < _OLDEST:
        raise RuntimeError(
            "tfbridge needs TensorFlow {}.{} or later, and found {}".format(*_OLDEST, tf.__version__)
        ) from None


def onnxruntime_library() -> Path:
    """ORT's C library. Its name tells its version, so one that is too old is refused without being loaded."""
    spec = importlib.util.find_spec("onnxruntime")
    paths = sorted(Path(spec.origin).parent.glob("capi/libonnxruntime.so*")) if spec and spec.origin else []
    if not paths:
        raise RuntimeError(f"tfbridge found no ONNX Runtime C library; pip install 'onnxruntime>=1.{ORT_API_VERSION}'")
    found = re.findall(r"\d+", paths[-1].name)
    if len(found) > 1 and tuple(map(int, found[:2])) < (1, ORT_API_VERSION):
        raise RuntimeError(f"tfbridge needs ONNX Runtime 1.{ORT_API_VERSION} or later, and found {'.'.join(found)}")
    return paths[-1]
