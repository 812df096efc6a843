import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking, floats
from support.elements import edges

R = tf.raw_ops

X = np.linspace(-8, 8, 4083, dtype=np.float32).reshape(-1, 3)
DY = floats(*X.shape)
CHANNELS = {"min": np.float32([-1, 0, 0.5]), "max": np.float32([2.5, 0, 6])}

CASES = [
    Case(R.Bucketize, input=edges(np.float32), boundaries=[-1.0, 0.0, 0.0, 2.0]),
    Case(R.Bucketize, input=edges(np.int64), boundaries=[0.5, 3.0, 2.0**32]),
    Case(R.Bucketize, input=np.float64([0.1, 0.3]), boundaries=[0.1, 0.3]),
    Case(R.Bucketize, input=floats(2), boundaries=[]),
    Case(R.Bucketize, input=floats(2), boundaries=[1.0, 0.0]),
    Case(R.FakeQuantWithMinMaxArgs, inputs=X),
    Case(R.FakeQuantWithMinMaxArgs, inputs=X, min=1.0, max=1.0),
    Case(R.FakeQuantWithMinMaxArgs, inputs=np.float32([np.nan]), guarded=True),
    Case(R.FakeQuantWithMinMaxArgsGradient, gradients=DY, inputs=X, min=-1.0, max=3.0, num_bits=4),
    Case(R.FakeQuantWithMinMaxVars, inputs=X, min=np.float32(0), max=np.float32(0)),
    Case(R.FakeQuantWithMinMaxVars, inputs=X, min=np.float32([0, 1]), max=np.float32(1)),
    Case(R.FakeQuantWithMinMaxVarsGradient, gradients=DY, inputs=X, min=np.float32(-3), max=np.float32(1), sums=10),
    Case(R.FakeQuantWithMinMaxVarsPerChannel, inputs=X, narrow_range=True, **CHANNELS),
    Case(R.FakeQuantWithMinMaxVarsPerChannel, inputs=X.T, **CHANNELS),
    Case(R.FakeQuantWithMinMaxVarsPerChannelGradient, gradients=DY, inputs=X, sums=10, **CHANNELS),
]
test_case = checking(CASES)


@given(st.booleans(), st.integers(-60, 10), st.integers(1, 90), st.integers(2, 16), st.booleans())
def test_levels(fed, start, width, num_bits, narrow_range):
    op, number = (R.FakeQuantWithMinMaxVars, np.float32) if fed else (R.FakeQuantWithMinMaxArgs, float)
    low, high = number(start / 10), number((start + width) / 10)
    check(Case(op, inputs=X, min=low, max=high, num_bits=num_bits, narrow_range=narrow_range))
