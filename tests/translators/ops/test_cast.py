import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import RTOL, Case, check, checking, complexes, floats, ints
from support.elements import (
    FLOATS,
    NOT_FINITE,
    SIGNED,
    UNSIGNED,
    arrays,
    edges,
)

R = tf.raw_ops

HALVES = [np.float16, ml_dtypes.bfloat16]
NARROWING = [(np.float64, tf.float32), (np.float64, tf.float16), (np.float32, tf.float16), (np.float32, tf.bfloat16)]

CASES = [
    Case(R.Cast, x=edges(np.float32), DstT=tf.bool),
    Case(R.Cast, x=floats(9, low=-100, high=100), DstT=tf.int8),
    *(Case(R.Cast, x=edges(np.int64), DstT=dtype) for dtype in (tf.int32, tf.uint8, tf.float32, tf.bool)),
    *(Case(R.Cast, x=edges(np.float32), DstT=dtype) for dtype in HALVES),
    Case(R.Cast, x=floats(9, dtype=ml_dtypes.bfloat16), DstT=tf.float16),
    Case(R.Cast, x=floats(9, dtype=np.float16), DstT=tf.int32),
    Case(R.Cast, x=ints(3), DstT=tf.complex64),
    Case(R.Cast, x=complexes(3), DstT=tf.complex128),
    Case(R.Cast, x=complexes(3), DstT=tf.float64),
    Case(R.Cast, x=np.complex64([0, 1, 1j]), DstT=tf.bool),
    Case(R.Cast, x=floats(3, low=0), DstT=tf.uint8, Truncate=True),
]
test_case = checking(CASES)


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize(("source", "target"), NARROWING)
def test_narrowing_is_exact(source, target, truncate, monkeypatch):
    monkeypatch.setitem(RTOL, target.name, 0)
    x = np.array([*floats(500, dtype=source, low=0.1), -1 + 1e-9, 2 - 1e-4, -0.3, 0, *NOT_FINITE], source)
    check(Case(R.Cast, x=x, DstT=target, Truncate=truncate))


@given(
    st.sampled_from([*SIGNED, *UNSIGNED, np.bool_]).flatmap(arrays),
    st.sampled_from([*FLOATS, *SIGNED, *UNSIGNED, np.bool_]),
)
def test_from_integers(x, dtype):
    check(Case(R.Cast, x=x, DstT=dtype))
