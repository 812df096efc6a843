import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking
from support.elements import FLOATS, arrays, sweep

R = tf.raw_ops


def positive(dtype):
    x = sweep(dtype)
    return x[(x > 0) & (x < np.inf)]


CASES = [
    *(Case(R.Erfc, x=sweep(dtype)) for dtype in FLOATS),
    Case(R.Erf, x=sweep(np.float32)),
    Case(R.Erf, x=sweep(np.float64).clip(-1e9, 1e9)),
    Case(R.Erf, x=np.float64([np.inf]), guarded=True),
    *(Case(R.Lgamma, x=np.append(positive(dtype), dtype(0))) for dtype in FLOATS),
    *(Case(R.Digamma, x=positive(dtype), sums=0.1) for dtype in FLOATS),
    Case(R.Lgamma, x=np.float32([-2.5, 1]), guarded=True),
    Case(R.Digamma, x=np.float32([0, 1]), guarded=True),
    Case(R.Erfinv, x=np.float32([*np.arange(-100, 101) / 100, np.nan])),
    Case(R.Ndtri, x=np.float32([*np.linspace(0, 1, 1001), *np.logspace(-37, -1, 200), 1 - 1e-7])),
    Case(R.Ndtri, x=np.float32([2]), guarded=True),
    Case(R.Erfinv, x=np.float64([0.5]), declined="float64"),
]
test_case = checking(CASES)


@given(st.sampled_from(["Erf", "Erfc", "Lgamma"]), st.sampled_from(FLOATS).flatmap(arrays))
def test_floats(op, x):
    outside = {"Erf": np.isinf(x) & (x.dtype == np.float64), "Lgamma": ~(x >= 0) | np.isinf(x)}.get(op, False)
    check(Case(op, x=x, guarded=bool(np.any(outside))))
