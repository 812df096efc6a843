import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, Const, check, checking, floats, ints
from support.movement import i32, i64, index_types, integers, shapes, tensors

R = tf.raw_ops

CASES = [
    Case(R.Gather, params=floats(4, 2), indices=i32([[3, 0]]), validate_indices=False),
    Case(R.GatherV2, params=floats(3), indices=i64([-1]), axis=0),
    Case(R.GatherV2, params=floats(3), indices=i32([3]), axis=0),
    *(Case(R.GatherV2, params=floats(3), indices=i64([1] * 9 + [i] * 9), axis=0) for i in (2**31, 2**32 + 1, -(2**32))),
    Case(R.GatherV2, params=floats(3), indices=[-1], axis=0),
    Case(R.GatherV2, params=floats(0, 2), indices=i32([0]), axis=0),
    Case(R.GatherV2, params=floats(3, 0), indices=i32([7]), axis=0),
    Case(R.GatherV2, params=Const(floats(5, 2)), indices=np.int16([4, 1]), axis=0),
    Case(R.GatherV2, params=floats(2, 3), indices=i32([[2], [0]]), axis=1, batch_dims=-1),
    Case(R.GatherV2, params=floats(2, 3, 2), indices=i32([[3], [0]]), axis=1, batch_dims=1),
    Case(R.GatherV2, params=floats(2, 3), indices=i32([[1]]), axis=1, batch_dims=1),
    Case(R.GatherNd, params=floats(2, 3, 4), indices=i32([[1, 2], [0, 0]])),
    Case(R.GatherNd, params=floats(2, 3), indices=i32([[0, 3]])),
    Case(R.GatherNd, params=floats(2, 3), indices=i64([[1, -1]])),
    Case(R.GatherNd, params=floats(2, 3), indices=ints(2, 0)),
    Case(R.DynamicStitch, indices=[i32([0, 1, 2]), i32(1)], data=[i32([4, 5, 6]), i32(1)]),
    Case(R.DynamicStitch, indices=[i32([[2], [0]]), i32([1])], data=[floats(2, 1, 3), floats(1, 3)]),
    Case(R.DynamicStitch, indices=[i32([2, 0, 2]), i32([1, 0])], data=[floats(3, 2), floats(2, 2)]),
    Case(R.DynamicStitch, indices=[[2, 0, 2], [1]], data=[floats(3, 2), floats(1, 2)]),
    Case(R.DynamicStitch, indices=[i32([1, 0]), i32([])], data=[floats(2, 0), floats(0, 0)]),
    Case(R.DynamicStitch, indices=[i32([])], data=[floats(0, 3)]),
    Case(R.DynamicStitch, indices=[i32([0, -1])], data=[floats(2)]),
    Case(R.ParallelDynamicStitch, indices=[i32([1]), i32([2, 0])], data=[floats(1, 2), floats(2, 2)]),
    Case(R.UnravelIndex, indices=i32([0, 7, 23]), dims=i32([2, 3, 4])),
    Case(R.UnravelIndex, indices=i64(5), dims=i64([2, 3])),
    Case(R.UnravelIndex, indices=i32([6]), dims=i32([2, 3])),
    Case(R.UnravelIndex, indices=i32([0]), dims=i32([2, 0])),
]
test_case = checking(CASES)


@given(st.data())
def test_gather(data):
    x = data.draw(tensors(shapes(1, 4)))
    axis = data.draw(st.integers(0, x.ndim - 1))
    batch, slack = data.draw(st.integers(0, axis)), data.draw(st.sampled_from([0, 0, 0, 1]))
    shape = [*x.shape[:batch], *data.draw(shapes(0, 2, (2, 1, 0)))]
    indices = integers(data.draw, shape, -slack, max(x.shape[axis] - 1 + slack, 0), data.draw(index_types))
    check(Case(R.GatherV2, params=x, indices=indices, axis=axis, batch_dims=batch))


@given(st.data())
def test_gather_nd(data):
    x = data.draw(tensors(shapes(1)))
    depth = data.draw(st.integers(0, x.ndim))
    indices = integers(data.draw, [*data.draw(shapes(0, 2)), depth], 0, 9) % np.maximum(i32(x.shape[:depth]), 1)
    check(Case(R.GatherNd, params=x, indices=indices - data.draw(st.sampled_from([0, 0, 0, 1]))))
