"""Elements that are hard on elementwise ops: fixed sweeps for table rows, and strategies for property tests."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

FLOATS = [np.float32, np.float64]
SIGNED = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
NOT_FINITE = [np.nan, np.inf, -np.inf]

shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


def broadcastable(count):
    return hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=4, min_side=0, max_side=4).map(
        lambda drawn: drawn.input_shapes
    )


def sweep(dtype):
    """Tiny, ordinary, huge and special values of both signs, short of where results overflow or turn denormal."""
    top = 30 if dtype == np.float32 else 300
    ordinary = np.linspace(0, 80 if dtype == np.float32 else 700, 1601)
    near_one = 1 + np.outer([-1, 1], np.logspace(-7, -1, 13)).ravel()
    sizes = np.concatenate(
        [np.logspace(-top, 0, 301), np.linspace(0, 10, 2001), ordinary, np.logspace(3, top, 55), near_one, near_one + 1]
    )
    return np.concatenate([sizes, -sizes, np.arange(-50, 50) * np.pi / 2, NOT_FINITE]).astype(dtype)


def edges(dtype):
    """A few values at which binary ops have special cases."""
    if np.dtype(dtype).kind == "f":
        return np.array([0, 1, -1, 0.5, 2, -2, 3, -7.25, 1e-9, -1e9, *NOT_FINITE], dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, -1, 2, 3, -5, 7, -13, 100, 2**31, 2**32 - 1, -(2**31) - 1, 2**53 + 1, limits.min, limits.max]
    return np.array([value for value in values if limits.min <= value <= limits.max], dtype)


def every_pair(dtype, *, zero_y=True):
    """Arguments `x` and `y` that broadcast to all pairs of `edges`."""
    values = edges(dtype)
    return {"x": values[:, None], "y": values if zero_y else values[values != 0]}


def arrays(dtype, shape=shapes):
    if np.dtype(dtype).kind == "b":
        return hnp.arrays(dtype, shape)
    ordinary = hnp.from_dtype(np.dtype(dtype))
    if np.dtype(dtype).kind == "f":
        ordinary = st.integers(-20_000, 20_000).map(lambda n: dtype(n / 1000))
    return hnp.arrays(dtype, shape, elements=ordinary | st.sampled_from(list(edges(dtype))))


@st.composite
def operands(draw, dtypes):
    """Arguments `x` and `y` of one dtype, whose shapes nearly always broadcast."""
    dtype = draw(st.sampled_from(dtypes))
    pair = draw(broadcastable(2) if draw(st.integers(0, 9)) else st.tuples(shapes, shapes))
    return {name: draw(arrays(dtype, shape)) for name, shape in zip("xy", pair)}
