import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, Const, check, checking, floats, ints
from support.movement import i32, integers, shapes, tensors

R = tf.raw_ops

CASES = [
    Case(R.SpaceToBatch, input=floats(2, 3, 4, 2), paddings=[[1, 0], [0, 2]], block_size=2),
    Case(R.SpaceToBatchND, input=floats(2, 5, 3), block_shape=[3], paddings=i32([[0, 1]])),
    Case(R.SpaceToBatchND, input=floats(2, 5, 3), block_shape=[3], paddings=i32([[0, 0]])),
    Case(R.BatchToSpace, input=floats(8, 2, 3, 2), crops=[[1, 0], [0, 2]], block_size=2),
    Case(R.BatchToSpaceND, input=floats(6, 2), block_shape=[3], crops=i32([[1, 2]])),
    Case(R.BatchToSpaceND, input=floats(6, 2), block_shape=[3], crops=i32([[4, 3]])),
    Case(R.BatchToSpaceND, input=floats(5, 2), block_shape=[3], crops=i32([[0, 0]])),
    Case(R.SpaceToDepth, input=floats(2, 4, 6, 3), block_size=2),
    Case(R.SpaceToDepth, input=floats(1, 4, 5, 3), block_size=2),
    Case(R.SpaceToDepth, input=floats(1, 4, 4, 4), block_size=2, data_format="NCHW", declined="NHWC only"),
    Case(R.DepthToSpace, input=ints(2, 2, 3, 18, dtype=np.uint8), block_size=3),
    Case(R.DepthToSpace, input=floats(0, 2, 3, 4), block_size=2),
    Case(R.DepthToSpace, input=floats(1, 2, 3, 6), block_size=2),
]
test_case = checking(CASES)


@given(st.data())
def test_batches(data):
    x = data.draw(tensors(shapes(2, 4), ["float32", "float16", "int32", "uint8"]))
    count = data.draw(st.integers(1, x.ndim - 1))
    block, paddings = integers(data.draw, [count], 1, 3), integers(data.draw, [count, 2], 0, 2)
    paddings[:, 1] += -(x.shape[1 : count + 1] + paddings.sum(1)) % block
    check(Case(R.SpaceToBatchND, input=x, block_shape=Const(block), paddings=paddings))
    blocks = data.draw(tensors([x.shape[0] * block.prod(), *x.shape[1:]], [x.dtype]))
    check(Case(R.BatchToSpaceND, input=blocks, block_shape=Const(block), crops=paddings // 2))
