"""A function as one pure subgraph with today's weights, for use without TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from ..frontend.graphs import capture
from ..frontend.graphs.tracing import Parameter, Trace
from ..passes import PASSES, Context
from ..passes.analysis.graph import ASSIGNMENTS, CONTROL_FLOW, Index, bare
from ..passes.analysis.variables import Variables
from ..passes.clusters.mark import mark
from ..records import DeclinedNode
from ..settings import Settings
from ..translators import Subgraph, Target, Unsupported
from ..translators.basics.dtypes import from_tensorflow
from ..translators.graphdef import nodes
from ..translators.graphdef.nodes import GraphDef, NodeDef, Port
from ..translators.graphdef.subgraph import input_name
from . import resources

_NAMED = 12  # Nodes in an error's message.
_ASSIGNMENTS = ASSIGNMENTS | resources.REFERENCE_ASSIGNMENTS
#: The first input of these is a variable or a table, whose contents become weights.
_STATE_READS = resources.TABLE_READS | {"ReadVariableOp", "ResourceGather"}


class NotOffloadable(ValueError, RuntimeError):
    """A function cannot leave TensorFlow as a whole. `declined` lists the nodes that prevent it, where known."""

    def __init__(self, message: str, declined: Sequence[DeclinedNode] = ()) -> None:
        self.declined = list(declined)
        # Control flow is many nodes with one cause, which must not crowd out the others.
        ranked = sorted(declined, key=lambda node: node.op in CONTROL_FLOW)
        lines = [f"  {node.name} ({node.op}): {node.reason}" for node in ranked[:_NAMED]]
        more = [f"  and {len(declined) - _NAMED} more, listed in this error's `declined`"] * (len(declined) > _NAMED)
        super().__init__("\n".join([message, *lines, *more]))


@dataclass(frozen=True)
class PureFunction:
    """The subgraph's inputs are `parameters`, then `weights`."""

    subgraph: Subgraph
    parameters: list[Parameter]
    examples: list[np.ndarray]  # A value of each parameter.
    weights: list[np.ndarray]


def extract(trace: Trace, settings: Settings, verb: str, target: Target | None = None) -> PureFunction:
    """Raises `NotOffloadable`, which says that it cannot `verb` the function."""

    def look(graph: GraphDef, context: Context) -> tuple[Index, dict[str, str]]:
        context.options = replace(
            context.options, target=target or context.options.target, lowers_precision=False, moves_state=False
        )
        for node in graph.node:
            if node.op == "TopKV2":  # There is no TensorFlow to leave it to, and `sorted=False` allows any order.
                node.attr["sorted"].b = True
        for each in PASSES[: PASSES.index(mark) + 1]:
            graph = each(graph, context)
        return context.index(graph), context.reasons

    refusal = f"cannot {verb} {trace.name}"
    index, reasons = capture.inspect(trace, settings, look, portable=True)
    if obstacles := _obstacles(index, reasons):
        raise NotOffloadable(f"{refusal}: these nodes need TensorFlow", obstacles)
    if not trace.function.outputs:
        raise NotOffloadable(f"{refusal}: it returns no tensor")
    try:
        return _Lifting(trace, index).function()
    except Unsupported as error:
        raise NotOffloadable(f"{refusal}: {error}") from None


def _obstacles(index: Index, reasons: dict[str, str]) -> list[DeclinedNode]:
    return [
        DeclinedNode(name, node.op, reasons.get(name, "assigns a variable"))
        for name, node in index.nodes.items()
        if (name in reasons and node.op not in _STATE_READS | resources.TABLES) or node.op in _ASSIGNMENTS
    ]


