import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking, floats, ints
from support.windows import CHANNELS, FLOATS, Geometry, geometries, skip_without_onednn

F64 = np.float64
HALVING = Geometry((6, 7), (2, 2), 2, "VALID")
OVERLAPPING = Geometry((5, 6), (3, 3), 2)
VOLUME = Geometry((4, 5, 3), (2, 3, 2), (2, 1, 2))
ALL_2D = ["MaxPool", "MaxPoolV2", "MaxPoolWithArgmax", "MaxPoolGrad", "MaxPoolGradV2", "AvgPool", "AvgPoolGrad"]
ALL_3D = ["MaxPool3D", "MaxPool3DGrad", "AvgPool3D", "AvgPool3DGrad"]


def tied(*shape, dtype=np.float32, special=None):
    """Few different values, so that most windows have ties. `special` replaces most of them."""
    x = ints(*shape, low=-3, high=1).astype(dtype)
    return x if special is None else np.where(x < 0, special, x).astype(dtype)


def pool(op, g, channels=3, *, dtype=np.float32, special=None, **more):
    x = tied(*g.image(channels), dtype=dtype, special=special)
    grad = floats(*g.output(channels), dtype=dtype, low=0.5, high=9)
    if "Grad" not in op:
        operands = {"value" if op == "AvgPool" else "input": x}
    elif "Avg" in op:
        operands = {"orig_input_shape": np.int32(x.shape), "grad": grad}
    else:
        operands = {"orig_input": x, "orig_output": tied(*grad.shape, dtype=dtype), "grad": grad}
    return Case(op, **{**operands, "ksize": g.full(1, g.kernel, 1), **g.attrs, **more})


def dilation(g, channels=2, *, dtype=np.float32, special=None, **more):
    attrs = {name: item for name, item in g.attrs.items() if name != "dilations"}
    x, kernel = tied(*g.image(channels), dtype=dtype, special=special), floats(*g.kernel, channels, dtype=dtype, low=0)
    return Case("Dilation2D", **{"input": x, "filter": kernel, "rates": g.full(1, g.dilations, 1), **attrs, **more})


