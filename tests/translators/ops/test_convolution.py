import ml_dtypes
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, Const, check, checking, floats, ints
from support.windows import CHANNELS, FLOATS, Geometry, geometries, skip_without_onednn

F64 = np.float64
PLAIN = Geometry((5, 6), (3, 3))
STRIDED = Geometry((6, 7), (3, 4), 2)
VOLUME = Geometry((4, 5, 3), (2, 3, 2), (2, 1, 2))
FIRST = Geometry((5, 6), (3, 2), 2, [(1, 0), (2, 1)], first=True)
DILATED = Geometry((6, 7), (2, 3), dilations=2)


def conv(op, g, inputs=2, outputs=3, *, groups=1, dtype=np.float32, constant=False, **more):
    dtype = dtype if g.batch else F64  # oneDNN, which has no float64, gives an empty batch the wrong shape.
    kernel = floats(*g.kernel, inputs, outputs, dtype=dtype, seed=1)
    operands = {
        "input": floats(*g.image(inputs * groups), dtype=dtype),
        "filter": Const(kernel) if constant else kernel,
    }
    return Case(op, **{**operands, **g.attrs, "sums": np.sqrt(np.prod(g.kernel) * inputs), **more})


def fused(op, g, fused_ops, *, dtype=np.float32, **more):
    channels = 6 if "Depthwise" in op else 3
    vectors = [floats(channels, dtype=dtype, low=0.5, seed=seed) for seed in range(4)]
    operands = {"BiasAdd": vectors[:1], "FusedBatchNorm": vectors, "Add": [floats(*g.output(channels), dtype=dtype)]}
    args = more.pop("args", [arg for name in fused_ops for arg in operands.get(name, [])])
    if op == "_FusedConv2D":
        more.update(host_args=[], num_args=len(args))
    return conv(op, g, dtype=dtype, args=args, fused_ops=fused_ops, **more)


