import ml_dtypes
import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from support.cases import Case, Const, check, checking, complexes, floats, ints
from support.windows import skip_without_onednn

R = tf.raw_ops


def fused(*ops, args=None, **attrs):
    args = [floats(4)] if args is None else args
    operands = {"a": floats(2, 3), "b": floats(3, 4), **attrs}
    return Case("_FusedMatMul", args=args, fused_ops=list(ops), sums=4, **operands)


def scores(*ops, args):
    x, y = floats(2, 3, 4, 5), floats(2, 3, 6, 5)
    return Case("_MklFusedBatchMatMulV2", x=x, y=y, args=args, fused_ops=list(ops), adj_y=True, sums=4)


CASES = [
    Case(R.MatMul, a=floats(3, 2, dtype=np.float64), b=floats(3, 4, dtype=np.float64), transpose_a=True, sums=1),
    Case(R.BatchMatMulV2, x=floats(2, 4, 3, dtype=np.float64), y=floats(2, 5, 3, dtype=np.float64), adj_y=True, sums=1),
    Case(R.MatMul, a=floats(2, 3), b=Const(floats(3, 4)), sums=4),
    Case(R.MatMul, a=floats(3, 2), b=floats(4, 3), transpose_a=True, transpose_b=True, sums=4),
    Case(R.MatMul, a=floats(2, 3, dtype=ml_dtypes.bfloat16), b=floats(3, 4, dtype=ml_dtypes.bfloat16), sums=4),
    Case(R.MatMul, a=floats(2, 0), b=floats(0, 4)),
    Case(R.MatMul, a=np.float32([[np.inf, 1], [np.nan, 1]]), b=np.float32([[0, 1], [1, 1]])),
    Case(R.MatMul, a=np.int32([[2**30, 2**30 + 1]]), b=np.int32([[3], [5]])),
    Case(R.MatMul, a=np.int64([[2**62, 2**53 + 1]]), b=np.int64([[3], [5]])),
    Case(R.MatMul, a=floats(2, 3), b=floats(4, 2)),
    Case(R.MatMul, a=floats(0, 3), b=floats(4, 2)),
    Case(R.MatMul, a=floats(3), b=floats(3, 2)),
    Case(R.MatMul, a=complexes(2, 2), b=complexes(2, 2), transpose_a=True, sums=1),
    Case(R.SparseMatMul, a=floats(3, 2), b=floats(3, 4), transpose_a=True, a_is_sparse=True, sums=4),
    Case(R.BatchMatMul, x=floats(2, 3, 4), y=floats(2, 3, 5), adj_x=True, sums=4),
    Case(R.BatchMatMul, x=floats(1, 3, 4), y=floats(2, 4, 5)),
    Case(R.BatchMatMulV2, x=floats(2, 1, 4, 3), y=floats(5, 4, 6), adj_x=True, sums=4),
    Case(R.BatchMatMulV2, x=floats(2, 1, 2, 1, 4, 3), y=floats(3, 1, 2, 6, 3), adj_y=True, sums=4),
    Case(R.BatchMatMulV2, x=floats(2, 4, 3), y=floats(3, 3, 6)),
    Case(R.BatchMatMulV2, x=complexes(2, 2), y=complexes(2, 2), adj_x=True, sums=1),
    Case(R.BatchMatMulV3, x=floats(2, 4, 3), y=floats(3, 2), Tout=tf.float32, sums=4),
    Case(R.BatchMatMulV3, x=np.int8([[[127, -128]]]), y=np.int8([[127], [-128]]), Tout=tf.int32),
    fused("BiasAdd"),
    fused("BiasAdd", b=floats(4, 3), transpose_b=True),
    *(fused("BiasAdd", name) for name in ("Relu", "Relu6", "Elu", "Tanh", "Sigmoid")),
    fused("BiasAdd", "LeakyRelu", leakyrelu_alpha=0.3),
    Case(R.Cross, a=floats(2, 3), b=floats(2, 3, seed=1), sums=4),
    Case(R.Cross, a=ints(3), b=ints(3, seed=1)),
    Case(R.Cross, a=floats(2, 2), b=floats(2, 2)),
    scores("Mul", "Add", args=[np.float32(0.5), floats(2, 1, 4, 6)]),
]
ONEDNN_CASES = [
    fused("BiasAdd", "GeluExact"),
    fused("BiasAdd", "GeluApproximate"),
    fused("BiasAdd", "Add", args=[floats(4), floats(2, 4)]),
    fused("BiasAdd", "Relu", args=[floats(1, 4)]),
]
test_case = checking(CASES)
test_onednn_case = checking(ONEDNN_CASES, before=skip_without_onednn)


@given(
    hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=3),
    st.tuples(*[st.integers(0, 5)] * 3),
    st.booleans(),
    st.booleans(),
    st.sampled_from([np.float16, np.float32, np.float64, np.int16, np.int32, np.int64]),
)
def test_any_batches_and_adjoints(batches, sizes, adj_x, adj_y, dtype):
    def operand(batch, matrix, adjoint):
        shape = (*batch, *matrix[:: -1 if adjoint else 1])
        if np.issubdtype(dtype, np.floating):
            return floats(*shape, dtype=dtype, seed=adjoint)
        return ints(*shape, dtype=dtype, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max)

    x, y = map(operand, batches.input_shapes, (sizes[:2], sizes[1:]), (adj_x, adj_y))
    check(Case(R.BatchMatMulV2, x=x, y=y, adj_x=adj_x, adj_y=adj_y, sums=8))
