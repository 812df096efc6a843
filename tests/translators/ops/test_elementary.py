import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking, floats
from support.elements import FLOATS, arrays, every_pair, sweep

R = tf.raw_ops

OPS = ["Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan"]
OPS += ["Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"]

CASES = [
    *(Case(op, x=sweep(dtype)) for op in OPS for dtype in FLOATS),
    *(Case(R.Atan2, **every_pair(dtype)) for dtype in FLOATS),
    Case(R.Atan2, y=np.float32([[0], [-0.0]]), x=np.float32([-1, -0.0, 0, 1])),
    Case(R.Log1p, x=floats(5, low=0, dtype=np.float16)),
]
test_case = checking(CASES)


@given(st.sampled_from(OPS), st.sampled_from(FLOATS).flatmap(arrays))
def test_floats(op, x):
    check(Case(op, x=x))
