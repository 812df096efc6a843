"""Matrix products, plain and with the ops that Grappler fuses behind them."""

from collections.abc import Sequence

import numpy as np

from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from .activations import fused
from .complex import conjugate, matrix_product
from .data_guards import guard_finite
from .operands import require_same_shape


def _multiply(b: Builder, x: Value, y: Value, adjoint_x: bool, adjoint_y: bool) -> Value:
    return matrix_product(b, matrices(b, x, adjoint_x), matrices(b, y, adjoint_y))


def matrices(b: Builder, x: Value, adjoint: bool) -> Value:
    # ONNX would accept a vector here; TensorFlow raises.
    require(x.rank >= 2, f"needs rank 2 or more, got shape {list(x.shape)}")
    *batch, rows, columns = range(x.rank)
    return b.transpose(conjugate(b, x), [*batch, columns, rows]) if adjoint else x


@translates("MatMul")
def matmul(
    b: Builder, x: Value, y: Value, *, transpose_a: bool, transpose_b: bool, grad_a: bool = False, grad_b: bool = False
) -> Value:
    del grad_a, grad_b  # Hints that change no value.
    require(x.rank == y.rank == 2, f"needs two matrices, got shapes {list(x.shape)} and {list(y.shape)}")
    return matrix_product(b, b.transpose(x, [1, 0]) if transpose_a else x, b.transpose(y, [1, 0]) if transpose_b else y)


@translates("SparseMatMul")
def sparse_matmul(
    b: Builder, x: Value, y: Value, *, transpose_a: bool, transpose_b: bool, a_is_sparse: bool, b_is_sparse: bool
) -> Value:
    del a_is_sparse, b_is_sparse
    result = matmul(b, x, y, transpose_a=transpose_a, transpose_b=transpose_b)
    guard_finite(b, result)  # TensorFlow skips zeros, so that 0 * inf may count as 0.
    return result


@translates("BatchMatMul")
def batch_matmul(
    b: Builder, x: Value, y: Value, *, adj_x: bool, adj_y: bool, grad_x: bool = False, grad_y: bool = False
) -> Value:
    del grad_x, grad_y
    result = _multiply(b, x, y, adj_x, adj_y)
    require(x.shape[:-2] == y.shape[:-2], f"the batches of {list(x.shape)} and {list(y.shape)} differ")
    return result


@translates("BatchMatMulV2", "BatchMatMulV3")
def broadcasting_matmul(
    b: Builder,
    x: Value,
    y: Value,
    *,
    adj_x: bool,
    adj_y: bool,
    Tout: np.dtype | None = None,
    grad_x: bool = False,
    grad_y: bool = False,
) -> Value:
    del grad_x, grad_y
    if Tout is not None:
        x, y = b.cast(x, Tout), b.cast(y, Tout)
    return _multiply(b, x, y, adj_x, adj_y)


@translates("_FusedMatMul")
def fused_matmul(
    b: Builder,
    x: Value,
    y: Value,
    args: list[Value],
    *,
    transpose_a: bool,
    transpose_b: bool,
    fused_ops: Sequence[str],
    epsilon: float,
    leakyrelu_alpha: float,
) -> Value:
    del epsilon  # For a batch norm, which no kernel fuses here.
    first, *rest = fused_ops or [""]
    adds = rest[:1] == ["Add"]
    if first != "BiasAdd" or len(args) != 1 + adds:
        raise Unsupported(f"fusion {list(fused_ops)} with {len(args)} arguments is not translated")
    result = matmul(b, x, y, transpose_a=transpose_a, transpose_b=transpose_b)
    require(result.empty or not x.empty, "TensorFlow's kernel leaves out the bias when the inner size is 0")
    bias, columns = args[0], result.shape[1]
    require(bias.shape == (1,) * (bias.rank - 1) + (columns,), f"needs {columns} biases, got shape {list(bias.shape)}")
    result = result + b.reshape(bias, [columns])
    if adds:
        require(args[1].shape == result.shape, f"cannot add shape {list(args[1].shape)} to {list(result.shape)}")
        result = result + args[1]
    for name in rest[adds:]:
        result = fused(b, name, result, leakyrelu_alpha=leakyrelu_alpha)
    return result


@translates("_MklFusedBatchMatMulV2")
def fused_batch_matmul(
    b: Builder,
    x: Value,
    y: Value,
    args: list[Value],
    *,
    adj_x: bool,
    adj_y: bool,
    fused_ops: Sequence[str],
    epsilon: float = 0.0,
    leakyrelu_alpha: float = 0.2,
) -> Value:
    """Attention's scores: a product, times a scale, plus a mask."""
    del epsilon, leakyrelu_alpha
    if list(fused_ops) not in (["Mul"], ["Add"], ["Mul", "Add"]) or len(args) != len(fused_ops):
        raise Unsupported(f"fusion {list(fused_ops)} with {len(args)} arguments is not translated")
    result = _multiply(b, x, y, adj_x, adj_y)
    require(result.empty or not x.empty, "TensorFlow's kernel leaves out the fused ops when the inner size is 0")
    shape = result.shape
    for name, operand in zip(fused_ops, args):
        if name == "Mul":
            require(operand.size == 1, f"needs one scale, got shape {list(operand.shape)}")
            result = result * b.reshape(operand, [])
        else:
            result = result + operand
            require(result.shape == shape, f"cannot add shape {list(operand.shape)} to {list(shape)}")
    return result


@translates("Cross")
def cross(b: Builder, x: Value, y: Value) -> Value:
    require_same_shape(x, y)
    require(x.shape[-1:] == (3,), f"needs vectors of 3, got shape {list(x.shape)}")
    (x0, x1, x2), (y0, y1, y2) = (b.split(v, [1, 1, 1], v.rank - 1) for v in (x, y))
    return b.concat([x1 * y2 - x2 * y1, x2 * y0 - x0 * y2, x0 * y1 - x1 * y0], x.rank - 1)
