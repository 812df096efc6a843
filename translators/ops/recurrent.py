"""A loop whose body is an LSTM, GRU or plain tanh cell, as one ONNX node. The pass `fold_loops` finds the loop."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..basics.dtypes import BOOL, FLOAT32, INT32, INT64
from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..graphdef import nodes
from ..graphdef.composite import Count, Record, ScanLayout
from ..graphdef.nodes import LOOP, GraphDef
from ..graphdef.subgraph import Subgraph
from ..ir.builder import Builder
from ..ir.values import Static, Value
from ..lookup.dispatch import translate_node, widen
from ..sizes.symbolic import Dim, maximum, minimum, same, same_shape
from .cells import Cell, Forms


class _Result(NamedTuple):
    """What a turn gives: `value`, or `otherwise` in the rows that a mask leaves out."""

    value: Value
    otherwise: Value | None


@translates(LOOP)
def loop(
    b: Builder, operands: list[Value], counts: list[Static], *, layout: str, step: np.ndarray, Tout: list[np.dtype]
) -> list[Value]:
    if not layout:  # See control/running.py.
        raise Unsupported("a loop or a branch is translated only as part of its graph")
    plan = ScanLayout.parse(layout)
    turns = reduce(minimum, (_count(limit, counts) for limit in plan.limits))
    scans = [_time_major(b, operands[scan.operand], scan.axis, turns) for scan in plan.scans]
    for scan, sequence in zip(plan.scans, scans):
        _require_shapes(scan.shapes, sequence.shape[1:])
    firsts = [operands[position] for position in plan.states]
    run = _Run(b, scans, firsts, [operands[i] for i in plan.invariants], Subgraph(GraphDef.FromString(step.tobytes())))
    items = run.results[len(firsts) :]
    for record, item in zip(plan.records, items):
        _require_filled(record, _count(record.size, counts), turns)
        _require_shapes(record.shapes, item.value.shape)

    def output(kind: str, at: int, dtype: np.dtype) -> Value:
        if kind == "counter":
            return b.const(turns + at, dtype)
        if kind == "state":
            return run.last(run.results[at])
        return run.every(items[at]) if plan.records[at].every_turn else b.unsqueeze(run.last(items[at]), 0)

    return [output(kind, at, dtype) for (kind, at), dtype in zip(plan.outputs, Tout)]


def _count(count: Count, counts: Sequence[Static]) -> Dim:
    position, offset = count
    if position is None:
        return offset
    require(counts[position].rank == 0, f"needs a scalar count, got shape {list(counts[position].shape)}")
    return counts[position].item() + offset


def _time_major(b: Builder, x: Value, axis: int, turns: Dim) -> Value:
    require(axis < x.rank and turns <= x.shape[axis], f"cannot read {turns} steps from shape {list(x.shape)}")
    if turns < 1 or x.empty:
        raise Unsupported("the loop has nothing to run on")
    x = b.slice(x, {axis: (0, turns)})
    return b.transpose(x, [axis, *(other for other in range(x.rank) if other != axis)])


def _require_shapes(declared: Sequence[list[int] | int], shape: Sequence[Dim]) -> None:
    for sizes in declared:
        fits = isinstance(sizes, list) and len(sizes) == len(shape) and all(c in (-1, s) for c, s in zip(sizes, shape))
        require(sizes == -1 or fits, f"a list of elements of shape {sizes} cannot hold shape {list(shape)}")


def _require_filled(record: Record, size: Dim, turns: Dim) -> None:
    written = turns if record.every_turn else 1
    require(size >= 0, f"a list cannot have {size} elements")
    if (maximum(size, written) if record.grows else size) != written:
        raise Unsupported(f"the loop writes {written} elements of a list of {size}")
    require(all(length in (-1, written) for length in record.lengths), f"a list has {written} elements")


class _Run:
    """The whole loop in ONNX. `results` are those of one turn; `last` and `every` say what they come to."""

    def __init__(
        self, b: Builder, scans: list[Value], firsts: list[Value], invariants: list[Value], step: Subgraph
    ) -> None:
        self._b = b
        data, masks = ([scan for scan in scans if (scan.dtype == BOOL) == wanted] for wanted in (False, True))
        if len(data) != 1 or len(masks) > 1 or data[0].rank != 3:
            raise Unsupported("the loop does not read one sequence of matrices")
        batch = data[0].shape[1]
        if not all(x.rank == 2 and x.shape[0] == batch and not x.empty for x in firsts):
            raise Unsupported("the loop's states are not matrices with a row for each sequence")
        if not all(mask.rank > 1 and mask.shape[1:] in ((batch,), (batch, 1)) for mask in masks):
            raise Unsupported("the loop's mask does not have an element for each sequence")
        slices = {scan: b.value(scan.dtype, [batch, *scan.shape[2:]]) for scan in scans}
        self._firsts = {b.value(x.dtype, [batch, x.shape[1]]): x for x in firsts}
        varying, start = [*slices.values(), *self._firsts], len(b.values)
        outputs = _translate_step(b, step, [*(slices[scan] for scan in scans), *self._firsts, *invariants])
        self._forms = Forms(b, varying, b.values[start:])
        self.results = [_unmasked(v, slices[masks[0]]) if masks else _Result(v, None) for v in outputs]
        self._updates = dict(zip(self._firsts, self.results))
        kept = {state: new for state, (new, otherwise) in self._updates.items() if otherwise in (None, state)}
        self._cell = cell = self._forms.cell(slices[data[0]], kept)
        if not all(same_shape(value.shape, cell.states[0].shape) for value in (*outputs, *self._firsts)):
            raise Unsupported("the loop's states and results differ in shape")
        self._mask = _Mask(b, masks[0]) if masks else None
        x, lengths = (self._mask.packed(data[0]), self._mask.lengths) if self._mask else (data[0], None)
        initial = [self._firsts[state] for state in cell.states]
        self._sequence, *finals = _emit(b, cell, x, slices[data[0]], initial, lengths)
        self._finals = dict(zip(cell.updates, finals))

    def last(self, result: _Result) -> Value:
        b, mask = self._b, self._mask
        if result.value not in self._finals:
            raise Unsupported("the loop gives a value that is not a state of its cell")
        if mask is None:
            return self._finals[result.value]
        chosen, otherwise = self._choice(result, mask)
        final = b.slice(chosen, {0: (chosen.shape[0] - 1, chosen.shape[0])})
        return b.Where(b.reshape(final, chosen.shape[1:]), self._finals[result.value], otherwise)

    def every(self, result: _Result) -> Value:
        if result.value is not self._cell.updates[0]:
            raise Unsupported("the loop records a value that is not the output of its cell")
        if self._mask is None:
            return self._sequence
        chosen, otherwise = self._choice(result, self._mask)
        return self._b.Where(chosen, self._mask.unpacked(self._sequence), otherwise)

    def _choice(self, result: _Result, mask: "_Mask") -> tuple[Value, Value]:
        """Where a masked result is the cell's latest, and what it is elsewhere."""
        assert result.otherwise is not None
        if result.otherwise not in self._forms.varying:
            return mask.taken, result.otherwise
        if self._updates.get(result.otherwise) != result:
            raise Unsupported("a masked step neither keeps its last result nor gives a fixed one")
        return mask.started, self._firsts[result.otherwise]


