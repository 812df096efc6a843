"""Hypothesis strategies for the ops that move data."""

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

REAL = ["float32", "float64", "float16", ml_dtypes.bfloat16, "int8", "int16", "int32", "int64", "uint8", "bool"]
ANY = [*REAL, "complex64"]

index_types = st.sampled_from([np.int32, np.int64])


def shapes(min_rank=0, max_rank=3, sizes=(3, 2, 1, 4, 5, 3, 0)):
    return st.lists(st.sampled_from(sizes), min_size=min_rank, max_size=max_rank)


@st.composite
def tensors(draw, shape, dtypes=ANY):
    """Elements that differ, so that a misplaced one shows, with the type's extremes among them."""
    shape = draw(shape) if isinstance(shape, st.SearchStrategy) else shape
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    random = np.random.default_rng(draw(st.integers(0, 99)))
    elements = random.permutation(int(np.prod(shape))) + 1
    if dtype.kind == "b":
        return (elements % 2 == 0).reshape(shape)
    elements = (elements * (1 + 2j) if dtype.kind == "c" else elements).astype(dtype)
    if dtype.kind != "c" and draw(st.booleans()):
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype.kind in "iu" else [np.nan, np.inf, -np.inf]
        for position, extreme in zip(random.permutation(elements.size), extremes):
            elements[position] = extreme
    return elements.reshape(shape)


def integers(draw, shape, low, high, dtype=np.int32):
    """An array of integers from `low` to `high`, both included."""
    count = int(np.prod(shape))
    return np.array(draw(st.lists(st.integers(low, high), min_size=count, max_size=count)), dtype).reshape(shape)


def i32(elements):
    return np.array(elements, np.int32)


def i64(elements):
    return np.array(elements, np.int64)