class _Lifting:
    """Copies the nodes that the results need, with each read of a variable or table replaced by its contents."""

    def __init__(self, trace: Trace, index: Index) -> None:
        self._trace, self._index, self._variables = trace, index, Variables(index)
        self._fed = [at for at in range(len(trace.parameters)) if trace.inputs[at].dtype != tf.resource]
        #: By position in `trace.inputs`, or for other state by its name.
        self._values: dict[int | str, Any] = {at: trace.inputs[at] for at in self._fed}
        self._positions: dict[int | str, int] = {at: position for position, at in enumerate(self._fed)}

    def function(self) -> PureFunction:
        index = self._index
        results = sorted((node for node in index.nodes.values() if node.op == "_Retval"), key=_position)
        needed = {index.inputs[node.name][0][0] for node in results}
        needed |= {name for name, node in index.nodes.items() if nodes.is_check(node)}
        for name in reversed(index.order):
            if name in needed:
                skipped = index.nodes[name].op in _STATE_READS
                needed.update(source for source, _ in index.inputs[name][skipped:])
        body = [node for name in index.order if name in needed for node in self._lift(index.nodes[name])]
        types = [value.dtype.as_datatype_enum for value in self._values.values()]
        outputs = [(index.inputs[node.name][0], node.attr["T"].type) for node in results]
        arrays = [np.array(value, from_tensorflow(dtype)) for value, dtype in zip(self._values.values(), types)]
        parameters, count = [self._trace.parameters[at] for at in self._fed], len(self._fed)
        return PureFunction(Subgraph.build(types, body, outputs), parameters, arrays[:count], arrays[count:])

    def _lift(self, node: NodeDef) -> list[NodeDef]:
        inputs = [nodes.port_name(*port) for port in self._index.inputs[node.name]]
        if node.op == "_Arg":
            return [_node(node.name, "Identity", [self._input((node.name, 0))], T=node.attr["T"])]
        if node.op == "PlaceholderWithDefault":  # Nothing can feed it.
            return [_node(node.name, "Identity", inputs, T=node.attr["dtype"])]
        if node.op in resources.REFERENCE_VARIABLES | resources.TABLE_READS:
            try:
                return self._lift_contents(node)
            except Unsupported as error:
                raise Unsupported(f"{node.name} ({node.op}): {error}") from None
        if node.op not in _STATE_READS:
            checks = [f"^{check}" for check in self._index.checks_awaited(node.name)]
            return [bare(node, [*inputs, *checks])]
        dtype = node.attr["dtype"]
        value = self._input(self._variables.handle(node.name), dtype.type)
        if node.op == "ReadVariableOp":
            return [_node(node.name, "Identity", [value], T=dtype)]
        batch, integer = nodes.attribute(node, "batch_dims"), nodes.AttrValue(type=tf.int32.as_datatype_enum)
        position = nodes.AttrValue(tensor=tf.make_tensor_proto(batch.i, tf.int32))
        axis = _node(f"{node.name}/tfbridge_axis", "Const", [], dtype=integer, value=position)
        attrs = {"Tparams": dtype, "Tindices": node.attr["Tindices"], "Taxis": integer, "batch_dims": batch}
        return [axis, _node(node.name, "GatherV2", [value, inputs[1], axis.name], **attrs)]

    def _lift_contents(self, node: NodeDef) -> list[NodeDef]:
        if node.op in resources.REFERENCE_VARIABLES:
            value = self._weight(node.name, resources.variable_value(node))
            return [_node(node.name, "Identity", [value], T=node.attr["dtype"])]
        source = self._index.nodes[self._variables.handle(node.name)[0]]
        if source.op != "_Arg" and source.op not in resources.TABLES:
            raise Unsupported(f"its table comes from {source.name} ({source.op}), which is no static table")
        table = self._trace.inputs[_position(source)] if source.op == "_Arg" else source
        if "Size" in node.op:
            size = self._weight(f"{source.name} size", resources.table_size(table))
            return [_node(node.name, "Identity", [size], T=nodes.AttrValue(type=tf.int64.as_datatype_enum))]
        keys, values = resources.table_contents(table, node.attr["Tin"].type, node.attr["Tout"].type)
        weights = self._weight(f"{source.name} keys", keys), self._weight(f"{source.name} values", values)
        return resources.search(node, *weights, len(keys))

    def _weight(self, key: int | str, value: Any) -> str:
        self._values.setdefault(key, tf.convert_to_tensor(value))
        return input_name(self._positions.setdefault(key, len(self._positions)))

    def _input(self, port: Port, read_as: int | None = None) -> str:
        node = self._index.nodes[port[0]]
        if node.op == "VarHandleOp":
            return self._weight(node.name, resources.variable_value(node))
        if node.op != "_Arg":
            raise Unsupported(f"{node.name} ({node.op}) is a variable that the function neither takes nor captures")
        at = _position(node)
        if at in self._values:
            return input_name(self._positions[at])
        value = self._trace.inputs[at]
        return self._weight(at, tf.raw_ops.ReadVariableOp(resource=value, dtype=read_as) if read_as else value)


def _position(node: NodeDef) -> int:
    return node.attr["index"].i


def _node(name: str, op: str, inputs: list[str], **attrs: Any) -> NodeDef:
    return NodeDef(name=name, op=op, input=inputs, attr=attrs)
