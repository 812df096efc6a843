import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from support.cases import Case, check, checking, floats, ints

R = tf.raw_ops
NAN, INF = np.nan, np.inf
SCORES = np.float32([[1, 2, 2], [3, 2, 1], [NAN, 1, 0], [-INF, 1, 0], [1, 2, 3], [1, 2, 3]])
DTYPES = st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.uint16, np.int32, np.int64])

CASES = [
    Case(R.TopKV2, input=np.float32([1, -INF, INF, 1, 1]), k=np.int32(3)),
    Case(R.TopKV2, input=ints(3, 500), k=500, index_type=tf.int64),
    Case(R.TopKV2, input=ints(3, 500), k=40),
    Case(R.TopKV2, input=np.int64([2**53, 2**53 + 1]), k=1),
    Case(R.TopKV2, input=floats(2, 50), k=1, sorted=False),
    Case(R.TopKV2, input=floats(2, 50), k=5, sorted=False, declined="sorted=False"),
    Case(R.TopKV2, input=floats(2, 50), k=np.int32(5), sorted=False, declined="sorted=False"),
    Case(R.TopKV2, input=floats(3), k=np.int32(0)),
    Case(R.TopKV2, input=floats(0, 3), k=np.int32(4)),
    Case(R.TopKV2, input=floats(3), k=np.int32(-1)),
    Case(R.NthElement, input=floats(2, 5), n=np.int32(1)),
    Case(R.NthElement, input=ints(5), n=4, reverse=True),
    Case(R.NthElement, input=floats(5), n=np.int32(5)),
    Case(R.InTopK, predictions=SCORES, targets=np.int32([2, 1, 1, 1, 3, -1]), k=1),
    Case(R.InTopKV2, predictions=SCORES, targets=np.int64([0, 1, 1, 1, 2, 0]), k=np.int64(2)),
    Case(R.InTopKV2, predictions=floats(2, 0), targets=np.int32([0, 1]), k=1),
    Case(R.InTopKV2, predictions=SCORES, targets=np.int32([0]), k=1),
    Case(R.LowerBound, sorted_inputs=np.float32([[-INF, 1, 1, 4]]), values=np.float32([[-INF, 1, 4, INF]])),
    Case(R.UpperBound, sorted_inputs=np.int32([[0, 1, 1, 4]]), values=ints(1, 9), out_type=tf.int64),
    Case(R.UpperBound, sorted_inputs=floats(2, 3), values=floats(1, 3)),
]
test_case = checking(CASES)


@given(hnp.array_shapes(min_dims=0, min_side=0, max_side=12), st.integers(0, 6), DTYPES, st.booleans())
def test_any_ranking_with_ties(shape, k, dtype, nth):
    x, k = ints(*shape, dtype=dtype, low=0, high=5), np.int32(k)
    check(Case(R.NthElement, input=x, n=k, reverse=bool(k % 2)) if nth else Case(R.TopKV2, input=x, k=k))


@given(st.sampled_from(["LowerBound", "UpperBound"]), st.tuples(*[st.integers(0, 9)] * 3), DTYPES, st.booleans())
def test_any_search(op, sizes, dtype, ordered):
    rows, values = (ints(sizes[0], size, dtype=dtype, low=0, seed=seed) for seed, size in enumerate(sizes[1:]))
    check(Case(op, sorted_inputs=np.sort(rows) if ordered else rows, values=values))
