import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking, complexes, floats, ints
from support.elements import SIGNED, UNSIGNED, edges, every_pair, operands

R = tf.raw_ops

BINARY = ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"]

CASES = [
    *(Case(op, **every_pair(np.int32)) for op in BINARY),
    *(Case(op, **every_pair(dtype)) for op in ("LeftShift", "RightShift") for dtype in (np.int8, np.int64, np.uint16)),
    Case(R.Invert, x=edges(np.int16)),
    *(Case(R.PopulationCount, x=edges(dtype)) for dtype in (np.int8, np.int64, np.uint32)),
    Case(R.Bitcast, input=edges(np.int32), type=tf.uint32),
    Case(R.Bitcast, input=edges(np.int64), type=tf.int16),
    Case(R.Bitcast, input=ints(3, 4, dtype=np.int8), type=tf.int32),
    Case(R.Bitcast, input=ints(3, 2, dtype=np.int8), type=tf.int32),
    Case(R.Bitcast, input=complexes(3), type=tf.float32),
    Case(R.Bitcast, input=floats(3, 2), type=tf.complex64),
    Case(R.Bitcast, input=floats(3), type=tf.int32, declined="reinterpret"),
]
test_case = checking(CASES)


@given(st.sampled_from(BINARY), operands(SIGNED + UNSIGNED))
def test_binary(op, pair):
    check(Case(op, **pair))
