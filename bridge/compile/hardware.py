"""What a backend's device can do in lower precision."""

import re
from functools import cache
from pathlib import Path

import numpy as np

from ..backends import Backend
from ..translators import Builder
from ..translators.basics.dtypes import INT8, INT32, UINT8
from ..translators.ir.model import write
from ..translators.precision.products import WEIGHT_BITS

#: With one of these, OpenVINO computes in the type on a processor. Without, it would only convert.
_INSTRUCTIONS = {"bfloat16": r"avx512_bf16|amx_bf16", "float16": r"avx512_fp16|amx_fp16|asimdhp"}


@cache
def weight_limit(backend: Backend) -> int:
    """The largest int8 weight that is safe.

    An x86 processor without VNNI adds each two products in 16 bits, and saturates. Weights up to 64 cannot reach that,
    and run faster than unsigned weights, which do not saturate either.
    """
    b, terms = Builder(backend.target), 64
    x, weights = b.value(UINT8, [terms, terms]), b.const(np.full([terms, terms], 127, INT8))
    model = write({"x": x}, {"y": b.op("MatMulInteger", x, weights, shape=x.shape, dtype=INT32)})
    (sums,) = backend.open(model, 1).run({"x": np.full([terms, terms], 255, UINT8)}, ["y"])
    return 127 if (sums == terms * 255 * 127).all() else 64


def obstacle(backend: Backend, precision: str) -> str | None:
    """Why this precision cannot help on this backend, whatever the graph."""
    if precision in WEIGHT_BITS:
        return None if backend.name.partition(":")[0] == "cpu" else f"only backend cpu has the {precision} kernels"
    if backend.device.kind == "cpu" and not backend.is_software_adapter:
        if not backend.takes_precision_hint:
            return f"it computes {precision} by converting to float32"
        if not re.search(rf"\b({_INSTRUCTIONS[precision]})\b", Path("/proc/cpuinfo").read_text()):
            return f"this processor has no {precision} instructions"
    elif backend.takes_precision_hint and precision != "float16":
        return "its device has float16 only"
    return None
