import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import TARGET, Case, assert_same, check, checking, floats, ints
from support.elements import (
    FLOATS,
    arrays,
    edges,
    every_pair,
    sweep,
)
from tfbridge.translators import Unsupported
from tfbridge.translators.ir import model
from tfbridge.translators.ir.builder import Builder
from tfbridge.translators.ops.activations import fused

R = tf.raw_ops

OPS = ["Relu", "Relu6", "LeakyRelu", "Softplus", "Softsign"]
OF_FEATURES = ["ReluGrad", "Relu6Grad", "LeakyReluGrad", "SoftplusGrad", "SoftsignGrad"]
X, DY = np.broadcast_arrays(*every_pair(np.float32).values())

CASES = [
    *(Case(op, features=sweep(dtype)) for op in OPS for dtype in FLOATS),
    *(Case(op, features=sweep(dtype), sums=0.1) for op in ("Elu", "Selu") for dtype in FLOATS),  # exp(x) - 1
    *(Case(R.Sigmoid, x=sweep(dtype)) for dtype in FLOATS),
    *(Case(op, features=edges(np.int64)) for op in ("Relu", "Relu6")),
    Case(R.LeakyRelu, features=floats(9), alpha=-3.0),
    Case(R.Relu, features=floats(9, dtype=ml_dtypes.bfloat16)),
    Case("_MklSwish", features=floats(50, low=-60, high=60)),
    Case("_MklFusedMish", features=floats(50, low=-3, high=60)),
    *(Case(op, gradients=DY, features=X) for op in OF_FEATURES),
    Case(R.EluGrad, gradients=DY, outputs=X),
    Case(R.SeluGrad, gradients=DY, outputs=X, since=(2, 19)),
    Case(R.LeakyReluGrad, gradients=DY, features=X, alpha=2.0),
    Case(R.Relu6Grad, gradients=ints(4), features=np.int32([0, 1, 6, 7])),
    Case(R.ReluGrad, gradients=floats(2, 3), features=floats(1, 3)),
]
test_case = checking(CASES)


@given(st.sampled_from(OPS), st.sampled_from(FLOATS).flatmap(arrays))
def test_floats(op, x):
    check(Case(op, features=x))


@pytest.mark.parametrize("name", ["Sigmoid", "Tanh", "_MklSwish", "GeluExact", "GeluApproximate"])
def test_fused_result_names_its_source(name):
    b = Builder(TARGET)
    x = b.value(np.dtype(np.float32), [3])
    source = fused(b, name, x).source
    assert (source.op, source.args) == (name, [x])


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("GeluExact", tf.nn.gelu),
        ("GeluApproximate", lambda x: tf.nn.gelu(x, approximate=True)),
        ("_FusedHardSwish", lambda x: x * tf.nn.relu6(x + 3) / 6),
    ],
)
def test_fused_values(name, reference):
    b, x = Builder(TARGET), floats(200, low=-4, high=6)
    fed = b.value(x.dtype, x.shape)
    written = model.write({"x": fed}, {"y": fused(b, name, fed)})
    actual = onnxruntime.InferenceSession(written.standalone().SerializeToString()).run(None, {"x": x})
    assert_same(actual, [reference(x.astype(np.float64)).numpy().astype(np.float32)])


def test_unknown_fused_activation_is_declined():
    b = Builder(TARGET)
    with pytest.raises(Unsupported, match="Cube"):
        fused(b, "Cube", b.const(floats(2)))
