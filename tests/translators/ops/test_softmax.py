import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from support.bridge import assert_offloaded, bridged, function
from support.cases import Case, assert_same, check, checking, floats, ints

R = tf.raw_ops
NAN, INF = np.nan, np.inf
SPECIAL = np.float32([[0, -INF, 1], [-INF] * 3, [INF, 0, 1], [NAN, 0, 1], [0, 1, NAN]])
DENSE, SPARSE = R.SoftmaxCrossEntropyWithLogits, R.SparseSoftmaxCrossEntropyWithLogits

CASES = [
    Case(R.Softmax, logits=floats(2, 3, 40)),
    Case(R.Softmax, logits=np.float32([[0, -80], [0, -90], [0, -200], [0, -1e9]])),
    Case(R.Softmax, logits=SPECIAL[:1]),
    Case(R.Softmax, logits=SPECIAL.astype(np.float64)),
    Case(R.Softmax, logits=floats(2, 5, dtype=ml_dtypes.bfloat16)),
    Case(R.Softmax, logits=floats(2, 0)),
    Case(R.LogSoftmax, logits=np.float32([[0] + [-3] * 250_000])),
    Case(R.LogSoftmax, logits=floats(2, 3, 40)),
    Case(R.LogSoftmax, logits=SPECIAL),
    Case(R.LogSoftmax, logits=SPECIAL.astype(np.float64)),
    Case(R.LogSoftmax, logits=floats()),
    Case(DENSE, features=floats(3, 4), labels=floats(3, 4, low=0, high=1), sums=1),
    Case(DENSE, features=floats(3, 1), labels=floats(4, low=0, high=1), sums=1),
    Case(DENSE, features=SPECIAL, labels=np.float32([[1, 0, 0]]), sums=1),
    Case(DENSE, features=floats(3, 4), labels=floats(2, 4)),
    Case(DENSE, features=floats(4), labels=floats(4)),
    Case(SPARSE, features=floats(3, 4), labels=np.int64([3, 0, 1]), sums=1),
    Case(SPARSE, features=SPECIAL, labels=np.int32([0, 0, 1, 1, 0]), sums=1),
    Case(SPARSE, features=floats(2, 4), labels=np.int32([0, -1])),
    Case(SPARSE, features=floats(2, 4), labels=np.int32([0, 4]), compared=[1]),
    Case(SPARSE, features=floats(0, 4), labels=ints(0)),
    Case(SPARSE, features=floats(0, 0), labels=ints(0)),
    Case(SPARSE, features=floats(2, 4), labels=np.int32([0])),
]
FLOATS = st.sampled_from([np.float32, np.float64])


test_case = checking(CASES)


@pytest.mark.parametrize("row", [[0] + [-3] * 250_000, [0, -86.7, -87.3]], ids=["a long row", "the least shares"])
def test_exact_where_tensorflow_varies(row):
    """With oneDNN, TensorFlow's sum drifts over a long row, and its shares under 2.4e-38 are 0."""
    logits = np.float32([row])
    exact = np.exp(logits.astype(np.float64))
    with bridged():
        assert_same([function(tf.nn.softmax)(logits)], [np.float32(exact / exact.sum())])
        assert_offloaded()


@given(hnp.array_shapes(min_side=0, max_side=20), FLOATS, st.sampled_from([1, 30, 1000]), st.booleans())
@example((6, 4), np.float32, 1000, False)
def test_any_logits(shape, dtype, scale, log):
    logits = floats(*shape, dtype=dtype, low=-scale, high=scale)
    if dtype is np.float32 and not log:  # The least shares have their own test, above.
        gaps = logits.max(-1, keepdims=True, initial=-INF) - logits
        logits[(gaps > 86.6) & (gaps < 87.4)] += 1
    check(Case(R.LogSoftmax, logits=logits, sums=1) if log else Case(R.Softmax, logits=logits))


@given(st.integers(0, 5), st.integers(1, 20), FLOATS, st.booleans())
def test_any_cross_entropy(rows, classes, dtype, sparse):
    labels = ints(rows, low=0, high=classes)
    logits = floats(rows, classes, dtype=dtype, low=-30, high=30)
    labels = labels if sparse else np.eye(classes, dtype=dtype)[labels]
    check(Case(SPARSE if sparse else DENSE, features=logits, labels=labels, sums=1))
