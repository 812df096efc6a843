"""Reads a loop or a branch as pure functions. Every other pass, and every pattern, starts from this form."""

import copy
from collections.abc import Callable, Iterable

import tensorflow as tf

from ...translators import Subgraph, Unsupported
from ...translators.graphdef import composite, nodes
from ...translators.graphdef.nodes import NodeDef, Port
from ...translators.graphdef.subgraph import input_name
from ..analysis.graph import CONTROL_FLOW, SHARE_BUFFER, Index, bare, plain_op
from ..clusters.late_errors import KEEP
from .constructs import Construct
from .variable_reads import READS, RESOURCE, by_value

#: A loop's parts are its condition and then this.
BODY = 1


def expect(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


class Reading:
    """A construct as `parts` that take `operands`, and give a value for each of `results`.

    A variable is an operand by value: `variables` has the type of each handle's. Raises `Unsupported`.
    """

    def __init__(self, construct: Construct, index: Index, type_of: Callable[[Port], int | None]) -> None:
        """`type_of` gives the type of a variable's value, if the graph shows it."""
        self.construct, self._index, self._inside = construct, index, set(construct.members)
        self.operands: list[tuple[Port, int]] = []  # With their types.
        self.variables: dict[Port, int] = {}
        self.tables: set[Port] = set()  # Those of them that it looks rows up in.
        self.results: dict[str, int] = {}  # The ends that have a value, with its position among the outputs.
        self.handed_on: dict[str, Port] = {}  # The Exits whose value is the one that entered.
        self._roots: dict[Port, Port] = {}  # Ports that only pass another's value on.
        self._states: dict[Port, int] = {}
        self._fixed: dict[Port, int] = {}
        for name in construct.members:
            node = index.nodes[name]
            expect(node.op == plain_op(node), "it passes a reference variable on")
            expect(node.op != "Merge" or not self._gives_index(name), "it tells which input a Merge took")
            if node.op == "Identity":
                self._roots[name, 0] = self.root(index.inputs[name][0])
        plans = self._loop() if construct.kind == composite.WHILE else self._case()
        self.part_of = {name: part for part, (work, _) in enumerate(plans) for name in work}
        self.output_types = [dtype for _, dtype in plans[-1][1]]
        expect(RESOURCE not in self.output_types, "it chooses between variables")
        for node in (index.nodes[name] for name in construct.members if index.nodes[name].op in READS):
            handle = self.root(index.inputs[node.name][0])
            if node.op == "ReadVariableOp":
                dtype = node.attr["dtype"].type
                expect(self.variables.setdefault(handle, dtype) == dtype, "it reads a variable as two types")
            elif node.op == SHARE_BUFFER:
                self.tables.add(handle)
            elif handle[0] not in self._inside and (dtype := type_of(handle)):
                self.variables.setdefault(handle, dtype)
        self._bodies = [self._part(*plan) for plan in plans]

    def copy(self) -> "Reading":
        """One whose operands a pattern may change."""
        result = copy.copy(self)
        result.operands, result._fixed = list(self.operands), dict(self._fixed)
        return result

    def types(self) -> list[int]:
        """Those of the operands, with variables by value."""
        return [self.variables.get(port, dtype) for port, dtype in self.operands]

    def parts(self) -> list[Subgraph]:
        return [Subgraph.build(self.types(), *body) for body in self._bodies]

    def root(self, port: Port) -> Port:
        """The port whose value this one only passes on."""
        while port in self._roots:
            port = self._roots[port]
        return port

    def _gives_index(self, merge: str) -> bool:
        return any((merge, 1) in self._index.inputs[reader] for reader in self._index.readers[merge])

    def _type(self, name: str) -> int:
        return self._index.nodes[name].attr["T"].type

    def _is_read(self, name: str) -> bool:
        return bool(self._index.readers[name]) or name in self._index.feedable

    def _loop(self) -> list[tuple[list[str], list[tuple[Port, int]]]]:
        index, construct = self._index, self.construct
        by_op: dict[str, list[str]] = {op: [] for op in CONTROL_FLOW}
        for name in construct.members:
            if name in construct.skeleton:
                by_op[index.nodes[name].op].append(name)
        for name in by_op["Switch"]:
            expect(index.inputs[name][0][0] in by_op["Merge"], "it switches something other than its variables")
            self._roots[name, 1] = index.inputs[name][0]
        for name in by_op["Enter"]:
            if nodes.attribute(index.nodes[name], "is_constant").b:
                self._roots[name, 0] = index.inputs[name][0]
            else:
                expect(set(index.readers[name]) <= set(by_op["Merge"]), "a value enters its first turn alone")
        firsts, nexts = {}, {}
        for name in by_op["Merge"]:
            sources = {index.nodes[source].op: source for source, _ in index.inputs[name]}
            expect(len(index.inputs[name]) == 2 and "Enter" in sources, "a variable of it has no first value")
            expect((sources["Enter"], 0) not in self._roots, "a variable of it enters in every turn")
            firsts[name], nexts[name] = (index.inputs[sources[op]][0] for op in ("Enter", "NextIteration"))
        changing = [name for name in nexts if self.root(nexts[name]) != (name, 0)]
        self._roots.update({(name, 0): firsts[name] for name in nexts if name not in changing})
        for name in changing:
            self._states[name, 0] = len(self.operands)
            self.operands.append((firsts[name], self._type(name)))
        for name in filter(self._is_read, construct.ends):
            switch, position = index.inputs[name][0]
            expect(switch in by_op["Switch"] and position == 0, "a value leaves it early")
            variable = index.inputs[switch][0]
            if variable in self._states:
                self.results[name] = self._states[variable]
            else:
                self.handed_on[name] = firsts[variable[0]]

        turning = set(by_op["Switch"])
        for name in [*construct.members, *construct.members]:  # Constants come first, before what they wait for.
            if name not in construct.skeleton and not turning.isdisjoint(index.dependencies.pred[name]):
                turning.add(name)
        work = [name for name in construct.members if name not in construct.skeleton]
        return [
            (
                [name for name in work if name not in turning],
                [(index.inputs[construct.name][0], tf.bool.as_datatype_enum)],
            ),
            ([name for name in work if name in turning], [(nexts[name], self._type(name)) for name in changing]),
        ]

    def _case(self) -> list[tuple[list[str], list[tuple[Port, int]]]]:
        index, construct = self._index, self.construct
        switches = [name for name in construct.members if name in construct.skeleton and name not in construct.branches]
        ways = len(construct.branches[construct.name])
        self._roots.update({(name, way): index.inputs[name][0] for name in switches for way in range(ways)})
        self.add_operand(index.inputs[switches[0]][1], nodes.input_types(index.nodes[switches[0]])[1])
        self.results = {name: at for at, name in enumerate(filter(self._is_read, construct.ends))}
        plans = []
        for way in range(ways):
            ends = [ports[way][0] for ports in construct.branches.values()]
            taken = self._descendants({(name, way) for name in switches})
            ends += [source for merge in construct.branches for source in index.controls[merge] if source in taken]
            work = self._ancestors(ends, lambda name: [] if name in switches else index.sources(name))
            outputs = [(construct.branches[name][way], self._type(name)) for name in self.results]
            plans.append(([name for name in work if name not in construct.skeleton], outputs))
        return plans

    def _descendants(self, ports: set[Port]) -> set[str]:
        """The members that follow from these ports."""
        index = self._index
        pending = [name for name in self.construct.members if not ports.isdisjoint(index.inputs[name])]
        found = set(pending)
        for name in pending:
            fresh = self._inside.intersection(index.users[name]) - found
            found |= fresh
            pending += fresh
        return found

    def _ancestors(self, names: Iterable[str], sources: Callable[[str], list[str]]) -> list[str]:
        """These members and those that they need, in order."""
        found, pending = set(), list(names)
        for name in pending:
            if name in self._inside and name not in found:
                found.add(name)
                pending += sources(name)
        return [name for name in self.construct.members if name in found]

    def add_operand(self, port: Port, dtype: int) -> int:
        """The position of an operand that never changes."""
        if port not in self._fixed:
            self._fixed[port] = len(self.operands)
            self.operands.append((port, dtype))
        return self._fixed[port]

    def _part(self, work: list[str], outputs: list[tuple[Port, int]]) -> tuple[list[NodeDef], list[tuple[Port, int]]]:
        """All of `work` is kept, even if no output needs it, since it may raise."""
        index, body = self._index, dict[str, NodeDef]()

        def operand(port: Port, dtype: int) -> str:
            port = self.root(port)
            if port in self._states:
                return input_name(self._states[port])
            if port[0] in self._inside:
                expect(port[0] not in self.construct.skeleton, "it uses a value that only its end should have")
                return nodes.port_name(*port)
            return input_name(self.add_operand(port, dtype))

        def sources(name: str) -> list[str]:
            ports = [] if name in self.construct.skeleton else map(self.root, index.inputs[name])
            return [source for source, _ in ports]

        wanted = [name for name in work if index.nodes[name].op not in ("Const", "Identity", "NoOp", KEEP)]
        for name in self._ancestors([*wanted, *(self.root(port)[0] for port, _ in outputs)], sources):
            node = index.nodes[name]
            if name in self.construct.skeleton:
                continue
            kept = bare(node, [operand(*pair) for pair in zip(index.inputs[name], nodes.input_types(node))])
            kept.attr.pop("original", None)
            if node.op in READS:
                handle = self.root(index.inputs[name][0])
                expect(handle in self.variables, "it takes the shape of a variable that it does not read")
                body[name] = by_value(kept, self.variables[handle])
            else:
                body[name] = kept
        return list(body.values()), [(nodes.port(operand(port, dtype)), dtype) for port, dtype in outputs]
