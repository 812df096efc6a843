import numpy as np
import tensorflow as tf
from hypothesis import given

from support.cases import Case, check, checking, ints
from support.movement import i32, i64, shapes

R = tf.raw_ops

CASES = [
    Case(R.BroadcastArgs, s0=i32([2, 1, 3]), s1=i32([0, 1])),
    Case(R.BroadcastArgs, s0=i64([]), s1=i64([])),
    Case(R.BroadcastArgs, s0=i32([2]), s1=i32([3])),
    Case(R.BroadcastGradientArgs, s0=i32([2, 1, 3]), s1=i32([3])),
    Case(R.BroadcastGradientArgs, s0=i32([1, 3]), s1=i32([1, 3])),
    Case(R.BroadcastGradientArgs, s0=i32([1]), s1=i32([])),
    Case(R.ConcatOffset, concat_dim=-1, shape=[i32([2, 3]), i32([2, 5]), i32([2, 1])]),
    Case(R.ConcatOffset, concat_dim=0, shape=[i32([2, 3]), i32([2, 5])]),
    Case(R.ListDiff, x=i32([0, 3, 1, 3, 2]), y=i32([1, 7])),
    Case(R.ListDiff, x=np.float32([np.nan, 1, 2]), y=np.float32([2]), out_idx=tf.int64),
    Case(R.ListDiff, x=i32([[0]]), y=i32([1])),
    Case(R.DataFormatDimMap, x=i32([[-4, -1], [0, 2]])),
    Case(R.DataFormatDimMap, x=i64(1), src_format="NDHWC", dst_format="NCDHW"),
    Case(R.DataFormatVecPermute, x=i32([1, 2, 3, 4])),
    Case(R.DataFormatVecPermute, x=ints(5, 2), src_format="NCDHW", dst_format="NDHWC"),
    Case(R.DataFormatVecPermute, x=i64([1, 2]), dst_format="NCWH"),
    Case(R.DataFormatVecPermute, x=i32([1, 2, 3])),
]
test_case = checking(CASES)


@given(shapes(sizes=(1, 3, 1, 3, 0)), shapes(sizes=(1, 3, 1, 3, 0)))
def test_broadcast_gradient_args(left, right):
    check(Case(R.BroadcastGradientArgs, s0=i32(left), s1=i32(right)))
