"""The log of copies between TensorFlow and a backend."""

from collections.abc import Sequence
from typing import Any

from .. import logs
from ..native.core.layouts import CopyReason

_REASONS = {
    CopyReason.INPUT: "an input that the device does not hold",
    CopyReason.VARIABLE: "a weight whose value the device does not hold",
    CopyReason.RESULT: "a result, which TensorFlow keeps in host memory",
    CopyReason.GUARD: "says whether TensorFlow must answer this call instead",
    CopyReason.ALIGNMENT: "the backend's buffer is not aligned as TensorFlow needs",
}


def log(cluster: str, inputs: Sequence[str], outputs: Sequence[str], attempt: Any) -> None:
    """A line for each copy that one engine made in one call."""
    for copy in attempt.copies[: attempt.copy_count]:
        upload = copy.why <= CopyReason.VARIABLE
        tensor = "(guard)" if copy.why == CopyReason.GUARD else (inputs if upload else outputs)[copy.index]
        direction = "backend" if upload else "TensorFlow"
        logs.copies.info("%s: %s to %s, %d bytes: %s", cluster, tensor, direction, copy.bytes, _REASONS[copy.why])
