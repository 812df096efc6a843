"""Finds the tensors that an op of the graph may write into, although they are its operands."""

from .graph import Index, plain_op

_WRITE_FIRST_OPERAND = frozenset(["InplaceAdd", "InplaceSub", "InplaceUpdate"])
_WRITE_ANY_OPERAND = frozenset(["EagerPyFunc", "PyFunc", "PyFuncStateless"])

#: Their results may lie in the memory of the operand at this position. In a cluster they would be copies.
_VIEWS = {"Split": 1} | dict.fromkeys(
    """Bitcast CheckNumerics EnsureShape Enter Exit ExpandDims Identity Merge NextIteration PreventGradient Reshape
    Slice SplitV Squeeze StopGradient StridedSlice Switch Transpose Unpack""".split(),  # noqa: SIM905
    0,
)


def views_of_overwritten(index: Index) -> set[str]:
    """The nodes that make no memory of their own, but pass on some that an op may write into."""
    pending = []
    for name, node in index.nodes.items():
        if node.op in _WRITE_FIRST_OPERAND:
            pending += [name, index.inputs[name][0][0]]
        elif node.op in _WRITE_ANY_OPERAND:
            pending += [source for source, _ in index.inputs[name]]

    def viewed(name: str) -> list[str]:
        op, ports = plain_op(index.nodes[name]), index.inputs[name]
        return [source for source, _ in (ports if op == "IdentityN" else [ports[_VIEWS[op]]] if op in _VIEWS else [])]

    sharing: set[str] = set()
    while pending:
        if (name := pending.pop()) not in sharing:
            sharing.add(name)
            pending += viewed(name) + [reader for reader in index.readers[name] if name in viewed(reader)]
    return {name for name in sharing if viewed(name) or index.nodes[name].op == "ReadVariableOp"}