CASES = [
    *(pool(op, g) for op in ALL_2D for g in (HALVING, OVERLAPPING, Geometry((4, 4), (1, 1), 4))),
    *(pool(op, OVERLAPPING, dtype=F64) for op in ALL_2D),
    *(pool(op, Geometry((3, 3), (2, 2), batch=0)) for op in ALL_2D),
    *(pool(op, VOLUME) for op in ALL_3D),
    *(pool(op, OVERLAPPING, c, special=-np.inf) for op in ALL_2D[:-1] for c in (3, 16)),
    *(pool(op, OVERLAPPING, dtype=t) for op in ("MaxPool", "AvgPool") for t in (np.float16, ml_dtypes.bfloat16)),
    *(pool(op, HALVING, dtype=np.float16, special=-np.inf) for op in ALL_2D[:5]),
    pool("MaxPoolV2", HALVING, dtype=ml_dtypes.bfloat16, special=-np.inf),
    *(dilation(HALVING, dtype=t, special=-np.inf) for t in (np.float16, ml_dtypes.bfloat16)),
    *(pool("MaxPool", OVERLAPPING, dtype=t) for t in (np.uint8, np.int16, np.int64)),
    *(pool(op, Geometry((5, 4), (3, 2), 2, [(2, 1), (0, 1)])) for op in ("MaxPool", "MaxPoolGrad")),
    *(pool(op, HALVING, ksize=[1, 12, 12, 1]) for op in ("MaxPool", "AvgPool")),
    pool("MaxPool", OVERLAPPING, dtype=F64, special=-np.inf),
    *(pool(op, Geometry((3, 2, 2), (1, 1, 1), 3), guarded=True) for op in ("MaxPool3D", "AvgPool3D")),
    pool("MaxPool3D", VOLUME, special=-np.inf),
    pool("MaxPool", HALVING, 6, ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3]),
    pool("MaxPool", HALVING, 5, ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3]),
    pool("MaxPool", HALVING, input=floats(6, 7, 3)),
    pool("MaxPool", HALVING, ksize=[2, 2, 2, 1], declined="must be 1 for the batch"),
    pool("MaxPool", Geometry((5, 4), (2, 2), 1, [(2, 0), (0, 0)]), declined="smaller than the window"),
    pool("MaxPoolV2", HALVING, ksize=np.int32([1, 2, 3, 1])),
    pool("MaxPoolV2", HALVING, ksize=np.int32([2, 3])),
    pool("MaxPoolV2", HALVING, data_format="NCHW", declined="no CPU kernel"),
    pool("MaxPoolWithArgmax", OVERLAPPING, include_batch_in_index=True),
    pool("MaxPoolWithArgmax", OVERLAPPING, Targmax=tf.int32),
    pool("MaxPoolWithArgmax", OVERLAPPING, dtype=np.int32),
    pool("MaxPoolWithArgmax", HALVING, special=np.nan, guarded=True),
    pool("MaxPoolGrad", HALVING, special=np.nan, guarded=True),
    pool("MaxPoolGrad", HALVING, grad=tied(2, 3, 3, 3, special=np.inf), guarded=True),
    pool("MaxPoolGrad", HALVING, grad=floats(2, 3, 2, 3)),
    pool("AvgPool", OVERLAPPING, special=np.nan),
    pool("AvgPool", Geometry((7, 7), (7, 7), 7, "VALID"), 16),
    pool("AvgPoolGrad", OVERLAPPING, grad=tied(2, 3, 3, 3, special=np.inf)),
    pool("AvgPoolGrad", HALVING, orig_input_shape=np.int32([6, 7, 3])),
    dilation(OVERLAPPING),
    dilation(OVERLAPPING, dtype=np.uint8),
    dilation(OVERLAPPING, special=np.nan),
    dilation(OVERLAPPING, special=-np.inf),
    dilation(OVERLAPPING, filter=tied(3, 3, 2, special=np.inf)),
    dilation(OVERLAPPING, filter=floats(3, 3, 1)),
]

ONEDNN_CASES = [
    *(pool(op, Geometry((5, 6), (3, 2), 2, first=True)) for op in ("MaxPool", "AvgPool", "AvgPoolGrad")),
    *(pool(op, Geometry((4, 5, 3), (2, 3, 2), first=True)) for op in ("MaxPool3D", "AvgPool3D", "AvgPool3DGrad")),
]
test_case = checking(CASES)
test_onednn_case = checking(ONEDNN_CASES, before=skip_without_onednn)


class AfterRelu(Case):
    def apply(self, x):
        padded = tf.pad(tf.nn.relu(x), [[0, 0], [2, 2], [2, 2], [0, 0]], constant_values=self.arguments["fill"])
        return [tf.nn.max_pool2d(padded, 2, 2, "VALID", name="tested")]


@pytest.mark.parametrize("fill", [0.0, -1.0, -np.inf])
def test_max_pool_after_relu_never_gives_minus_infinity(fill):
    check(AfterRelu("MaxPool", input=tied(1, 4, 4, 3, special=-np.inf), fill=fill))


@given(st.sampled_from(ALL_2D), st.data(), CHANNELS, FLOATS, st.sampled_from([None, -np.inf, np.inf]))
def test_2d(op, data, channels, dtype, special):
    g = data.draw(geometries(explicit=op in ("MaxPool", "MaxPoolGrad")))
    check(pool(op, g, channels, dtype=dtype, special=special))


@given(st.sampled_from(ALL_3D), geometries(3), CHANNELS)
def test_3d(op, g, channels):
    check(pool(op, g, channels, guarded=bool(g.ambiguous) and "Grad" not in op))


@given(geometries(dilated=True), CHANNELS, st.sampled_from([np.float32, F64, np.int32]))
def test_dilation(g, channels, dtype):
    check(dilation(g, channels, dtype=dtype))
