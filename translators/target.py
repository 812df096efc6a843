"""What a translation needs to know of the backend: its name, and which kernels it has."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx

from .ir import Node
from .model import single_node_model

#: Parts of ORT's optimizer that change answers, by the names that `optimization.disable_specified_optimizers` takes.
UNSAFE_OPTIMIZERS = (
    "Pad_Fusion",  # Merges a zero Pad into MaxPool, where the zeros no longer win.
    "DivMulFusion",  # Turns (1 / x) * y into y / x, for integers too.
    "ConvMulFusion",  # Scales weights even by infinity, which makes their sums NaN.
    "MatMulScaleFusion",  # Likewise moves a division by zero across a matrix product.
    "WeightBiasQuantization",  # Quantizes a float layer that lies between two quantized ones.
    "FuseReluClip",  # Fails on float64.
    # These ignore the exponent or the axis, or pick a kernel that loses the variance of values far from 0.
    "LayerNormFusion",
    "LayerNormFusionL1",
    "LayerNormFusionL2",
    "SimplifiedLayerNormFusion",
    "SkipLayerNormFusion",
)


class Target:
    """Learns each kernel's existence by asking the backend to load a model of one node."""

    #: What a graph needs before this backend can be trusted with it. They follow the other rewrites.
    precautions: Sequence[Callable[[Any], None]] = ()

    #: The release of ORT, for rewrites that pay only in some. They are left out if it is not known.
    release: tuple[int, ...] = ()

    def __init__(self, name: str, loads: Callable[[bytes], bool]) -> None:
        self.name = name
        self._loads = loads
        self._kernels: dict[tuple[Any, ...], bool] = {}

    def runs(self, node: Node) -> bool:
        key = self._key(node)
        if key not in self._kernels:
            self._kernels[key] = self._loads(self._probe(node).SerializeToString())
        return self._kernels[key]

    def _key(self, node: Node) -> tuple[Any, ...]:
        """What the answer depends on."""
        inputs = tuple(dict.fromkeys(value.dtype for value in node.inputs if value is not None))
        return node.domain, node.op, inputs, node.outputs[0].dtype

    def _probe(self, node: Node) -> onnx.ModelProto:
        return single_node_model(node)
