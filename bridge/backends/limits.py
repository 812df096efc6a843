"""The kernels that a backend may be given: those that were seen to give TensorFlow's answers, or for CUDA,
whose source shows no reason to doubt it.

An op that is not listed is declined, so a translator that starts to emit a new one costs speed and not correctness.
Those of WebGPU and OpenVINO were found by running the op tests. Besides the faults that each function below names:

- Neither has 64-bit types, or is given fused LSTM or GRU ops. precautions.py mends their NaN, Erf and WebGPU's Tanh.
- On WebGPU, Log, Softplus and most trigonometric and hyperbolic functions are inaccurate, and a long FFT takes minutes.
- On OpenVINO, Mod and Softplus are inaccurate.
- On CUDA, ArgMax, TopK, suppression and fused LSTM and GRU are not shown to break ties as TensorFlow does, or be exact.
"""

import numpy as np

from ..translators.basics.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT8
from ..translators.ir.values import Node, Value
from ..translators.sizes.symbolic import same


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


_MOVING = _ops("Concat Expand Gather GatherElements Identity Pad Reshape Slice Split Transpose Trilu Where")
_LOGIC = _ops("And Equal Greater GreaterOrEqual Less LessOrEqual Not Or")
_FLOAT = _ops(
    """Abs Add AveragePool BatchNormalization Ceil Clip Conv ConvTranspose Cosh CumSum Div Elu Erf Exp Floor Gelu Gemm
    GlobalAveragePool HardSigmoid LayerNormalization LeakyRelu MatMul Max MaxPool Min Mul Neg Pow Reciprocal ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum Relu Resize Sigmoid Softmax Sqrt Sub Tanh"""
)
_WEBGPU = _MOVING | _LOGIC | _FLOAT | _ops("ArgMax ArgMin Cast")
_OPENVINO_FLOAT = _MOVING | _LOGIC | _FLOAT
_OPENVINO_FLOAT |= _ops("Acos Acosh Asin Asinh Atan Atanh Cos Log LogSoftmax Selu Sign Sin Sinh Softsign Sum Tan")
_OPENVINO_CASTS = {(BOOL, FLOAT32), (BOOL, INT32), (INT32, FLOAT32), (UINT8, FLOAT32), (FLOAT32, INT32)}
_CUDA_EXACT = _MOVING | _LOGIC | _ops("Abs Add Cast Clip CumSum Max Min Mul Neg Range Relu Sign Sub Xor")
_CUDA_FLOAT = _CUDA_EXACT | _FLOAT | _ops("Cos HardSwish IsInf IsNaN Log LogSoftmax Round Selu Sin Softsign Sum")


def cuda(node: Node) -> bool:
    """Its integer reductions and powers go through floats, and its threads write and rank in no set order."""
    if node.domain:
        return False
    if node.op in ("ScatterElements", "ScatterND"):
        return _distinct(node.inputs[1])
    if node.outputs[0].dtype in (FLOAT32, FLOAT64):
        return node.op in _CUDA_FLOAT
    return node.op in _CUDA_EXACT | {"Div", "IsInf", "IsNaN", "Mod"}


def webgpu(node: Node) -> bool:
    """Its shaders have 32-bit integers only, and loose bounds on the error of most transcendental functions."""
    if node.domain or node.op not in _WEBGPU or any(value.dtype == INT64 for value in _computed(node.inputs)):
        return False
    if node.op == "Pow":  # 0 to a negative power comes out as 0.
        return _all_positive(node.inputs[1])
    if node.op == "Slice":  # Backward slices come out wrong.
        return len(node.inputs) < 5 or _all_positive(node.inputs[4])
    if node.op == "Resize":  # It interpolates along the last two axes, whichever were asked for.
        return bool(node.attrs.get("mode", "nearest") == "nearest")
    return node.op != "ConvTranspose" or node.outputs[0].rank <= 4


def openvino(node: Node) -> bool:
    """It narrows 64-bit types to 32 bits, and does much of its integer arithmetic in float32."""
    dtypes = {value.dtype for value in (*_computed(node.inputs), *node.outputs)}
    if node.domain or _undoes_addition(node) or _ranks_a_joined_pair(node):
        return False
    if node.op == "Cast":
        source = node.inputs[0]
        return source is not None and (
            (source.dtype, node.outputs[0].dtype) in _OPENVINO_CASTS or dtypes == {FLOAT16, FLOAT32}
        )
    if dtypes <= {FLOAT32, BOOL} and (node.op in _MOVING | _LOGIC or BOOL not in dtypes):
        return node.op in _OPENVINO_FLOAT
    if node.op == "Clip" and dtypes == {INT32}:  # Between such bounds, float32 holds every integer.
        bounds = [value.known for value in node.inputs[1:] if value is not None]
        return len(bounds) == 2 and all(b is not None and -(2**24) < b.item() < 2**24 for b in bounds)
    return dtypes <= {FLOAT32, BOOL, INT32} and node.op in _MOVING | _LOGIC


def _undoes_addition(node: Node) -> bool:
    """(x + c) - c measures the addition's rounding, and an optimizer that takes floats for reals makes it x."""
    if node.op != "Sub" or node.inputs[0] is None or (addition := node.inputs[0].producer) is None:
        return False
    return addition.op == "Add" and len(_computed(addition.inputs)) == len(_computed(node.inputs)) == 1


def _ranks_a_joined_pair(node: Node) -> bool:
    """The largest element of two joined tensors becomes their elementwise maximum, which suits single elements only."""
    joined = node.inputs[0].producer if node.inputs[0] else None
    if node.op not in ("ReduceMax", "ReduceMin") or joined is None or joined.op != "Concat":
        return False
    return len(joined.inputs) == 2 and not same(joined.outputs[0].size, 2)


def _computed(values: list[Value | None]) -> list[Value]:
    """Without axes, sizes and other operands that are known at compile time."""
    return [value for value in values if value is not None and value.known is None]


def _all_positive(value: Value | None) -> bool:
    return value is not None and value.constant is not None and bool(np.all(value.constant > 0))


def _distinct(indices: Value | None) -> bool:
    if indices is None or indices.constant is None:
        return indices is not None and same(indices.size, 1)
    return bool(np.unique(indices.constant).size == indices.constant.size)
