import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from support.cases import Case, check, checking, floats, ints

R = tf.raw_ops

CASES = [
    Case(R.RGBToHSV, images=floats(2, 9, 3, low=0, high=1)),
    Case(R.RGBToHSV, images=np.float32([[0, 0, 0], [1, 1, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]])),
    Case(R.RGBToHSV, images=np.float32([1, np.nan, 0]), guarded=True),
    Case(R.RGBToHSV, images=floats(2, 4)),
    Case(R.HSVToRGB, images=floats(2, 9, 3, low=0, high=1)),
    Case(R.AdjustHue, images=floats(2, 9, 3), delta=np.float32(-0.3), sums=1),
    Case(R.AdjustHue, images=floats(2, 9, 3), delta=np.float32(7.5), guarded=True),
    Case(R.AdjustHue, images=floats(9, 3), delta=0.1),
    Case(R.AdjustSaturation, images=floats(2, 9, 3), scale=np.float32(1.5), sums=1),
    Case(R.AdjustSaturation, images=floats(2, 9, 3), scale=np.float32(np.inf), guarded=True),
    Case(R.AdjustSaturation, images=floats(2, 9, 4), scale=0.5),
    Case(R.AdjustContrastv2, images=floats(2, 4, 5, 3), contrast_factor=np.float32(1.5), sums=1),
    Case(R.AdjustContrastv2, images=floats(4, 5, 1), contrast_factor=0.0, sums=1),
    Case(R.AdjustContrastv2, images=floats(4, 5), contrast_factor=2.0),
]
test_case = checking(CASES)


@given(
    st.sampled_from(["RGBToHSV", "HSVToRGB"]),
    hnp.array_shapes(min_dims=0, min_side=0),
    st.sampled_from([np.float32, np.float64]),
)
def test_any_colors(op, shape, dtype):
    check(Case(op, images=np.asarray(ints(*shape, 3, low=-1, high=7) / 5, dtype), sums=1))


@given(hnp.array_shapes(min_dims=2, min_side=0), st.sampled_from([-1, -0.4, 0, 0.05, 0.5, 1]))
def test_any_adjustment(shape, amount):
    images = np.float32(ints(*shape, 3, low=-1, high=7) / 5)
    check(Case(R.AdjustHue, images=images, delta=np.float32(amount), sums=1))
    check(Case(R.AdjustSaturation, images=images, scale=np.float32(3 * amount), sums=1))
