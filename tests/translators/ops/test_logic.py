import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, bools, check, checking, complexes, floats, ints
from support.elements import FLOATS, SIGNED, UNSIGNED, arrays, broadcastable, every_pair, operands

R = tf.raw_ops

COMPARISONS = ["Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"]

CASES = [
    *(Case(op, **every_pair(np.float32)) for op in COMPARISONS),
    Case(R.Less, **every_pair(np.int64)),
    Case(R.Equal, x=bools(3, 1), y=bools(4)),
    Case(R.Equal, x=np.complex64([1, 1j, 1 + 1j]), y=np.complex64(1 + 1j)),
    Case(R.Equal, x=ints(2), y=ints(3)),
    Case(R.Equal, x=ints(2), y=ints(3), incompatible_shape_error=False),
    Case(R.NotEqual, x=ints(2), y=ints(3), incompatible_shape_error=False),
    Case(R.NotEqual, x=ints(2, 1), y=ints(3), incompatible_shape_error=False),
    Case(R.ApproximateEqual, x=np.float32([1, 1, 1, np.inf]), y=np.float32([1.25, 1.5, 2, np.inf]), tolerance=0.5),
    Case(R.ApproximateEqual, x=floats(2), y=floats(1)),
    *(Case(op, x=np.array([[True], [False]]), y=np.array([True, False])) for op in ("LogicalAnd", "LogicalOr")),
    Case(R.LogicalNot, x=bools(5)),
    *(
        Case(R.Select, condition=bools(*s), x=floats(4, 4), y=floats(4, 4, seed=1))
        for s in ([], [4], [4, 4], [1], [4, 1])
    ),
    Case(R.Select, condition=bools(), x=floats(2), y=floats()),
    Case(R.Select, condition=bools(1), x=floats(), y=floats()),
    Case(R.SelectV2, condition=bools(4, 1), t=complexes(3), e=complexes()),
    Case(R.SelectV2, condition=[[False], [False]], t=floats(3), e=floats()),
    Case(R.SelectV2, condition=bools(9), t=bools(9, seed=1), e=bools(9, seed=2)),
]
test_case = checking(CASES)


@given(st.sampled_from(COMPARISONS), operands(FLOATS + SIGNED + UNSIGNED))
def test_comparisons(op, pair):
    check(Case(op, **pair))


@given(st.sampled_from([*FLOATS, *SIGNED, *UNSIGNED, np.bool_]), broadcastable(3), st.data())
def test_select(dtype, sizes, data):
    condition, t, e = (data.draw(arrays(kind, shape)) for kind, shape in zip([np.bool_, dtype, dtype], sizes))
    check(Case(R.SelectV2, condition=condition, t=t, e=e))
