import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, Const, check, checking, complexes, floats
from support.movement import i32, i64, index_types, integers, shapes, tensors

R = tf.raw_ops

CASES = [
    Case(R.ConcatV2, values=[floats(2, 3), floats(2, 0), Const(floats(2, 1))], axis=-1),
    Case(R.ConcatV2, values=[floats(0, 5), floats(2, 3)], axis=0),
    Case(R.ConcatV2, values=[floats(0), floats(2, 3)], axis=0),
    Case(R.Concat, concat_dim=i32(0), values=[complexes(1, 2), complexes(3, 2)]),
    Case(R.Pack, values=[i32(1), Const(i32(2))]),
    Case(R.Pack, values=[floats(2, 3), floats(2, 3, seed=1)], axis=-1),
    Case(R.Pack, values=[floats(2, 3), floats(1, 3)]),
    Case(R.Unpack, value=floats(2, 3), num=3, axis=-1),
    Case(R.Unpack, value=floats(2, 3), num=3),
    Case(R.Split, axis=1, value=floats(2, 8), num_split=4),
    Case(R.Split, axis=0, value=floats(5), num_split=2),
    Case(R.SplitV, value=floats(2, 7), size_splits=i32([2, -1, 0]), axis=-1, num_split=3),
    Case(R.SplitV, value=floats(7), size_splits=i64([-1, -1]), axis=0, num_split=2),
    Case(R.SplitV, value=floats(7), size_splits=i64([2, 4]), axis=0, num_split=2),
    Case(R.Tile, input=floats(2, 1, 3), multiples=i32([2, 3, 1])),
    Case(R.Tile, input=floats(2), multiples=i64([-1])),
]
test_case = checking(CASES)


@given(st.data())
def test_split_and_join(data):
    x = data.draw(tensors(shapes(1)))
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    parts = np.split(x, np.sort(integers(data.draw, [2], 0, x.shape[axis])), axis)
    check(Case(R.SplitV, value=x, size_splits=i32([part.shape[axis] for part in parts]), axis=axis, num_split=3))
    check(Case(R.ConcatV2, values=parts[::-1], axis=axis))


@given(st.data())
def test_tile(data):
    x = data.draw(tensors(shapes()))
    check(Case(R.Tile, input=x, multiples=integers(data.draw, [x.ndim], 0, 3, data.draw(index_types))))