def _translate_step(b: Builder, step: Subgraph, inputs: Sequence[Value]) -> list[Value]:
    values = {node.name: [value] for node, value in zip(step.inputs, inputs)}
    name, guards = b.scope.node, len(b.guards)
    for node in step.graph.node[len(inputs) :]:
        if node.op == "Const":
            values[node.name] = [widen(b, b.const(nodes.constant_value(node)))]
        else:
            values[node.name] = translate_node(b, node, [values[source][at] for source, at in nodes.data_inputs(node)])
    b.scope.node = name
    if len(b.guards) != guards:
        raise Unsupported("the loop's body has an op that may raise")
    return [values[node.name][0] for node in step.outputs]


def _unmasked(value: Value, mask: Value) -> _Result:
    source = value.source
    if source is not None and source.op in ("Select", "SelectV2") and value.rank == 2:
        condition, chosen, otherwise = source.args
        by_row = condition.rank == 2 or source.op == "Select"  # SelectV2 would spread a vector over the columns.
        while by_row and condition.rank in (1, 2) and same(condition.shape[0], mask.shape[0]):
            if condition is mask:
                if same_shape(chosen.shape, value.shape):
                    return _Result(chosen, otherwise)
                break
            if condition.source is None or condition.source.op not in ("ExpandDims", "Reshape", "Tile"):
                break
            condition, previous = condition.source.args[0], condition
            by_row = condition is not previous
    raise Unsupported("the loop does not apply its mask to each result, row by row")


