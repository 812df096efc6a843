"""The translated graph as the rewrites see it, and the one way in which they change it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ..basics.dtypes import FLOAT32
from ..basics.errors import Unsupported
from ..ir.builder import Builder
from ..ir.values import Node, Value, ordered
from ..sizes.symbolic import Dim, Symbolic

#: Gives values equal to a node's outputs, or None to keep the node. It may raise `Unsupported` to keep it, too.
Rule: TypeAlias = Callable[[Node], Value | Sequence[Value] | None]

#: The name of the extra output, a float32 scalar that is 0 unless the call must be run again in TensorFlow.
GUARD = "tfbridge_guard"


@dataclass
class Graph:
    """All that `outputs` need belongs to the graph; a node that they no longer need is gone."""

    b: Builder
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    #: The origins of the `Gelu` nodes that stand for a formula whose lower tail is accurate in TensorFlow.
    with_tails: set[str] = field(default_factory=set)
    _nodes: list[Node] | None = field(default=None, repr=False)
    _readers: dict[Value, list[Node | None]] = field(default_factory=dict, repr=False)

    @property
    def nodes(self) -> list[Node]:
        """Each node after those that feed it."""
        return self._index() if self._nodes is None else self._nodes

    def readers(self, value: Value) -> list[Node | None]:
        """The nodes that read `value`, each once, and None if it is an output."""
        if self._nodes is None:
            self._index()
        return self._readers.get(value, [])

    def only_reader(self, value: Value) -> Node | None:
        readers = self.readers(value)
        return readers[0] if len(readers) == 1 else None

    def has(self, *ops: str) -> bool:
        return any(node.op in ops for node in self.nodes)

    def guard(self, failures: Sequence[Value]) -> None:
        """Send a call to TensorFlow if any element of these boolean tensors is true."""
        if not failures:
            return
        b = self.b
        failed = failures[0] if len(failures) == 1 else b.concat([b.flatten(each) for each in failures], 0)
        flag = b.reduce("Max", b.cast(failed, FLOAT32), range(failed.rank))
        self.outputs[GUARD] = b.Max(flag, self.outputs[GUARD]) if GUARD in self.outputs else flag
        self._nodes = None

    def is_private(self, result: Value, is_operand: Callable[[Value], bool]) -> bool:
        """Whether nothing but `result` needs the steps that lead to it from its operands."""
        steps, pending = {result.producer}, [result]
        for value in pending:
            for operand in value.producer.inputs if value.producer else ():
                if operand and operand.producer and operand.producer not in steps and not is_operand(operand):
                    steps.add(operand.producer)
                    pending.append(operand)
        return all(reader in steps for value in pending[1:] for reader in self.readers(value))

    def rewrite(self, rule: Rule) -> None:
        """Offer each node to `rule`, in order, with its inputs already replaced. A replacement inherits the readers."""
        replaced: dict[Value, Value] = {}
        for node in self.nodes:
            if replaced:
                _redirect(node, replaced)
            if self.b.scope.atoms and any(_is_unknown(size) for value in node.outputs for size in value.shape):
                continue  # Other nodes take a size from this one.
            self.b.scope.node = node.origin
            try:
                result = rule(node)
            except Unsupported:
                continue
            for old, new in zip(node.outputs, [result] if isinstance(result, Value) else result or ()):
                if new is not old:
                    replaced[old] = new
                    self._readers[new] += self._readers[old]
        if replaced:
            self.outputs = {name: replaced.get(value, value) for name, value in self.outputs.items()}
            self._nodes = None

    def changed(self) -> None:
        """Say that nodes were changed other than by `rewrite`."""
        self._nodes = None

    def _index(self) -> list[Node]:
        self._nodes, self._readers = ordered(self.outputs.values()), defaultdict(list)
        for node in self._nodes:
            for value in dict.fromkeys(node.inputs):
                if value is not None:
                    self._readers[value].append(node)
        for value in self.outputs.values():
            self._readers[value].append(None)
        return self._nodes


def _is_unknown(size: Dim) -> bool:
    return isinstance(size, Symbolic) and size.hint is None


def _redirect(node: Node, replaced: dict[Value, Value]) -> None:
    node.inputs = [value and replaced.get(value, value) for value in node.inputs]
    for value in node.outputs:
        if value.source is not None and len(args := value.source.args) == 1 and isinstance(args[0], Value):
            args[0] = replaced.get(args[0], args[0])
