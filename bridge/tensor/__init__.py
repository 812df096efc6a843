"""One array type for NumPy and TensorFlow. Its functions are in `tfbridge.numeric` and `tfbridge.linalg`."""

from .wrapper import Tensor

__all__ = ["Tensor"]
