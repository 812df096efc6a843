import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from support.cases import Case, check, checking, floats, ints

R = tf.raw_ops
INF = np.inf

CASES = [
    Case(R.Cumsum, x=floats(2, 5), axis=-1, exclusive=True, reverse=True, sums=1),
    Case(R.Cumsum, x=np.float32([1, INF, 2, -INF, 3]), axis=0, exclusive=True),
    Case(R.Cumsum, x=np.int32([2**31 - 1, 1]), axis=0),
    Case(R.Cumsum, x=np.uint64([2**64 - 1, 2]), axis=0),
    Case(R.Cumsum, x=floats(2), axis=np.int32(1)),
    Case(R.Cumprod, x=floats(2, 9), axis=1, exclusive=True),
    Case(R.Cumprod, x=np.int32([65537] * 3), axis=0, reverse=True),
    Case(R.Cumprod, x=np.float32([0, 1, 1e30, 1e30]), axis=0, guarded=True),
    Case(R.CumulativeLogsumexp, x=np.float32([-INF, -INF, 0, -30, 1000, INF, INF]), axis=0, since=(2, 19)),
    Case(R.CumulativeLogsumexp, x=floats(3, 2, dtype=np.float64), axis=0, exclusive=True, sums=1),
]
test_case = checking(CASES)


@given(
    st.sampled_from(["Cumsum", "Cumprod", "CumulativeLogsumexp"]),
    hnp.array_shapes(min_dims=0, min_side=0, max_side=9),
    st.integers(-2, 1),
    st.sampled_from([np.float32, np.float64, np.int8, np.int32, np.int64]),
    st.booleans(),
    st.booleans(),
)
def test_any_scan(op, shape, axis, dtype, exclusive, reverse):
    logarithm = op == "CumulativeLogsumexp"
    x = ints(*shape, dtype=np.promote_types(dtype, np.float32) if logarithm else dtype)
    check(Case(op, x=x, axis=np.int32(axis), exclusive=exclusive, reverse=reverse, sums=logarithm))
