"""Which kernels a provider other than the CPU's has, and may be given."""

from functools import partial
from typing import Any

import onnx

from ..translators import Target
from ..translators.ir.model import single_node_model
from ..translators.ir.values import Node
from .catalog import Description
from .precautions import check_pass_through, keep_nans_out, refine_near_zero


class ShapedTarget(Target):
    """Asks with real shapes and operands, since a provider other than the CPU's may take an op for some only."""

    def _key(self, node: Node) -> tuple[Any, ...]:
        modes = [item for item in node.attrs.values() if isinstance(item, str)]
        operands = [value and (value.dtype, value.constant is None) for value in node.inputs[:6]]
        return (*super()._key(node), len(node.outputs), node.outputs[0].rank, *modes, *operands)

    def _probe(self, node: Node) -> onnx.ModelProto:
        return single_node_model(node, shaped=True)


class VettedTarget(Target):
    """Another target, less the kernels that give wrong answers."""

    runs_bodies = False  # ORT runs `Loop` and `If` on the host, and would copy to and from the device in each turn.

    def __init__(self, target: Target, description: Description) -> None:
        self.name, self._target, self._trusted = target.name, target, description.trusted
        refine = partial(refine_near_zero, description.coarse_near_zero)
        self.precautions = (refine, keep_nans_out, check_pass_through)

    def runs(self, node: Node) -> bool:
        return self._trusted(node) and self._target.runs(node)
