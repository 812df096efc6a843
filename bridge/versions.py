"""The oldest TensorFlow. This module imports under any, which the rest of tfbridge does not."""

import tensorflow as tf

_OLDEST = (2, 16)


def require_tensorflow() -> None:
    if tuple(map(int, tf.__version__.split(".")[:2])) < _OLDEST:
        raise RuntimeError(
            "tfbridge needs TensorFlow {}.{} or later, and found {}".format(*_OLDEST, tf.__version__)
        ) from None
