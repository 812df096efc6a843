import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking, floats, ints
from support.elements import FLOATS, SIGNED, UNSIGNED, edges, every_pair, operands

R = tf.raw_ops

SIGNED_ONLY = ["Mod", "TruncateMod"]
ANY_NUMBER = ["Div", "FloorDiv", "TruncateDiv", "FloorMod"]
ONLY_FLOATS = ["RealDiv", "DivNoNan", "Xdivy"]

CASES = [
    *(Case(op, **every_pair(np.float32)) for op in ANY_NUMBER + SIGNED_ONLY + ONLY_FLOATS),
    *(Case(op, **every_pair(t, zero_y=False)) for op in ANY_NUMBER + SIGNED_ONLY for t in (np.int32, np.int64)),
    *(Case(op, x=edges(np.int32), y=y) for op in ("FloorDiv", "FloorMod") for y in (3, -1, 0)),
    Case(R.FloorDiv, **every_pair(np.int8, zero_y=False)),
    Case(R.FloorDiv, **every_pair(np.uint64, zero_y=False)),
    Case(R.FloorDiv, x=[-7, 7, -(2**31)], y=[[2], [-2], [-1]]),
    Case(R.TruncateDiv, x=np.int64([7, 1]), y=np.int64([0, 1])),
    Case(R.FloorMod, x=ints(0), y=np.int32(0)),
    Case(R.DivNoNan, x=floats(3), y=[[2.0], [4.0]]),
]
test_case = checking(CASES)


@given(st.sampled_from(ANY_NUMBER), operands(FLOATS + SIGNED + UNSIGNED))
def test_any_number(op, pair):
    check(Case(op, **pair))


@given(st.sampled_from(SIGNED_ONLY + ONLY_FLOATS), st.data())
def test_other_types(op, data):
    check(Case(op, **data.draw(operands(FLOATS + [np.int32, np.int64] * (op in SIGNED_ONLY)))))
