"""The log of copies between TensorFlow and a backend."""

from collections.abc import Sequence
from typing import Any

from .. import logs
from ..native.library import Why

_REASONS = {
    Why.INPUT: "an input that the device does not hold",
    Why.VARIABLE: "a weight whose value the device does not hold",
    Why.RESULT: "a result, which TensorFlow keeps in host memory",
    Why.GUARD: "says whether TensorFlow must answer this call instead",
    Why.ALIGNMENT: "the backend's buffer is not aligned as TensorFlow needs",
}


def log(cluster: str, inputs: Sequence[str], outputs: Sequence[str], attempt: Any) -> None:
    """A line for each copy that one engine made in one call."""
    for copy in attempt.copies[: attempt.copy_count]:
        upload = copy.why <= Why.VARIABLE
        tensor = "(guard)" if copy.why == Why.GUARD else (inputs if upload else outputs)[copy.index]
        direction = "backend" if upload else "TensorFlow"
        logs.copies.info("%s: %s to %s, %d bytes: %s", cluster, tensor, direction, copy.bytes, _REASONS[copy.why])
