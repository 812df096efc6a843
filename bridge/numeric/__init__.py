"""NumPy's functions for `Tensor`, with the same answers on NumPy and TensorFlow.

Each takes Tensors, or anything that a Tensor can wrap, and answers on the backend and device of its input.
"""

from .creation import FloatInfo as FloatInfo
from .creation import (
    arange,
    as_tensor_like,
    astype,
    clone,
    eye,
    finfo,
    from_numpy,
    ones_like,
    tensor,
    zeros,
    zeros_like,
)
from .elementwise import (
    abs,
    allclose,
    ceil,
    clip,
    isclose,
    log2,
    logical_or,
    matmul,
    maximum,
    minimum,
    multiply,
    power,
    round,
    where,
)
from .order import argsort, searchsorted
from .shapes import (
    concatenate,
    diag,
    expand_dims,
    flatten,
    isempty,
    moveaxis,
    reshape,
    squeeze,
    stack,
    transpose,
    unstack,
)
from .statistics import (
    all,
    any,
    count_nonzero,
    masked_mean,
    masked_median,
    max,
    mean,
    median,
    min,
    percentile,
    quantile,
    sum,
    var,
)

__all__ = [
    "abs", "all", "allclose", "any", "arange", "argsort", "as_tensor_like", "astype", "ceil", "clip", "clone",
    "concatenate", "count_nonzero", "diag", "expand_dims", "eye", "finfo", "flatten", "from_numpy", "isclose",
    "isempty", "log2", "logical_or", "masked_mean", "masked_median", "matmul", "max", "maximum", "mean", "median",
    "min", "minimum", "moveaxis", "multiply", "ones_like", "percentile", "power", "quantile", "reshape", "round",
    "searchsorted", "squeeze", "stack", "sum", "tensor", "transpose", "unstack", "var", "where", "zeros", "zeros_like",
]  # fmt: skip
