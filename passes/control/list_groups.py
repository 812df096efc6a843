"""A list exists only at compile time, so all the nodes that hand it on must share a cluster, or all stay."""

from collections.abc import Iterable

from networkx.utils import UnionFind

from ...effects import compiled_by_xla
from ...translators import Builder, Invalid, Unsupported
from ...translators.basics.dtypes import PARTS, from_tensorflow
from ...translators.control.list_ops import VARIANT, is_list_op
from ...translators.control.walker import Walker
from ...translators.graphdef import composite, nodes
from ...translators.graphdef.nodes import Port
from ...translators.lookup.dispatch import widen
from ..analysis.context import Context
from ..analysis.graph import CLUSTER, Index, by_set


def find(index: Index, context: Context) -> list[list[str]]:
    """Each loop or branch that has become a node, with all the nodes that lists join it to, in order."""
    pending = [name for name, node in index.nodes.items() if composite.kind_of(node)]
    found, sets = set(pending), UnionFind()
    for name in pending:
        gives = _positions(index, name)
        readers = [r for r in index.readers[name] if any((name, at) in index.inputs[r] for at in gives)]
        for other in [*readers, *(source for source, at in index.inputs[name] if at in _positions(index, source))]:
            if other not in found and (other in context.loops or _is_list_node(index, other)):
                pending.append(other)
            found.add(other)
            sets.union(name, other)
    return by_set(sets, (name for name in index.order if name in found))


def _positions(index: Index, name: str) -> list[int]:
    """Those of a node's outputs that are lists. A function call may give any."""
    node = index.nodes[name]
    if nodes.op_def(node.op) is None:
        return []
    return [at for at, dtype in enumerate(nodes.output_types(node)) if dtype == VARIANT]


def _is_list_node(index: Index, name: str) -> bool:
    return is_list_op(index.nodes[name])


def objection(group: list[str], index: Index, context: Context) -> str | None:
    """Why the group cannot be offloaded, as far as can be told before it is clustered."""
    options = context.options
    for name in group:
        node = index.nodes[name]
        foreign = node.op in options.disabled_ops or compiled_by_xla(node) or not context.is_local(node.device)
        fed = name in index.feedable and (bool(_positions(index, name)) or node.op == "Identity")
        if not composite.kind_of(node) and (foreign or fed or not is_list_op(node)):
            return f"it shares a list with {name} ({node.op}), which stays"
        if sum(at in _positions(index, source) for source, at in index.inputs[name]) < nodes.input_types(node).count(
            VARIANT
        ):
            return "it takes a list from a function"
    try:
        _probe(group, index, context)
    except Invalid as error:
        return f"TensorFlow rejects it: {error}"
    except Unsupported as error:
        return str(error)
    return None


def is_split(group: Iterable[str], clustered: Index) -> bool:
    nodes_ = (clustered.nodes[name] for name in group)
    return len({node.attr[CLUSTER].i if CLUSTER in node.attr else None for node in nodes_}) > 1


class _NotKnownYet(Exception):
    pass


def _probe(group: list[str], index: Index, context: Context) -> None:
    """Translate the group, if all its operands' shapes are known. Otherwise its first call will tell."""
    b = Builder(context.options.target)
    walker, values = Walker(b), {}

    def operand(port: Port, dtype: int, static: bool) -> object:
        if port not in values:
            if port[0] in index.embedded:
                values[port] = widen(b, b.const(nodes.constant_value(index.nodes[port[0]])))
                return values[port]
            shape, element = context.shape(port), from_tensorflow(dtype)
            if shape is None or None in shape or static:
                raise _NotKnownYet
            sizes = [size or 0 for size in shape]
            fresh = b.as_complex(b.value(PARTS[element], [*sizes, 2])) if element in PARTS else b.value(element, sizes)
            values[port] = widen(b, fresh)
        return values[port]

    try:
        for name in group:
            node = index.nodes[name]
            own = len(node.attr["Tin"].list.type) if composite.kind_of(node) else len(index.inputs[name])
            pairs = enumerate(zip(index.inputs[name], nodes.input_types(node)))
            operands = [operand(port, dtype, at >= own) for at, (port, dtype) in pairs]
            values.update(((name, at), item) for at, item in enumerate(walker.translate(node, operands, False)))
    except _NotKnownYet:
        return
    finally:
        b.release()
