import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking, complexes, floats, ints
from support.movement import REAL, i32, i64, integers, shapes, tensors

R = tf.raw_ops

CASES = [
    Case(R.Pad, input=floats(1, 3, 3, 2), paddings=[[0, 0], [0, 1], [2, 1], [0, 0]]),
    Case(R.Pad, input=complexes(0, 2), paddings=i64([[1, 1], [0, 1]])),
    Case(R.Pad, input=floats(3), paddings=i32([[-1, 2]])),
    Case(R.Pad, input=floats(3, 2), paddings=i32([[1, 2]])),
    Case(R.PadV2, input=floats(2), paddings=[[1, 2]], constant_values=-np.inf),
    Case(R.PadV2, input=i64([1]), paddings=[[1, 2]], constant_values=i64(2**60 + 1)),
    Case(R.MirrorPad, input=floats(3, 4), paddings=[[2, 1], [0, 3]], mode="REFLECT"),
    Case(R.MirrorPad, input=floats(3, 4), paddings=[[3, 1], [0, 4]], mode="SYMMETRIC"),
    Case(R.MirrorPad, input=floats(3), paddings=i32([[3, 0]]), mode="REFLECT"),
    Case(R.MirrorPadGrad, input=floats(6, 7), paddings=[[2, 1], [0, 3]], mode="REFLECT", sums=2),
    Case(R.MirrorPadGrad, input=floats(4), paddings=i32([[3, 0]]), mode="SYMMETRIC"),
]
test_case = checking(CASES)


@given(st.data())
def test_constant(data):
    x = data.draw(tensors(shapes(), REAL))
    paddings, element = integers(data.draw, [x.ndim, 2], 0, 2), data.draw(tensors([], [x.dtype]))
    check(Case(R.PadV2, input=x, paddings=paddings, constant_values=element))


@given(st.data(), st.sampled_from(["REFLECT", "SYMMETRIC"]))
def test_mirror(data, mode):
    x = data.draw(tensors(shapes(), ["float32", "float64", "int32", "int64", "uint8"]))
    paddings = integers(data.draw, [x.ndim, 2], 0, 2)
    check(Case(R.MirrorPad, input=x, paddings=paddings, mode=mode))
    dy = ints(*map(int, x.shape + paddings.sum(1)), dtype=x.dtype)
    check(Case(R.MirrorPadGrad, input=dy, paddings=paddings, mode=mode))
