"""Computes only the rows that are looked up, as where a sparse step divides by a function of a whole accumulator."""

from .. import tuning
from ..ir.builder import Builder
from ..ir.values import Body, Node, Value, ordered
from ..sizes.symbolic import hint
from .graph import Graph

#: These are rounded correctly and never fail, so an element is the same wherever it is computed.
_EXACT = frozenset(["Abs", "Add", "Div", "Mul", "Neg", "Reciprocal", "Sqrt", "Sub"])


def look_up_first(graph: Graph) -> None:
    """`f(x)[i]` becomes `f(x[i])`, also where a branch does the lookup. It holds to the bit, NaN included."""
    if not graph.has("Gather", "If"):
        return
    for node in graph.nodes:
        if node.op == "Gather" and _takes_few(node) and (steps := _steps(node.inputs[0])):
            node.inputs[0] = _table(steps)
            _repeat_after(graph.b, node, steps)
        elif node.op == "If":
            _into_branches(graph.b, node)
    graph.changed()


def _into_branches(b: Builder, branch: Node) -> None:
    captures = branch.bodies[0].captures
    for at, captured in enumerate(captures, len(branch.inputs) - len(captures)):
        if not (steps := _steps(branch.inputs[at])):
            continue
        readers = [reader for body in branch.bodies for reader in _readers(body, captured)]
        if all(node and node.op == "Gather" and _takes_few(node) for node in readers):
            branch.inputs[at] = _table(steps)
            for node in filter(None, readers):
                _repeat_after(b, node, steps)


def _readers(body: Body, value: Value) -> list[Node | None]:
    """None stands for the body's outputs."""
    inside = ordered([*body.outputs, *body.sizes.values()])
    return [*(node for node in inside if value in node.inputs), *(None for each in body.outputs if each is value)]


def _takes_few(lookup: Node) -> bool:
    table = lookup.inputs[0]
    return table is not None and tuning.ROWS_FOR_EACH_LOOKED_UP * hint(lookup.outputs[0].size) <= hint(table.size)


def _steps(value: Value | None) -> list[Node]:
    """The elementwise nodes that make a large float tensor from one other tensor and numbers, first to last."""
    steps: list[Node] = []
    if value is None or value.dtype.kind != "f" or hint(value.size) < tuning.SMALLEST_TABLE:
        return steps
    while (node := value.producer) and node.op in _EXACT and not node.domain and len(tensors := _tensors(node)) == 1:
        steps.insert(0, node)
        value = tensors[0]
    return steps if value.known is None else []


def _tensors(step: Node) -> list[Value]:
    return [x for x in step.inputs if x is not None and (x.constant is None or x.rank)]


def _table(steps: list[Node]) -> Value:
    return _tensors(steps[0])[0]


def _repeat_after(b: Builder, lookup: Node, steps: list[Node]) -> None:
    """The lookup's output stays the value that its readers know, but the steps now make it."""
    (result,), maker = lookup.outputs, lookup
    for step in steps:
        maker.outputs = [rows := b.value(result.dtype, result.shape, producer=maker)]
        (whole,) = _tensors(step)
        maker = Node(step.op, [rows if x is whole else x for x in step.inputs], step.attrs, origin=step.origin)
    maker.outputs, result.producer, result.source = [result], maker, None