def with_special(x, value):
    x.flat[x.size // 2] = value
    return x


CASES = [
    conv("Conv2D", PLAIN),
    conv("Conv2D", STRIDED, 16, 32, constant=True),
    conv("Conv2D", DILATED),
    conv("Conv2D", Geometry((4, 4), (1, 2), 4)),
    conv("Conv2D", Geometry((2, 2), (1, 1), 1, [(2, 0), (1, 3)])),
    conv("Conv2D", Geometry((2, 2), (5, 5))),
    conv("Conv2D", PLAIN, 2, 4, groups=2),
    conv("Conv2D", STRIDED, 2, 4, groups=2, dtype=F64),
    conv("Conv2D", DILATED, dtype=F64),
    conv("Conv2D", PLAIN, dtype=np.float16),
    conv("Conv2D", PLAIN, dtype=ml_dtypes.bfloat16),
    conv("Conv2D", PLAIN, input=ints(2, 5, 6, 2, high=2**30), filter=ints(3, 3, 2, 3)),
    conv("Conv2D", PLAIN, input=with_special(floats(2, 5, 6, 2), np.nan)),
    conv("Conv2D", PLAIN, input=with_special(floats(2, 5, 6, 2), np.inf)),
    conv("Conv2D", Geometry((5, 6), (3, 3), batch=0)),
    conv("Conv2D", PLAIN, dtype=F64, input=floats(0, 5, 6, 3, dtype=F64)),
    conv("Conv2D", PLAIN, input=floats(5, 6, 2)),
    conv("Conv2D", PLAIN, filter=floats(3, 2, 3)),
    conv("Conv2D", PLAIN, 2, 3, groups=2),
    conv("Conv2D", Geometry((2, 2), (5, 5), 1, "VALID")),
    conv("Conv2D", PLAIN, strides=[2, 1, 1, 1], declined="must be 1 for the batch"),
    conv("Conv2D", FIRST, dtype=F64, declined="no CPU kernel for NCHW"),
    conv("Conv2D", Geometry((12, 12), (12, 12)), dtype=F64, declined="144 slices"),
    conv("Conv3D", VOLUME),
    conv("Conv3D", Geometry((3, 2, 2), (1, 1, 1), 3), dtype=F64, guarded=True),
    conv("Conv3D", VOLUME, dtype=F64),
    conv("Conv3D", VOLUME, 2, 4, groups=2),
    conv("Conv3D", VOLUME, dtype=F64, dilations=[1, 1, 2, 1, 1], declined="dilated Conv3D"),
    conv("Conv", DILATED),
    conv("Conv", VOLUME),
    conv("Conv", Geometry((4, 4), (2, 2), 1, [(1, 0), (0, 2)])),
    conv("Conv", STRIDED, input=floats(2, 3, 6, 7, 2), batch_dims=2),
    conv("Conv", PLAIN, 2, 4, groups=2),
    conv("Conv", PLAIN, data_format="CHANNELS_FIRST", declined="needs CHANNELS_LAST"),
    conv("DepthwiseConv2dNative", STRIDED, 16, 1, constant=True),
    conv("DepthwiseConv2dNative", PLAIN, 3, 2),
    conv("DepthwiseConv2dNative", PLAIN, 3, 1, dtype=F64),
    conv("DepthwiseConv2dNative", PLAIN, 2, 2, groups=2),
    conv("DepthwiseConv2dNative", PLAIN, strides=[1, 1, 2, 1], declined="equal strides"),
    conv("DepthwiseConv2dNative", DILATED, dtype=F64, declined="dilated depthwise"),
    *(
        fused("_FusedConv2D", STRIDED, [first, *last], leakyrelu_alpha=0.3, epsilon=0.01)
        for first in ("BiasAdd", "FusedBatchNorm")
        for last in ([], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"])
    ),
    fused("_FusedConv2D", DILATED, ["BiasAdd", "Relu"], dtype=F64),
    fused("_FusedConv2D", PLAIN, ["BiasAdd"], args=[floats(3), floats(3)], declined="fused ops"),
]

ONEDNN_CASES = [
    conv("Conv2D", FIRST),
    conv("Conv3D", Geometry((4, 5, 3), (2, 3, 2), dilations=2, first=True)),
    conv("DepthwiseConv2dNative", DILATED),
    conv("DepthwiseConv2dNative", FIRST),
    fused("_FusedConv2D", PLAIN, ["BiasAdd"], args=[floats(1, 1, 1, 3)]),
    fused("_FusedConv2D", PLAIN, ["BiasAdd", "Add"]),
    fused("_FusedConv2D", FIRST, ["BiasAdd", "Add", "Relu"]),
    fused("_FusedConv2D", FIRST, ["FusedBatchNorm", "Relu"]),
    fused("_FusedConv2D", PLAIN, ["BiasAdd", "_FusedHardSwish"]),
    fused("_FusedConv2D", PLAIN, ["BiasAdd", "_MklSwish"]),
    fused("_FusedConv2D", PLAIN, ["FusedBatchNorm", "_MklSwish"]),
    fused("_FusedConv3D", VOLUME, ["BiasAdd", "LeakyRelu"]),
    fused("_FusedConv3D", VOLUME, ["BiasAdd", "Add", "Relu"]),
    fused("_FusedConv3D", VOLUME, ["BiasAdd"], padding="VALID", padding_list=[0, 0, 1, 2, 0, 1, 1, 0, 0, 0]),
    fused("_FusedDepthwiseConv2dNative", STRIDED, ["BiasAdd", "Relu6"]),
    fused("_FusedDepthwiseConv2dNative", DILATED, ["BiasAdd", "_FusedHardSwish"]),
]
test_case = checking(CASES)
test_onednn_case = checking(ONEDNN_CASES, before=skip_without_onednn)


@given(geometries(explicit=True, dilated=True), CHANNELS, CHANNELS, st.integers(1, 2), FLOATS, st.booleans())
def test_conv2d(g, inputs, outputs, groups, dtype, constant):
    check(conv("Conv2D", g, inputs, outputs * groups, groups=groups, dtype=dtype, constant=constant))


@given(geometries(3), CHANNELS, CHANNELS, FLOATS)
def test_conv3d(g, inputs, outputs, dtype):
    check(conv("Conv3D", g, inputs, outputs, dtype=dtype, guarded=bool(g.ambiguous)))


@given(geometries(explicit=True, equal_strides=True), CHANNELS, st.integers(1, 2), FLOATS, st.booleans())
def test_depthwise(g, channels, multiplier, dtype, constant):
    check(conv("DepthwiseConv2dNative", g, channels, multiplier, dtype=dtype, constant=constant))
