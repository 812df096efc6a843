import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, bools, check, checking, floats, ints
from support.movement import REAL, i32, i64, integers, shapes, tensors

R = tf.raw_ops

CASES = [
    Case(R.Where, condition=bools(3, 4)),
    Case(R.Where, condition=np.zeros((2, 3), bool)),
    Case(R.Where, condition=np.float32([0, np.nan, -0.0, 0.25])),
    Case(R.Where, condition=i64([0, 2**32])),
    Case(R.Where, condition=bools(2, 0)),
    Case(R.Unique, x=i32([7, 7, 2, 9, 2])),
    Case(R.Unique, x=np.float32([np.nan, 1, np.nan]), guarded=True),
    Case(R.Unique, x=i32([])),
    Case(R.Unique, x=ints(2, 2)),
    Case(R.UniqueWithCounts, x=np.float64([np.inf, 0, -0.0, 1, np.inf]), out_idx=tf.int64),
    Case(R.DynamicPartition, data=floats(4, 2), partitions=i32([2, 0, 2, 0]), num_partitions=3),
    Case(R.DynamicPartition, data=floats(2), partitions=i32(1), num_partitions=2),
    Case(R.DynamicPartition, data=floats(2), partitions=i32([0, -1]), num_partitions=2),
    Case(R.DynamicPartition, data=floats(2), partitions=i32([0]), num_partitions=2),
    Case(R.DynamicPartition, data=floats(2, 0), partitions=i32([0, 1]), num_partitions=2, declined="empty"),
]
test_case = checking(CASES)


@given(st.data(), st.sampled_from(["float32", "float16", "float64", "int32", "int64", "int8", "uint8", "bool"]))
def test_unique(data, dtype):
    check(Case(R.UniqueWithCounts, x=integers(data.draw, data.draw(shapes(1, 1)), 0, 3, dtype)))


@given(st.data())
def test_partition(data):
    partitions = integers(data.draw, data.draw(shapes(0, 2)), 0, 2)
    x = data.draw(tensors([*partitions.shape, *data.draw(shapes(0, 1, (1, 3)))], REAL))
    check(Case(R.DynamicPartition, data=x, partitions=partitions, num_partitions=3))
