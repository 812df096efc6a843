"""How a graph uses its resource variables."""

from functools import cached_property

from ... import effects
from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import Port
from .graph import ASSIGNMENTS, SHARE_BUFFER, Index

#: Ops whose outputs are their first input.
_CARRIERS = frozenset(["Identity", "Enter", "Switch", "_SwitchN"])
_DENSE_READS = frozenset(["ReadVariableOp", "VariableShape", "VarIsInitializedOp", SHARE_BUFFER])
_LOOKUPS = frozenset(["GatherV2", "Shape", "ShapeN", "Size", "Rank"])


def may_write(op: str) -> bool:
    return op != nodes.LOOP and effects.may_write_variable(op)


class Variables:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._origins: dict[str, Port] = {}
        self._read_only: dict[str, bool] = {}
        for name in index.order:
            if index.ops[name] in _CARRIERS and name not in index.feedable:
                self._origins[name] = self.origin(index.inputs[name][0])

    def origin(self, port: Port) -> Port:
        """The port that this one merely passes on."""
        return self._origins.get(port[0], port)

    def handle(self, name: str) -> Port:
        """The variable that a read or an assignment acts on."""
        return self.origin(self._index.inputs[name][0])

    def is_only_read(self, handle: Port) -> bool:
        """Whether the variable is a weight that is worth freezing.

        The graph must never write it, nor read it sparsely, which makes later reads copies. A table whose rows are
        only looked up gains nothing, and holding it would make each sparse update copy it.
        """
        if handle[0] not in self._read_only:
            users, op = self._users(handle[0]), self._op
            readers = {op(reader) for user in users if op(user) == "ReadVariableOp" for reader in self._users(user)}
            is_table = SHARE_BUFFER in map(op, users) and readers <= _LOOKUPS
            self._read_only[handle[0]] = set(map(op, users)) <= _DENSE_READS and not is_table
        return self._read_only[handle[0]]

    def is_only_looked_up(self, lookup: str) -> bool:
        """Whether the graph does nothing to a lookup's table but to read it, whole or by rows."""
        return set(map(self._op, self._users(self.handle(lookup)[0]))) <= _DENSE_READS | {"ResourceGather"}

    def follows_assignment(self, read: str) -> bool:
        """Whether a read waits for one assignment alone, whose result a cluster can work out."""
        index = self._index
        if len(index.controls[read]) != 1:
            return False
        write, handle = index.controls[read][0], self.handle(read)
        if index.nodes[write].op not in ASSIGNMENTS or self.handle(write) != handle:
            return False
        # An increment needs the old value. Two handles may be one variable, so no other may have been assigned before.
        return index.nodes[write].op == "AssignVariableOp" or self._assigned_before[write] == {handle}

    @cached_property
    def after_writes(self) -> set[str]:
        """The nodes that may write to a variable, and all that follow one."""
        found = {name for name, op in self._index.ops.items() if may_write(op)}
        pending = list(found)
        while pending:
            fresh = set(self._index.users[pending.pop()]) - found
            found |= fresh
            pending += fresh
        return found

    @cached_property
    def _assigned_before(self) -> dict[str, frozenset[Port]]:
        """For each node, up to two of the handles that it and its ancestors assign through."""
        index = self._index
        assigned: dict[str, frozenset[Port]] = dict.fromkeys(index.embedded, frozenset())
        for name in index.order[len(index.embedded) :]:
            handles = {handle for source in index.dependencies.pred[name] for handle in assigned[source]}
            if index.nodes[name].op in ASSIGNMENTS:
                handles.add(self.handle(name))
            assigned[name] = frozenset(sorted(handles)[:2])
        return assigned

    def _op(self, name: str) -> str:
        return self._index.ops[name]

    def _users(self, name: str) -> set[str]:
        """The nodes that read a node's output, directly or through others that pass it on."""
        users, pending = set(), [name]
        while pending:
            for reader in self._index.readers[pending.pop()]:
                if reader in self._origins:
                    pending.append(reader)
                else:
                    users.add(reader)
        return users
