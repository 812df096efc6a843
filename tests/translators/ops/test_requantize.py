import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking, floats

R = tf.raw_ops
X = floats(40, 3, low=-3, high=5)
HALVES = np.arange(-9, 10, dtype=np.float32) / 2


def bounded(op=R.QuantizeAndDequantizeV2, x=X, low=-1, high=2, **options):
    return Case(op, input=x, input_min=np.asarray(low, x.dtype), input_max=np.asarray(high, x.dtype), **options)


CASES = [
    bounded(),
    bounded(x=X * 0),
    bounded(x=X[:0], range_given=True),
    bounded(x=X.astype(np.float64), range_given=True),
    bounded(x=X.astype(np.float16), declined="float16"),
    bounded(x=np.float32([1, np.inf]), guarded=True),
    bounded(x=np.float32([1, np.nan]), range_given=True, guarded=True),
    bounded(x=HALVES, low=-128, high=127, range_given=True),
    bounded(x=HALVES, low=-128, high=127, range_given=True, round_mode="HALF_UP"),
    bounded(low=0, high=0, range_given=True),
    bounded(low=2, high=1, range_given=True),
    bounded(R.QuantizeAndDequantizeV3, num_bits=4),
    bounded(R.QuantizeAndDequantizeV3, num_bits=0),
    bounded(R.QuantizeAndDequantizeV3, low=[-1, -3, 0], high=[2, 1, 4], num_bits=8, range_given=True, axis=1),
    bounded(R.QuantizeAndDequantizeV4, axis=0, narrow_range=True),
]
test_case = checking(CASES)


@given(st.integers(-60, 10), st.integers(1, 90), st.integers(2, 16), st.tuples(*[st.booleans()] * 3))
def test_levels(start, width, num_bits, flags):
    options = dict(zip(["signed_input", "range_given", "narrow_range"], flags))
    check(bounded(low=start / 10, high=(start + width) / 10, num_bits=num_bits, **options))
