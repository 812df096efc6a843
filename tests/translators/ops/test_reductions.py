import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from support.cases import TARGET, Case, Const, bools, check, checking, complexes, floats, ints
from tfbridge.translators.basics.dtypes import INT32
from tfbridge.translators.basics.registry import TRANSLATORS
from tfbridge.translators.ir.builder import Builder
from tfbridge.translators.ir.values import Static

R = tf.raw_ops
NAN, INF = np.nan, np.inf
NANS = np.float32([[NAN, 1, 2], [1, NAN, 2], [1, 2, NAN], [INF, -INF, 0], [-INF] * 3])

CASES = [
    Case(R.Sum, input=floats(2, 3, 4), axis=[0, -1], keep_dims=True, sums=4),
    Case(R.Sum, input=floats(2, 3), axis=np.int64([])),
    Case(R.Sum, input=floats(2, 3), axis=np.int64([1, -1])),
    Case(R.Sum, input=floats(0, 3), axis=np.int32(2)),
    Case(R.Sum, input=np.int64([2**53, 1, 2]), axis=0),
    Case(R.Sum, input=np.int32([2**31 - 1, 5]), axis=0),
    Case(R.Sum, input=Const(np.int32([2**31 - 1, 5])), axis=0),
    Case(R.Sum, input=np.uint64([2**64 - 1, 5]), axis=0),
    Case(R.Sum, input=complexes(2, 3), axis=-1, sums=4),
    Case(R.Sum, input=floats(2, 30, dtype=ml_dtypes.bfloat16), axis=1, sums=4),
    Case(R.Sum, input=np.full(2**20, 0.1, np.float32), axis=0),
    Case(R.Sum, input=np.full((2, 100_003), 0.1, np.float32), axis=1),
    Case(R.Mean, input=np.full((8, 200, 200, 3), 0.1, np.float32), axis=[0, 1, 2, 3]),
    Case(R.Mean, input=floats(2, 7, 7, 3), axis=[1, 2], sums=1),
    Case(R.Mean, input=floats(2, 2), axis=np.int64([])),
    Case(R.Mean, input=floats(2, 0), axis=1),
    Case(R.Mean, input=np.int64([2**53 + 1] * 2), axis=0),
    Case(R.Mean, input=np.int32([[2**31 - 1] * 2, [-3, -4]]), axis=1),
    Case(R.Prod, input=np.int32([65537, 65537]), axis=0),
    Case(R.Prod, input=ints(3, 5, 2, dtype=np.int64, high=2**40), axis=[0, 1]),
    Case(R.Prod, input=floats(3, 5), axis=1),
    Case(R.Max, input=NANS, axis=1),
    Case(R.Max, input=np.float32([1, NAN, 2]), axis=0),
    Case(R.Max, input=floats(2, 2), axis=np.int64([])),
    Case(R.Max, input=floats(0, 2), axis=0),
    Case(R.Max, input=np.int64([2**31, 2**32 - 1, 2**53 + 1, -4] * 9), axis=0),
    Case(R.Min, input=NANS.T.astype(np.float64), axis=0),
    Case(R.Min, input=ints(0, 2, dtype=np.int16), axis=0),
    Case(R.Any, input=bools(2, 0), axis=1),
    Case(R.Any, input=bools(4, 2), axis=1),
    Case(R.All, input=bools(0, 2), axis=0),
    Case(R.All, input=bools(2, 5), axis=0, keep_dims=True),
    Case(R.EuclideanNorm, input=floats(2, 3), axis=1),
    Case(R.EuclideanNorm, input=floats(2, 3), axis=np.int32([])),
    Case(R.EuclideanNorm, input=ints(2, 3), axis=1, declined="int32"),
    Case(R.L2Loss, t=floats(2, 3)),
    Case(R.L2Loss, t=floats(0)),
    Case(R.L2Loss, t=np.float64(3)),
    Case(R.ArgMax, input=np.float32([[1, 3, 3], [-INF] * 3]), dimension=-1),
    Case(R.ArgMax, input=bools(4, 3), dimension=0, output_type=tf.int32),
    Case(R.ArgMax, input=floats(2, 0), dimension=1),
    Case(R.ArgMax, input=floats(2, 0), dimension=0),
    Case(R.ArgMin, input=np.int64([2**53 + 1, 2**53, 2**53]), dimension=0),
    Case(R.ArgMin, input=floats(2), dimension=np.int32(1)),
]
test_case = checking(CASES)


@pytest.mark.parametrize(("op", "expected"), [("Sum", 12), ("Prod", 60), ("Max", 5), ("Min", 3)])
def test_shapes_are_reduced_at_compile_time(op, expected):
    b = Builder(TARGET)
    b.folding = True
    shape = b.const([b.scope.atom("size", 0, 0, 5, 1), 3, 4], INT32)
    result = TRANSLATORS[op].function(b, shape, Static(np.int32([0]), INT32), keep_dims=False)
    assert int(result.known.item()) == expected


@st.composite
def tensors(draw, min_dims=0, specials=(NAN, INF, -INF)):
    dtype = np.dtype(draw(st.sampled_from(["float32", "float64", "int8", "uint8", "int16", "int32", "int64"])))
    elements = st.sampled_from([0, 1, -2.5, 0.125, 7, *specials]) if dtype.kind == "f" else None
    return draw(hnp.arrays(dtype, hnp.array_shapes(min_dims=min_dims, max_dims=4, min_side=0), elements=elements))


@pytest.mark.parametrize("op", ["Sum", "Mean", "Prod", "Max", "Min"])
@given(st.data(), tensors(), st.booleans())
def test_any_axes_and_values(op, data, x, keep_dims):
    axes = data.draw(hnp.valid_tuple_axes(x.ndim))
    if op == "Prod" and x.dtype.kind == "f":
        x = np.where(np.isfinite(x), np.sign(x), x)  # Whether a product overflows depends on its order.
    check(Case(op, input=x, axis=np.int32(axes), keep_dims=keep_dims))


@given(st.sampled_from(["ArgMax", "ArgMin"]), tensors(min_dims=1, specials=[INF, -INF]), st.integers(-3, 3))
def test_any_position(op, x, axis):
    check(Case(op, input=x, dimension=np.int32(axis)))
