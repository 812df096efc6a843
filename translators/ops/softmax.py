"""Softmax, its logarithm, and the cross entropies."""

from ..basics.dtypes import FLOAT64
from ..basics.errors import require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.elementwise import broadcast
from ..ir.values import Value
from ..sizes.symbolic import is_short
from .indexing import checked
from .reductions import LONG_SUM, sum_over


@translates("Softmax")
def softmax(b: Builder, logits: Value) -> Value:
    require(logits.rank >= 1, "needs rank 1 or more, got a scalar")
    last = logits.rank - 1
    shares = b.op("Softmax", logits, shape=logits.shape, axis=last)
    # Over a long row ORT's denominator drifts, by the same factor for every share.
    return shares if is_short(logits.shape[last], LONG_SUM) else shares / sum_over(b, shares, [last], keepdims=True)


@translates("LogSoftmax")
def log_softmax(b: Builder, logits: Value) -> Value:
    require(logits.rank >= 1, "needs rank 1 or more, got a scalar")
    last = logits.rank - 1
    if logits.dtype != FLOAT64 and is_short(logits.shape[last], LONG_SUM):
        return b.op("LogSoftmax", logits, shape=logits.shape, axis=last)
    # ORT's kernel drifts over a long row, and in float64 gives finite numbers for the rest of a row that has a NaN.
    shifted = logits - b.reduce("Max", logits, [last], keepdims=True)
    return shifted - b.Log(sum_over(b, b.Exp(shifted), [last], keepdims=True))


@translates("SoftmaxCrossEntropyWithLogits")
def cross_entropy(b: Builder, logits: Value, labels: Value) -> list[Value]:
    shape = broadcast(logits.shape, labels.shape)
    require(len(shape) == 2, f"shapes {list(logits.shape)} and {list(labels.shape)} do not broadcast to a matrix")
    require(shape[1] > 0 or shape[0] == 0, "needs at least one class")
    logits = b.expand(logits, shape)
    return [-sum_over(b, labels * log_softmax(b, logits), [1]), softmax(b, logits) - labels]


@translates("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(b: Builder, logits: Value, labels: Value) -> list[Value]:
    require(logits.rank == 2, f"needs a matrix of logits, got shape {list(logits.shape)}")
    rows, classes = logits.shape
    require(labels.shape == (rows,), f"needs {rows} labels, got shape {list(labels.shape)}")
    require(classes > 0, "needs at least one class")
    column = b.reshape(checked(b, labels, classes), [rows, 1])
    picked = b.op("GatherElements", log_softmax(b, logits), column, shape=[rows, 1], axis=1)
    steps = b.full([rows, 1], -1, logits.dtype)
    gradient = b.op("ScatterElements", softmax(b, logits), column, steps, shape=logits.shape, axis=1, reduction="add")
    return [-b.reshape(picked, [rows]), gradient]
