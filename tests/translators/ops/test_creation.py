import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, bools, check, checking, complexes, floats
from support.movement import REAL, i32, i64, index_types, integers, shapes, tensors

R = tf.raw_ops

f32, f64 = np.float32, np.float64

CASES = [
    Case(R.Fill, dims=i32([2, 3]), value=f32(np.nan)),
    Case(R.Fill, dims=i64([2, 0]), value=True),
    Case(R.Fill, dims=i32([100, 50]), value=complexes()),
    Case(R.Fill, dims=i32([0, -1]), value=1.0),
    Case(R.Fill, dims=[2], value=floats(2)),
    Case(R.ZerosLike, x=f32([np.nan, np.inf])),
    Case(R.ZerosLike, x=bools(2, 0)),
    Case(R.OnesLike, x=complexes(2, 3)),
    Case(R.Range, start=0, limit=i32(7), delta=1),
    Case(R.Range, start=i64(2**60), limit=i64(2**60 - 9), delta=i64(-2)),
    Case(R.Range, start=i32(5), limit=i32(0), delta=i32(1)),
    Case(R.Range, start=i32(0), limit=i32(0), delta=i32(0)),
    Case(R.Range, start=f32(0), limit=f32(0.3), delta=f32(0.1)),
    Case(R.Range, start=f32(1), limit=f32(900), delta=f32(0.01)),
    Case(R.Range, start=f32(-1), limit=f32(1), delta=f32(0.1)),
    Case(R.Range, start=f64(9), limit=f64(-4), delta=f64(-3)),
    Case(R.Range, start=f32(0), limit=f32(np.nan), delta=f32(1)),
    Case(R.LinSpace, start=f32(-1), stop=f32(1), num=i32(11)),
    Case(R.LinSpace, start=f64(3), stop=f64(np.inf), num=i64(2)),
    Case(R.LinSpace, start=f32(3), stop=f32(4), num=1),
    Case(R.LinSpace, start=f32(3), stop=f32(4), num=i32(0)),
    Case(R.OneHot, indices=i64([-1, 0, 2, 3, 2**32]), depth=3, on_value=1.0, off_value=0.0),
    Case(R.OneHot, indices=np.uint8([[0, 255]]), depth=i32(300), on_value=True, off_value=False, axis=1),
    Case(R.OneHot, indices=i32([1]), depth=i32(-1), on_value=1, off_value=0),
]
test_case = checking(CASES)


@given(st.sampled_from([np.int32, np.int64, f32, f64]), st.lists(st.integers(-30, 30), min_size=3, max_size=3))
def test_range(dtype, numbers):
    start, limit, delta = (dtype(number / 10 if dtype in (f32, f64) else number) for number in numbers)
    check(Case(R.Range, start=start, limit=limit, delta=delta))


@given(st.data())
def test_one_hot(data):
    indices = integers(data.draw, data.draw(shapes(0, 2)), -2, 4, data.draw(index_types))
    on, off = data.draw(tensors([2], REAL))
    depth, axis = i32(data.draw(st.integers(0, 4))), data.draw(st.integers(-1, indices.ndim))
    check(Case(R.OneHot, indices=indices, depth=depth, on_value=np.array(on), off_value=np.array(off), axis=axis))
