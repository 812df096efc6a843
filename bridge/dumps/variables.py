"""Finds a graph's variables, names them, and tells which nodes read and assign them."""

import re
from collections.abc import Iterable, Mapping

import tensorflow as tf

from ..passes.analysis.context import Context
from ..passes.analysis.graph import Index, plain_op
from ..translators.graphdef import nodes
from ..translators.graphdef.nodes import NodeDef, Port
from ..translators.lookup.probe import PartialShape
from .boxes import Variable
from .crossings import count_bytes
from .pbtxt import describe_type

READ, PASSED, ASSIGNED = _USES = ("read", "passed to a function", "assigned")  # A later one says more.

_REFERENCES = frozenset(["Variable", "VariableV2"])
_CARRIERS = frozenset(["Identity", "Enter", "Exit", "Switch", "_SwitchN", "Merge", "NextIteration"])
_WRITES = re.compile(r"(Resource)?(Sparse)?(Assign|Apply|Scatter|StridedSliceAssign|CountUpTo)")
_READS = re.compile(r"ReadVariableOp|ResourceGather|DisableCopyOnRead|VariableShape|VarIsInitializedOp")
_NO_NAMES = ("", "Variable")  # The second is what TensorFlow calls every variable that is given no name.
_MADE_UP_NAME = re.compile(r"resource|(input_|unknown_?)?\d*")
_READ_SUFFIX = re.compile(r"(^|[/_])(cast[/_])?readvariableop(_\d+)?(_resource)?$", re.IGNORECASE)


def merged(uses: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each variable, the use that says most."""
    result: dict[str, str] = {}
    for key, use in uses:
        result[key] = max(use, result.get(key, READ), key=_USES.index)
    return result


class VariableUses:
    """A variable's key is the name of the node that gives its handle. `names` go by an argument's index."""

    def __init__(self, index: Index, context: Context, names: Mapping[int, str]) -> None:
        self._index, self._context = index, context
        self._handles: dict[Port, str] = {}
        self.by_node: dict[str, dict[str, str]] = {}  # The variables that each node uses, and how.
        self.variables: dict[str, Variable] = {}
        for node in index.nodes.values():
            is_resource = node.op == "_Arg" and node.attr["T"].type == tf.resource.as_datatype_enum
            if is_resource or node.op == "VarHandleOp" or node.op in _REFERENCES:
                self._add(node, names.get(node.attr["index"].i, "").removesuffix(":0") if is_resource else "")

    def read_at(self, port: Port) -> str | None:
        """The variable whose value a port has."""
        while port not in self._handles:
            if plain_op(self._index.nodes[port[0]]) not in (_CARRIERS - {"Merge"}) | {"ReadVariableOp"}:
                return None
            port = self._index.inputs[port[0]][0]
        return self._handles[port] if self._handles[port] in self.variables else None

    def _add(self, handle: NodeDef, name: str) -> None:
        users = self._users(handle)
        declared = _declared_type(handle)
        telling = (use == ASSIGNED or _READS.match(user.op) or (declared and use == PASSED) for user, use in users)
        if handle.op == "_Arg" and not any(telling):
            return  # Another kind of resource, such as a table or an iterator.
        reads = [user for user, _ in users if user.op == "ReadVariableOp"]
        if reads and (declared is None or declared[1] is None):
            declared = reads[0].attr["dtype"].type, self._context.shape((reads[0].name, 0))
        for user, use in users:
            uses = self.by_node.get(user.name, {})
            self.by_node[user.name] = merged([*uses.items(), (handle.name, use)])
        self.variables[handle.name] = Variable(
            _name_in_graph(handle, reads or [user for user, _ in users]) if name in _NO_NAMES else name,
            describe_type(*declared) if declared else "",
            count_bytes(*declared) if declared else None,
            max((use for _, use in users), key=_USES.index, default=READ),
        )

    def _users(self, handle: NodeDef) -> list[tuple[NodeDef, str]]:
        """Follows the handle through loops and branches, to the nodes that do something with it."""
        index, users = self._index, []
        pending, self._handles[handle.name, 0] = [(handle.name, 0)], handle.name
        while pending:
            port = pending.pop()
            for node in (index.nodes[name] for name in dict.fromkeys(index.readers[port[0]])):
                for position in (at for at, source in enumerate(index.inputs[node.name]) if source == port):
                    outputs = _passed_on(node, position)
                    if not outputs or (handle.op in _REFERENCES and node.op == "Identity"):
                        users.append((node, _use(node, position)))
                        continue
                    fresh = [(node.name, at) for at in outputs if (node.name, at) not in self._handles]
                    self._handles.update(dict.fromkeys(fresh, handle.name))
                    pending += fresh
        return users


def _passed_on(node: NodeDef, position: int) -> list[int]:
    """The node's outputs that are its input at `position`."""
    op = plain_op(node)
    if op == "IdentityN":
        return [position]
    if op in ("Switch", "_SwitchN"):
        return [] if position else list(range(len(nodes.output_types(node))))
    return [0] if op in _CARRIERS else []


def _use(node: NodeDef, position: int) -> str:
    if _WRITES.match(node.op) and (position == 0 or "Apply" in node.op):  # An optimizer's op writes its slots too.
        return ASSIGNED
    calls = any(value.HasField("func") or value.list.func for value in node.attr.values())
    return PASSED if calls or nodes.op_def(node.op) is None else READ


def _declared_type(handle: NodeDef) -> tuple[int, PartialShape] | None:
    if handle.op != "_Arg":
        dtype, shape = handle.attr["dtype"].type, nodes.attribute(handle, "shape").shape
    elif "_handle_shapes" in handle.attr and len(handle.attr["_handle_shapes"].list.shape) == 1:
        dtype, shape = handle.attr["_handle_dtypes"].list.type[0], handle.attr["_handle_shapes"].list.shape[0]
    else:
        return None
    return dtype, None if shape.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def _name_in_graph(handle: NodeDef, users: list[NodeDef]) -> str:
    """A function's graph lacks the names of the variables that it captures. An op that uses one is the best hint."""
    if handle.op != "_Arg":
        return handle.name
    given = nodes.decode(handle.attr["_user_specified_name"]) if "_user_specified_name" in handle.attr else ""
    if not _MADE_UP_NAME.fullmatch(given):
        return str(given)
    # TensorFlow names the argument after its first user, in lower case and with underscores.
    first = (user.name for user in users if handle.name.startswith(re.sub(r"\W", "_", user.name.lower())))
    reader = _READ_SUFFIX.sub("", max(first, key=len, default=users[0].name if users else ""))
    return f"variable of {reader}" if reader else f"variable in argument {handle.attr['index'].i}"
