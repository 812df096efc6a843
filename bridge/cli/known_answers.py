"""The ops and small models of `tfbridge doctor --long`. Their answers come from ONNX's own NumPy code, in float64.

It needs no TensorFlow.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

_OPSETS = [helper.make_opsetid("", 21)]


@dataclass
class Check:
    """A graph whose every tensor has a known value. The last node's first output is its result."""

    name: str
    suspect: bool = False  # Some providers are known to get it wrong, and tfbridge does not give it to them.
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    values: dict[str, np.ndarray] = field(default_factory=dict)
    constants: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    _exact: dict[str, np.ndarray] = field(default_factory=dict)

    def feed(self, array: Any) -> str:
        self.inputs.append(self._keep(np.asarray(array)))
        return self.inputs[-1]

    def op(self, op: str, *operands: Any, **attrs: Any) -> str:
        """An operand is a tensor's name, or else a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        outputs = [f"t{len(self.values)}"]
        self.nodes.append(node := helper.make_node(op, names, outputs, **attrs))
        reads, writes = (
            [helper.make_empty_tensor_value_info(name) for name in side if name] for side in (names, outputs)
        )
        model = helper.make_model(helper.make_graph([node], op, reads, writes), opset_imports=_OPSETS)
        answers: Any = ReferenceEvaluator(model).run(None, {name: self._exact[name] for name in names if name})
        for name, answer in zip(outputs, map(np.asarray, answers)):
            self._exact[name] = answer
            self.values[name] = answer.astype(np.float32) if answer.dtype.kind == "f" else answer
        return outputs[0]

    @property
    def result(self) -> str:
        return str(self.nodes[-1].output[0])

    @property
    def feeds(self) -> dict[str, np.ndarray]:
        return {name: self.values[name] for name in self.inputs}

    def model(self) -> onnx.ModelProto:
        def describe(name: str) -> onnx.ValueInfoProto:
            value = self.values[name]
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)

        weights = [numpy_helper.from_array(self.values[name], name) for name in self.constants]
        graph = helper.make_graph(self.nodes, "check", [*map(describe, self.inputs)], [describe(self.result)], weights)
        return helper.make_model(graph, ir_version=10, opset_imports=_OPSETS)

    def _constant(self, item: Any) -> str:
        array = np.asarray(item)
        self.constants.append(self._keep(array.astype(np.float32) if array.dtype.kind == "f" else array))
        return self.constants[-1]

    def _keep(self, array: np.ndarray) -> str:
        name = f"t{len(self.values)}"
        self.values[name], self._exact[name] = array, array.astype(np.float64) if array.dtype.kind == "f" else array
        return name


def checks() -> Iterator[Check]:
    yield from _single_ops()
    yield from _suspects()
    yield from (_perceptron(), _convolutions(), _attention())


def _floats(*shape: int, low: float = -1.0, high: float = 1.0) -> np.ndarray:
    return np.random.default_rng([*shape, int(100 * (high - low))]).uniform(low, high, shape).astype(np.float32)


def _single(name: str, fed: list[Any], *constants: Any, suspect: bool = False, **attrs: Any) -> Check:
    """The op is the first word of `name`."""
    check = Check(name, suspect)
    check.op(name.split()[0], *map(check.feed, fed), *constants, **attrs)
    return check


def _single_ops() -> Iterator[Check]:
    x, row, positive = _floats(33, 70, low=-3, high=3), _floats(70), _floats(33, 70, low=0.1, high=4)
    images, whole = _floats(2, 4, 9, 9), np.arange(-35, 35, dtype=np.int32) * 30_000_001
    for op in "Abs Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid LeakyRelu Neg Relu Sigmoid Sin Softplus Tanh".split():  # noqa: SIM905
        yield _single(op, [x])
    for op in ("Log", "Reciprocal", "Sqrt"):
        yield _single(op, [positive])
    for op in ("Add", "Sub", "Mul", "Max", "Min", "Less", "Equal"):
        yield _single(op, [x, row])
        yield _single(f"{op} of int32", [whole, whole[::-1] % 2])
    for op in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"):
        yield from (_single(f"{op} over axis {axis}", [x], [axis]) for axis in (0, 1))
    yield from (_single("Div", [x, positive]), _single("Pow", [positive, row]), _single("Clip", [x], -1.0, 2.0))
    yield from (_single("Softmax", [x * 10]), _single("LogSoftmax", [x * 10]), _single("CumSum", [x], 1))
    yield from (_single("Where", [x > 0, x, positive]), _single("Cast to int32", [x], to=onnx.TensorProto.INT32))
    yield from (_single("Transpose", [images], perm=[0, 2, 3, 1]), _single("Concat", [x, positive], axis=1))
    yield from (_single("Pad", [x], [1, 2, 3, 0]), _single("Expand", [row], [5, 70]), _single("Trilu", [x]))
    yield from (_single("Slice", [x], [3], [60], [1], [2]), _single("Slice backwards", [x], [60], [3], [1], [-2]))
    yield _single("Gather", [x, np.array([[3, 0], [32, 3]], np.int32)])
    yield from (_single("MatMul", [x], _floats(70, 40)), _single("MatMul of batches", [images, images]))
    yield _single("Gemm", [x, positive], _floats(33), transB=1)
    yield _single("Conv", [images], _floats(8, 4, 3, 3), _floats(8), pads=[0, 0, 1, 1], strides=[2, 2])
    yield _single("Conv depthwise", [images], _floats(4, 1, 3, 3), group=4, dilations=[2, 2])
    yield _single("ConvTranspose", [images], _floats(4, 2, 3, 3), strides=[2, 2])
    yield from (_single(op, [images], kernel_shape=[3, 3], strides=[2, 2]) for op in ("MaxPool", "AveragePool"))
    yield _single("GlobalAveragePool", [images])
    yield _single("LayerNormalization", [x + 5], row, row[::-1])
    yield _single("Resize", [images], "", [1.0, 1.0, 2.0, 2.0], mode="linear")


def _suspects() -> Iterator[Check]:
    large, ties = 2**60 + np.arange(100), np.float32(np.arange(3000) % 7)
    yield _single("ReduceMax of large int64", [large], suspect=True)
    yield _single("Add of large int64", [large, large], suspect=True)
    yield _single("ArgMax with ties", [ties], suspect=True)
    targets = np.arange(3000) % 4
    yield _single("ScatterElements with repeats", [_floats(4), targets, _floats(3000)], suspect=True)


def _dense(check: Check, x: str, inputs: int, outputs: int) -> str:
    weights = _floats(inputs, outputs, high=1 + len(check.nodes) / 50) / inputs**0.5
    return check.op("Add", check.op("MatMul", x, weights), _floats(outputs))


def _perceptron() -> Check:
    check = Check("a perceptron")
    hidden = check.op("Relu", _dense(check, check.feed(_floats(16, 200)), 200, 96))
    check.op("Softmax", _dense(check, check.op("Tanh", _dense(check, hidden, 96, 64)), 64, 10))
    return check


def _convolutions() -> Check:
    check, same = Check("a convolutional network"), {"pads": [1, 1, 1, 1]}
    x = check.op("Relu", check.op("Conv", check.feed(_floats(1, 3, 12, 12)), _floats(16, 3, 3, 3), _floats(16), **same))
    y = check.op("Clip", check.op("Conv", x, _floats(16, 1, 3, 3), group=16, **same), 0.0, 6.0)
    x = check.op("Add", x, check.op("Conv", y, _floats(16, 16, 1, 1)))
    x = check.op("GlobalAveragePool", check.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))
    _dense(check, check.op("Reshape", x, [1, 16]), 16, 5)
    return check


def _attention() -> Check:
    check = Check("an attention block")
    x = check.feed(_floats(2, 10, 32))
    query, key, value = (
        check.op("Transpose", check.op("Reshape", _dense(check, x, 32, 32), [2, 10, 4, 8]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    mixed = check.op("MatMul", check.op("Softmax", check.op("MatMul", query, key)), value)
    mixed = check.op("Reshape", check.op("Transpose", mixed, perm=[0, 2, 1, 3]), [2, 10, 32])
    x = check.op("LayerNormalization", check.op("Add", x, mixed), _floats(32), _floats(32, low=0))
    _dense(check, check.op("Gelu", _dense(check, x, 32, 64)), 64, 32)
    return check
