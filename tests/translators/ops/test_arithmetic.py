import ml_dtypes
import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, Const, check, checking, complexes, floats, ints
from support.elements import (
    FLOATS,
    SIGNED,
    UNSIGNED,
    edges,
    every_pair,
    operands,
)

R = tf.raw_ops

ANY_NUMBER = ["AddV2", "Sub", "Mul", "Maximum", "Minimum"]
ONLY_FLOATS = ["Add", "MulNoNan", "SquaredDifference", "Xlogy", "Xlog1py", "Pow"]
EXPONENTS = np.array([0, 1, 2, 3, 21, 32, 64, 127])

CASES = [
    *(Case(op, **every_pair(np.float32)) for op in ANY_NUMBER + ONLY_FLOATS),
    *(Case(op, **every_pair(np.int64)) for op in [*ANY_NUMBER, "SquaredDifference"]),
    Case(R.AddV2, x=floats(50), y=floats(1)),
    Case(R.AddV2, x=floats(0, 3), y=floats(2)),
    Case(R.AddV2, x=floats(2, 1, 2, 1, 2, 1), y=floats(1, 2, 1, 2, 1, 2)),
    Case(R.AddV2, x=floats(2, 2, 2, 1, 2, 1), y=floats(1, 1, 1, 2, 1, 2)),
    Case(R.Mul, x=floats(3, 1, dtype=np.float16), y=floats(1, 4, dtype=np.float16)),
    Case(R.Maximum, x=floats(3, dtype=ml_dtypes.bfloat16), y=floats(dtype=ml_dtypes.bfloat16)),
    Case(R.MulNoNan, x=edges(np.float64), y=Const(np.float64(2))),
    Case(R.AddN, inputs=[floats(2, 3, seed=seed) for seed in range(3)], sums=1),
    Case(R.AddN, inputs=[edges(np.int32)] * 3),
    Case(R.AddN, inputs=[floats(2, 2), floats(1, 2)]),
    *(Case(R.Pow, x=edges(dtype)[:, None], y=EXPONENTS.astype(dtype)) for dtype in SIGNED),
    *(Case(R.Pow, x=edges(np.float32), y=exponent) for exponent in (0.5, 2.0, 3.0)),
    *(Case(R.Pow, x=edges(np.int32), y=exponent) for exponent in (0, 2, 1001, -1, [[0], [5]])),
    Case(R.Pow, x=np.int32([[-1], [0], [1]]), y=np.int32([1000, 2**31 - 1])),
    Case(R.Pow, x=np.int32([3]), y=np.int32([1000]), guarded=True),
    Case(R.Pow, x=np.int32([2, 1]), y=np.int32([-1, -1])),
    Case(R.Pow, x=ints(0), y=np.int32(-1)),
    Case(R.ClipByValue, t=edges(np.float32), clip_value_min=-1.0, clip_value_max=np.inf),
    Case(R.ClipByValue, t=edges(np.float32), clip_value_min=1.0, clip_value_max=-1.0),
    Case(R.ClipByValue, t=edges(np.float32), clip_value_min=floats(13), clip_value_max=floats(13, seed=1)),
    Case(R.ClipByValue, t=edges(np.int64), clip_value_min=-5, clip_value_max=5),
    Case(R.ClipByValue, t=floats(3), clip_value_min=np.float32(np.nan), clip_value_max=1.0, guarded=True),
    Case(R.ClipByValue, t=floats(2, 3), clip_value_min=floats(3), clip_value_max=1.0),
    Case(R.BiasAdd, value=floats(2, 3, 4), bias=floats(4)),
    Case(R.BiasAdd, value=floats(2, 3, 4, 5), bias=floats(3), data_format="NCHW"),
    Case(R.BiasAdd, value=complexes(2, 3, 4), bias=complexes(3), data_format="NCHW"),
    Case(R.BiasAdd, value=floats(2, 3), bias=floats(1)),
    Case(R.BiasAdd, value=floats(3), bias=floats(3)),
    Case(R.BiasAddV1, value=ints(2, 3), bias=ints(3)),
    Case(R.BiasAddGrad, out_backprop=floats(2, 3, 4), sums=1),
    Case(R.BiasAddGrad, out_backprop=floats(2, 3, 4, 5), data_format="NCHW", sums=1),
    Case(R.BiasAddGrad, out_backprop=floats(0, 3)),
    Case(R.BiasAddGrad, out_backprop=ints(2, 3), declined="wrap"),
]
test_case = checking(CASES)


@given(st.sampled_from(ANY_NUMBER), operands(FLOATS + SIGNED + UNSIGNED))
def test_any_number(op, pair):
    check(Case(op, **pair))


@given(st.sampled_from(ONLY_FLOATS), operands(FLOATS))
def test_floats(op, pair):
    check(Case(op, **pair))
