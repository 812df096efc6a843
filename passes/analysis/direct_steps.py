"""Which nodes outside all clusters a direct call can run by itself, one by one, with TensorFlow's kernels."""

from ... import effects
from ...translators.graphdef.nodes import NodeDef
from .graph import CONTROL_FLOW, plain_op


def is_step(node: NodeDef) -> bool:
    """It has no effect, so that a call which fails can be made again, and it needs nothing of an executor."""
    calls = any(each.HasField("func") or each.list.func for each in node.attr.values())
    needs_executor = plain_op(node) in CONTROL_FLOW or node.op.startswith(("Ref", "Tfbridge"))
    return effects.may_repeat(node.op) and not (calls or needs_executor or effects.compiled_by_xla(node))
