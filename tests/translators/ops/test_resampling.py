import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking, floats, ints

KERNELS = ["box", "gaussian", "keyscubic", "lanczos1", "lanczos3", "lanczos5", "mitchellcubic", "triangle"]


def resized(images, size, scale=None, translation=(0, 0), **others):
    scale = np.float32(size) / np.float32(images.shape[1:3]) if scale is None else np.float32(scale)
    op = tf.raw_ops.ScaleAndTranslate
    return Case(op, images=images, size=size, scale=scale, translation=np.float32(translation), sums=1, **others)


CASES = [
    *(resized(floats(2, 11, 4, 3), [4, 9], kernel_type=kernel) for kernel in KERNELS),
    resized(ints(1, 9, 9, 1, dtype=np.uint8, low=0), [4, 4], antialias=False, kernel_type="triangle"),
    resized(floats(1, 6, 6, 2), [8, 8], scale=[1.1, 1.4], translation=[2.3, -1.6]),
    resized(floats(1, 20, 20, 1), [20, 20], scale=[0.2, 0.2], guarded=True),
    resized(np.full((1, 2, 2, 1), np.inf, np.float32), [3, 3], guarded=True),
    resized(floats(1, 4, 4, 1), [2, 2], scale=[-1, 1]),
    resized(floats(1, 4, 4, 1), [2, 2], scale=[1]),
    resized(floats(0, 4, 4, 1), [2, 2]),
]
test_case = checking(CASES)


@given(st.lists(st.integers(1, 14), min_size=4, max_size=4), st.sampled_from(KERNELS), st.booleans())
def test_any_resize(sizes, kernel, antialias):
    check(resized(floats(1, *sizes[:2], 2), sizes[2:], kernel_type=kernel, antialias=antialias))
