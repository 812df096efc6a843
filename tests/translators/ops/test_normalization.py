import ml_dtypes
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking, floats
from support.windows import skip_without_onednn

SHAPE = (2, 3, 4, 5)
FORMATS = ["NHWC", "NCHW", "NDHWC", "NCDHW"]


def vectors(size, *names):
    return {name: floats(size, low=0.5, seed=seed) for seed, name in enumerate(names)}


def batch_norm(op, shape=SHAPE, data_format="NHWC", *, dtype=np.float32, is_training=True, **more):
    operands = {
        "x": floats(*shape, dtype=dtype),
        **vectors(shape[data_format.index("C")], "scale", "offset", "mean", "variance"),
    }
    # The other reserve spaces are undefined, or differ with oneDNN on and off.
    defaults = {"compared": range(5 if is_training and all(shape) else 3), "sums": 1}
    return Case(op, **{**operands, **defaults, **more}, data_format=data_format, is_training=is_training)


def batch_norm_grad(op, shape=SHAPE, data_format="NHWC", *, dtype=np.float32, **more):
    operands = {
        "y_backprop": floats(*shape, dtype=dtype, seed=1),
        "x": floats(*shape, dtype=dtype),
        **vectors(shape[data_format.index("C")], "scale", "reserve_space_1", "reserve_space_2"),
    }
    if op.endswith("V3"):
        operands["reserve_space_3"] = floats(0)
    return Case(op, **{**operands, **more}, data_format=data_format, compared=range(3), sums=np.sqrt(np.prod(shape)))


def lrn_grad(shape=SHAPE, **more):
    names = ("input_grads", "input_image", "output_image")
    return Case("LRNGrad", **{**{name: floats(*shape, seed=name) for name in names}, **more}, sums=1)


def with_special(value, shape=SHAPE):
    x = floats(*shape)
    x.flat[7] = value
    return x


CASES = [
    *(
        make(op + version, is_training=training, epsilon=0.01)
        for make, op in ((batch_norm, "FusedBatchNorm"), (batch_norm_grad, "FusedBatchNormGrad"))
        for version in ("", "V2", "V3")
        for training in (True, False)
    ),
    batch_norm("FusedBatchNormV3", mean=floats(0), variance=floats(0)),
    batch_norm("FusedBatchNormV3", exponential_avg_factor=0.1),
    batch_norm("FusedBatchNormV3", (1, 1, 1, 3)),
    batch_norm("FusedBatchNormV3", (0, 2, 2, 3)),
    batch_norm("FusedBatchNormV3", (0, 2, 2, 3), is_training=False),
    batch_norm("FusedBatchNormV3", (2, 3, 2, 2, 4), "NCDHW"),
    batch_norm("FusedBatchNormV3", dtype=np.float16),
    batch_norm("FusedBatchNormV3", dtype=ml_dtypes.bfloat16, is_training=False),
    batch_norm("FusedBatchNormV3", x=with_special(np.nan)),
    batch_norm("FusedBatchNormV3", x=with_special(np.inf), is_training=False),
    batch_norm("FusedBatchNormV3", x=floats(*SHAPE) + 100, compared=[2, 4], sums=0),
    batch_norm("FusedBatchNormV3", scale=floats(1)),
    batch_norm("FusedBatchNormV3", x=floats(3, 4, 5)),
    batch_norm("FusedBatchNormV3", mean=floats(0), is_training=False),
    batch_norm_grad("FusedBatchNormGradV3", (2, 3, 2, 2, 4), "NCDHW"),
    batch_norm_grad("FusedBatchNormGradV3", dtype=np.float16),
    batch_norm_grad("FusedBatchNormGradV3", y_backprop=floats(1, 3, 4, 5)),
    Case("_MklLayerNorm", x=floats(2, 3, 8), **vectors(8, "scale", "offset"), sums=1),
    Case("_MklLayerNorm", x=floats(3, 8), **vectors(8, "scale", "offset"), epsilon=0.1, sums=1),
    Case("_MklLayerNorm", x=floats(8), **vectors(8, "scale", "offset")),
    *(
        Case("_MklFusedInstanceNorm", x=floats(*shape), **vectors(3, "gamma", "beta"), **attrs, sums=1)
        for shape, attrs in [
            ((2, 4, 5, 3), {"reduction_axes": [1, 2]}),
            ((2, 3, 4, 5), {"reduction_axes": [2, 3], "fused_ops": ["Relu"]}),
            ((2, 2, 4, 5, 3), {"reduction_axes": [1, 2, 3], "fused_ops": ["LeakyRelu"], "leakyrelu_alpha": 0.1}),
        ]
    ),
    Case("LRN", input=floats(*SHAPE)),
    Case("LRN", input=floats(*SHAPE, dtype=np.float16), depth_radius=1, beta=1.0),
    Case("LRN", input=floats(1, 2, 1, 400), depth_radius=2, alpha=1e-4, beta=0.75, bias=2.0),
    Case("LRN", input=with_special(np.inf), depth_radius=1),
    Case("LRN", input=with_special(np.nan, (1, 1, 1, 400)), depth_radius=1, guarded=True),
    Case("LRN", input=floats(3, 4)),
    lrn_grad(),
    lrn_grad(input_grads=with_special(np.nan), depth_radius=1, guarded=True),
    lrn_grad(input_grads=floats(1, 3, 4, 5)),
]

ONEDNN_CASES = [
    batch_norm("_FusedBatchNormEx", side_input=[], activation_mode="Relu"),
    batch_norm("_FusedBatchNormEx", side_input=[], activation_mode="Relu", is_training=False),
    batch_norm_grad("FusedBatchNormGradV3", SHAPE, "NCHW", is_training=False),
]
test_case = checking(CASES)
test_onednn_case = checking(ONEDNN_CASES, before=skip_without_onednn)


def shapes(rank):
    return st.tuples(st.integers(0, 3), *[st.integers(2, 4)] * (rank - 1))


@given(st.sampled_from(FORMATS), st.data(), st.booleans(), st.sampled_from([1.0, 0.25]))
def test_batch_norm(data_format, data, training, factor):
    shape = data.draw(shapes(len(data_format)))
    check(batch_norm("FusedBatchNormV3", shape, data_format, is_training=training, exponential_avg_factor=factor))
    training = training or data_format.startswith("NC")
    if shape[0]:  # TensorFlow leaves the gradients for an empty batch uninitialised.
        check(batch_norm_grad("FusedBatchNormGradV3", shape, data_format, is_training=training))


@given(shapes(4), st.integers(0, 5), st.sampled_from([0.5, 0.75, 1.0, 2.0]), st.sampled_from([1e-4, 0.5]))
def test_lrn(shape, radius, beta, alpha):
    attrs = {"depth_radius": radius, "alpha": alpha, "beta": beta, "bias": 1.5}
    check(Case("LRN", input=floats(*shape), **attrs))
    check(lrn_grad(shape, **attrs))
