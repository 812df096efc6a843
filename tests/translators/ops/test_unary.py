import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import RTOL, Case, check, checking, floats
from support.elements import FLOATS, arrays, edges, every_pair, sweep

R = tf.raw_ops

OPS = ["Abs", "Neg", "Sign", "Square", "Sqrt", "Rsqrt", "Reciprocal", "Inv", "Floor", "Ceil", "Round", "Rint"]
OPS += ["IsNan", "IsInf", "IsFinite"]
GRADIENTS = ["TanhGrad", "SigmoidGrad", "SqrtGrad", "RsqrtGrad", "ReciprocalGrad", "InvGrad"]
Y, DY = np.broadcast_arrays(*every_pair(np.float32).values())

CASES = [
    Case(R.NextAfter, x1=floats(3, 1), x2=floats(4)),
    *(Case(op, x=sweep(np.float32)) for op in OPS),
    *(Case(op, x=edges(np.int64)) for op in ("Abs", "Neg", "Sign", "Square", "Round")),
    *(Case(op, y=Y, dy=DY) for op in GRADIENTS),
    Case(R.TanhGrad, y=floats(2, 3), dy=floats(6)),
    Case(R.TanhGrad, y=floats(2, 3), dy=floats(3)),
    Case("_UnaryOpsComposition", x=floats(9), op_names=["Square", "Log1p", "Rsqrt", "Neg", "Sigmoid", "Tanh"]),
    Case("_UnaryOpsComposition", x=floats(9, dtype=np.float64), op_names=["Selu", "Relu6", "Atan", "Expm1"]),
]
test_case = checking(CASES)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_next_number_is_exact(dtype, monkeypatch):
    monkeypatch.setitem(RTOL, np.dtype(dtype).name, 0)
    limits = np.finfo(dtype)
    x = np.array([*sweep(dtype), *np.ldexp(1.0, range(limits.minexp + 1, limits.maxexp)), limits.max], dtype)
    check(Case(R.NextAfter, x1=x[:, None], x2=np.array([-np.inf, 0, 1, np.inf, np.nan], dtype)))


@given(st.sampled_from(OPS), st.sampled_from(FLOATS).flatmap(arrays))
def test_floats(op, x):
    check(Case(op, x=x))
