"""Window attributes for the tests of convolution and pooling, drawn at random or given."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

from .cases import floats


@cache
def onednn():
    try:
        tf.raw_ops.Conv2D(
            input=floats(1, 1, 1, 1), filter=floats(1, 1, 1, 1), strides=[1] * 4, padding="SAME", data_format="NCHW"
        )
    except tf.errors.UnimplementedError:
        return False
    return True


def skip_without_onednn():
    if not onednn():
        pytest.skip("TensorFlow has this kernel only with TF_ENABLE_ONEDNN_OPTS=1")


@dataclass
class Geometry:
    """An image and a window. `padding` is SAME, VALID or a (before, after) pair for each axis."""

    sizes: tuple
    kernel: tuple
    strides: tuple | int = 1
    padding: object = "SAME"
    dilations: tuple | int = 1
    batch: int = 2
    first: bool = False

    def __post_init__(self):
        self.strides, self.dilations = (
            np.broadcast_to(item, len(self.sizes)).tolist() for item in (self.strides, self.dilations)
        )

    def full(self, batch, spatial, channels):
        return [batch, channels, *spatial] if self.first else [batch, *spatial, channels]

    def image(self, channels):
        return self.full(self.batch, self.sizes, channels)

    def output(self, channels):
        spans = (np.array(self.kernel) - 1) * self.dilations + 1
        pads = spans - 1 if self.padding == "SAME" else 0 if self.padding == "VALID" else np.sum(self.padding, 1)
        return self.full(self.batch, ((np.array(self.sizes) + pads - spans) // self.strides + 1).tolist(), channels)

    @property
    def ambiguous(self):
        """Whether TensorFlow's 3-D kernels place these windows differently with oneDNN on and off."""
        left_over = (np.array(self.sizes) - 1) % self.strides + 1 - self.kernel
        return self.padding == "SAME" and len(self.sizes) == 3 and left_over.max() >= 2

    @property
    def attrs(self):
        attrs = {"strides": self.full(1, self.strides, 1), "padding": self.padding}
        if not isinstance(self.padding, str):
            pads = self.full((0, 0), self.padding, (0, 0))
            attrs.update(padding="EXPLICIT", explicit_paddings=[width for pair in pads for width in pair])
        if max(self.dilations) > 1:
            attrs["dilations"] = self.full(1, self.dilations, 1)
        if self.first:
            attrs["data_format"] = "NCHW" if len(self.sizes) == 2 else "NCDHW"
        return attrs


@st.composite
def geometries(draw, rank=2, *, explicit=False, dilated=False, equal_strides=False):
    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    kernel, strides, dilations = each(1, 6 - rank), each(1, 4), each(1, 3 if dilated else 1)
    padding = draw(st.sampled_from(["SAME", "VALID"] + ["EXPLICIT"] * explicit))
    sizes = each(1, 7)
    if padding != "SAME":
        sizes = [size + (k - 1) * d for size, k, d in zip(sizes, kernel, dilations)]
    if padding == "EXPLICIT":
        padding = [(draw(st.integers(0, k - 1)), draw(st.integers(0, k - 1))) for k in kernel]
    batch = draw(st.sampled_from([1, 2, 3, 1, 2, 3, 0]))
    return Geometry(sizes, kernel, strides[0] if equal_strides else strides, padding, dilations, batch)


#: 16 channels make ORT use its blocked layout.
CHANNELS = st.sampled_from([1, 2, 3, 16])
FLOATS = st.sampled_from([np.float32, np.float32, np.float64])
