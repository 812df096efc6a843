import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking, complexes, floats
from support.movement import REAL, i32, i64, index_types, integers, shapes, tensors

R = tf.raw_ops

CASES = [
    Case(R.Reverse, tensor=floats(2, 3), dims=np.array([False, True])),
    Case(R.Reverse, tensor=floats(0, 3), dims=np.array([False, True])),
    Case(R.ReverseV2, tensor=complexes(2, 3, 4), axis=[0, -1]),
    Case(R.ReverseV2, tensor=floats(2, 3), axis=i32([1, -1])),
    Case(R.ReverseV2, tensor=floats(2, 3), axis=i32([])),
    Case(R.ReverseSequence, input=floats(3, 4, 2), seq_lengths=i32([0, 4, 2]), seq_dim=1),
    Case(R.ReverseSequence, input=floats(2, 4), seq_lengths=i64([5, 1]), seq_dim=1),
    Case(R.ReverseSequence, input=floats(2, 4), seq_lengths=i64([-1, 1]), seq_dim=1),
    Case(R.ReverseSequence, input=floats(2, 4, 0), seq_lengths=i64([5, 1]), seq_dim=1),
    Case(R.Roll, input=floats(5, 4), shift=i32([2, -7, 1]), axis=i32([0, 1, -2])),
    Case(R.Roll, input=floats(5), shift=i64(5), axis=0),
    Case(R.Roll, input=floats(5), shift=1, axis=i32(1)),
]
test_case = checking(CASES)


@given(st.data())
def test_roll(data):
    x, count = data.draw(tensors(shapes(1))), data.draw(st.integers(0, 3))
    shift, axis = integers(data.draw, [count], -9, 9), integers(data.draw, [count], -x.ndim, x.ndim - 1)
    check(Case(R.Roll, input=x, shift=shift, axis=axis))


@given(st.data())
def test_reverse_sequence(data):
    x = data.draw(tensors(shapes(2, 4), REAL))
    batch, time = data.draw(st.permutations(range(x.ndim)))[:2]
    lengths = integers(data.draw, [x.shape[batch]], 0, x.shape[time], data.draw(index_types))
    check(Case(R.ReverseSequence, input=x, seq_lengths=lengths, seq_dim=time, batch_dim=batch))
