import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, bools, check, checking, complexes, floats
from support.movement import i32, i64, index_types, shapes, tensors

R = tf.raw_ops

CASES = [
    Case(R.Shape, input=floats(2, 3)),
    Case(R.Shape, input=floats(), out_type=tf.int64),
    Case(R.ShapeN, input=[complexes(2, 0), complexes(3)]),
    Case(R.Size, input=floats(2, 3)),
    Case(R.Rank, input=bools(2, 3)),
    Case(R.Reshape, tensor=floats(2, 3, 4), shape=i32([4, -1])),
    Case(R.Reshape, tensor=floats(2, 0), shape=i64([0, 5])),
    Case(R.Reshape, tensor=floats(6, 0), shape=i32([0, -1, 2])),
    Case(R.Reshape, tensor=floats(2, 9), shape=i32([-1, -1])),
    Case(R.Reshape, tensor=floats(2, 3), shape=i32([0, 3])),
    Case(R.Reshape, tensor=floats(2, 3), shape=i32([-2, -3])),
    Case(R.Reshape, tensor=complexes(1, 1), shape=i32([])),
    Case(R.ExpandDims, input=floats(2, 3), axis=-1),
    Case(R.ExpandDims, input=floats(2, 3), axis=i32(3)),
    Case(R.Squeeze, input=floats(1, 3, 1)),
    Case(R.Squeeze, input=floats(1, 3, 1), axis=[-1, 2]),
    Case(R.Squeeze, input=floats(1, 3), axis=[1]),
    Case(R.EnsureShape, input=floats(2, 3), shape=[None, 3]),
    Case(R.EnsureShape, input=floats(2, 3), shape=None),
    Case(R.EnsureShape, input=floats(2, 3), shape=[3, None]),
    Case(R.EnsureShape, input=floats(2, 3), shape=[2]),
    Case(R.Transpose, x=floats(2, 3, 4), perm=[2, 0, 1]),
    Case(R.Transpose, x=floats(2, 3, 4), perm=i32([0, -1, -2]), since=(2, 19)),
    Case(R.Transpose, x=floats(2, 2), perm=i32([0, 0])),
    Case(R.ConjugateTranspose, x=complexes(2, 3), perm=[1, 0]),
    Case(R.ConjugateTranspose, x=floats(2, 3), perm=[1, 0]),
    Case(R.BroadcastTo, input=floats(3, 1), shape=i32([2, 3, 4])),
    Case(R.BroadcastTo, input=floats(2, 3), shape=i64([1, 3])),
    Case(R.BroadcastTo, input=floats(1, 3), shape=i64([3])),
    Case(R.BroadcastTo, input=floats(2, 1, 1, 2, 2, 1), shape=[2] * 6),
    Case(R.BroadcastTo, input=floats(2, 1, 2, 1, 2, 1), shape=[2] * 6, declined="rank 5"),
]
test_case = checking(CASES)


@given(st.data())
def test_reshape(data):
    x = data.draw(tensors(shapes()))
    target = data.draw(st.permutations([*x.shape, 1]))
    target[0] = data.draw(st.sampled_from([-1, target[0], -1, 2, 0]))
    check(Case(R.Reshape, tensor=x, shape=np.array(target, data.draw(index_types))))


@given(st.data())
def test_transpose_and_broadcast(data):
    x = data.draw(tensors(shapes()))
    if data.draw(st.booleans()):
        check(Case(R.ConjugateTranspose, x=x, perm=i32(data.draw(st.permutations(range(x.ndim))))))
    else:
        target = [data.draw(st.sampled_from([size, size, size, 2, 0])) for size in (2, *x.shape)]
        check(Case(R.BroadcastTo, input=x, shape=i32(target)))
