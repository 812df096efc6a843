import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from support.cases import Case, check, checking, floats, ints
from support.windows import CHANNELS, FLOATS, Geometry, geometries, skip_without_onednn

F64 = np.float64
INPUT, FILTER = "Conv2DBackpropInput", "Conv2DBackpropFilter"
INPUT_3D, FILTER_3D = "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"
DEPTHWISE = ["DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNativeBackpropFilter"]
PLAIN = Geometry((5, 6), (3, 3))
STRIDED = Geometry((6, 9), (3, 4), 2)
REMAINDER = Geometry((6, 6), (3, 3), 2, "VALID")
VOLUME = Geometry((4, 5, 3), (2, 3, 2), (2, 1, 2))
DILATED = Geometry((6, 7), (2, 3), dilations=2)


def gradient(op, g, inputs=2, outputs=3, *, groups=1, dtype=np.float32, **more):
    image, kernel = g.image(inputs * groups), [*g.kernel, inputs, outputs]
    grad = floats(*g.output(outputs * inputs if op in DEPTHWISE else outputs), dtype=dtype, seed=2)
    if "Input" in op:
        operands = {"input_sizes": np.int32(image), "filter": floats(*kernel, dtype=dtype)}
        terms = np.prod(g.kernel) * outputs
    else:
        operands = {"input": floats(*image, dtype=dtype), "filter_sizes": np.int32(kernel)}
        terms = np.prod(g.output(1))
    return Case(op, **{**operands, "out_backprop": grad, **g.attrs, "sums": np.sqrt(terms), **more})


# Bad shapes come in float64, which oneDNN does not take: its kernels abort the process on some.
CASES = [
    *(
        gradient(op, g, inputs, dtype=dtype)
        for op in (INPUT, FILTER, *DEPTHWISE)
        for g, inputs, dtype in [
            (PLAIN, 8, np.float32),
            (STRIDED, 2, np.float32),
            (STRIDED, 2, F64),
            (REMAINDER, 1, np.float32),
            (Geometry((5, 4), (1, 1), 2), 2, np.float32),
            (Geometry((1, 3), (1, 2), 4, [(2, 0), (3, 3)]), 2, np.float32),
        ]
    ),
    *(gradient(op, Geometry((5, 4), (2, 2), batch=0)) for op in (INPUT, FILTER)),
    *(gradient(op, VOLUME, dtype=dtype) for op in (INPUT_3D, FILTER_3D) for dtype in (np.float32, F64)),
    *(gradient(op, Geometry((13, 12), (12, 12))) for op in (INPUT, FILTER)),
    *(gradient(op, PLAIN, dtype=np.float16) for op in (INPUT, FILTER)),
    *(gradient(op, PLAIN, 2, 4, groups=2, dtype=F64) for op in (INPUT, FILTER)),
    *(gradient(op, DILATED, dtype=F64, declined="dilated convolution") for op in (INPUT, FILTER)),
    *(gradient(op, DILATED, declined="dilated depthwise") for op in DEPTHWISE),
    *(gradient(op, PLAIN, dtype=F64, out_backprop=floats(2, 5, 5, 3, dtype=F64)) for op in (INPUT, FILTER, *DEPTHWISE)),
    gradient(INPUT, STRIDED, input_sizes=[6, 9]),
    gradient(INPUT, STRIDED, dtype=F64, input_sizes=np.int32([2, 6, 9])),
    gradient(INPUT, STRIDED, dtype=F64, input_sizes=np.int32([2, -6, 9, 2])),
    gradient(INPUT, STRIDED, filter=ints(3, 4, 2, 3), out_backprop=ints(2, 3, 5, 3)),
]

ONEDNN_CASES = [
    *(gradient(op, DILATED, inputs) for op in (INPUT, FILTER) for inputs in (2, 8)),
    *(gradient(op, STRIDED, inputs, 4, groups=2) for op in (INPUT, FILTER) for inputs in (2, 8)),
    *(gradient(op, Geometry((7, 8), (2, 3), 2, dilations=3)) for op in (INPUT, FILTER)),
    *(gradient(op, Geometry((5, 6), (3, 2), 2, first=True)) for op in (INPUT, FILTER, *DEPTHWISE)),
    *(gradient(op, Geometry((4, 5, 3), (2, 3, 2), dilations=2, first=True)) for op in (INPUT_3D, FILTER_3D)),
]
test_case = checking(CASES)
test_onednn_case = checking(ONEDNN_CASES, before=skip_without_onednn)


@given(st.sampled_from([INPUT, FILTER]), geometries(explicit=True), CHANNELS, CHANNELS, FLOATS)
def test_conv2d(op, g, inputs, outputs, dtype):
    check(gradient(op, g, inputs, outputs, dtype=dtype))


@given(st.sampled_from([INPUT_3D, FILTER_3D]), geometries(3), CHANNELS, CHANNELS, FLOATS)
def test_conv3d(op, g, inputs, outputs, dtype):
    check(gradient(op, g, inputs, outputs, dtype=dtype))


@given(st.sampled_from(DEPTHWISE), geometries(explicit=True, equal_strides=True), CHANNELS, st.integers(1, 2), FLOATS)
def test_depthwise(op, g, channels, multiplier, dtype):
    assume(g.batch or "Input" in op)  # TensorFlow leaves that gradient uninitialised.
    check(gradient(op, g, channels, multiplier, dtype=dtype))
