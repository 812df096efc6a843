import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking, floats, ints


def patches(images, kernel, strides, rates, padding):
    window = {"ksizes": [1, *kernel, 1], "strides": [1, *strides, 1], "rates": [1, *rates, 1]}
    return Case("ExtractImagePatches", images=images, **window, padding=padding)


CASES = [
    patches(floats(2, 33, 32, 3), [16, 16], [16, 16], [1, 1], "VALID"),
    patches(floats(1, 5, 6, 2), [3, 2], [1, 2], [2, 3], "SAME"),
    patches(floats(1, 7, 7, 1), [1, 2], [4, 4], [1, 1], "SAME"),
    patches(floats(0, 4, 4, 1), [2, 2], [1, 1], [1, 1], "VALID"),
    patches(floats(1, 2, 2, 1), [5, 5], [1, 1], [1, 1], "VALID"),
    patches(floats(4, 4, 1), [2, 2], [1, 1], [1, 1], "VALID"),
    Case(
        "ExtractVolumePatches",
        input=floats(2, 4, 5, 6, 2),
        ksizes=[1, 2, 3, 2, 1],
        strides=[1, 2, 1, 3, 1],
        padding="SAME",
    ),
]
test_case = checking(CASES)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(
    pairs(7, 12),
    pairs(1, 4),
    pairs(1, 5),
    pairs(1, 2),
    st.sampled_from(["SAME", "VALID"]),
    st.sampled_from([np.float32, np.float64, np.uint8, np.int64]),
)
def test_any_window(size, kernel, strides, rates, padding, dtype):
    check(patches(ints(2, *size, 2, dtype=dtype, low=1, high=200), kernel, strides, rates, padding))