class _Mask:
    """ONNX can only cut a sequence short, so each sequence's steps are moved to the front, and back afterwards."""

    def __init__(self, b: Builder, mask: Value) -> None:
        self._b = b
        turns, batch = mask.shape[:2]
        self.taken = b.reshape(mask, [turns, batch, 1])
        seen = b.op("CumSum", b.cast(self.taken, INT64), b.const(0, INT64), shape=self.taken.shape)
        total = b.slice(seen, {0: (turns - 1, turns)})
        self.started = seen > 0
        self.lengths = b.Max(b.cast(b.flatten(total), INT32), 1)
        rows, skipped = b.unsqueeze(b.arange(batch), 1), b.unsqueeze(b.arange(turns), 1, 2) - seen
        self._latest = b.flatten((seen - 1) * batch + rows)
        places = b.flatten(b.Where(self.taken, seen - 1, total + skipped) * batch + rows)
        steps = b.arange(turns * batch)
        self._order = b.op("ScatterElements", steps, places, steps, shape=steps.shape)

    def packed(self, x: Value) -> Value:
        return self._rows(x, self._order)

    def unpacked(self, x: Value) -> Value:
        """A step that was left out gets the one before it, if there is one."""
        return self._rows(x, self._latest)

    def _rows(self, x: Value, indices: Value) -> Value:
        b = self._b
        return b.reshape(b.gather(b.reshape(x, [x.shape[0] * x.shape[1], x.shape[2]]), indices), x.shape)


def _emit(b: Builder, cell: Cell, x: Value, slice_: Value, firsts: list[Value], lengths: Value | None) -> list[Value]:
    """The first state after every step, and each state after the last."""
    if x.dtype != FLOAT32:  # ORT loads these ops for float64, and then fails to run them.
        raise Unsupported(f"backend {b.target.name} has no {cell.op} kernel for {x.dtype}")
    (turns, batch, features), width = x.shape, int(cell.states[0].shape[1])

    def joined(source: Value | None, *rows: Dim) -> Value:
        parts = [gate[source] if source in gate else b.full([*rows, width], 0, x.dtype) for gate in cell.gates]
        return b.concat(parts, len(rows))

    kernels = [b.transpose(joined(*each), [1, 0]) for each in ((slice_, features), (cell.states[0], width))]
    scaled = b.full([width], 0, x.dtype) if cell.reset_bias is None else cell.reset_bias
    bias = b.concat([joined(None), b.pad(scaled, [((len(cell.gates) - 1) * width, 0)])], 0)
    _guard_range(b, [x, *kernels, bias, *firsts])
    weights, states = ([b.unsqueeze(value, 0) for value in values] for values in ([*kernels, bias], firsts))
    shapes = [[turns, 1, batch, width], *[[1, batch, width]] * len(firsts)]
    outputs = [(shape, x.dtype) for shape in shapes]
    sequence, *finals = b.ops(cell.op, x, *weights, lengths, *states, outputs=outputs, hidden_size=width, **cell.attrs)
    return [b.reshape(sequence, [turns, batch, width]), *(b.reshape(final, [batch, width]) for final in finals)]


def _guard_range(b: Builder, values: Sequence[Value]) -> None:
    """ORT clamps what goes into a gate, which loses a NaN. With finite sums of squares, no product can make one."""
    with np.errstate(all="ignore"):
        if not all(np.isfinite(np.vdot(v.constant, v.constant)) for v in values if v.constant is not None):
            raise Unsupported("a weight of the cell is huge or not finite")
    squares = [b.reduce("SumSquare", value, range(value.rank)) for value in values if value.constant is None]
    if squares:
        b.guard(reduce(b.Add, squares) < np.inf, "finite values")
