"""`tf.cond` and `tf.switch_case` as ONNX's `If`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ..basics.dtypes import BOOL, INT64, PARTS
from ..basics.errors import Invalid, Unsupported
from ..graphdef.subgraph import Subgraph
from ..ir.builder import Builder
from ..ir.values import Node, Value
from ..sizes.symbolic import Dim, Symbolic, same
from . import integers, lists
from .lists import Item, Maybe, Scatter, TensorList
from .loops import Run, results, truth
from .open_bodies import OpenBody, attach

_Branch = Callable[[], list[Item]]


def case(b: Builder, run: Run, branches: Sequence[Subgraph], operands: Sequence[Item]) -> list[Item]:
    """The first operand picks the branch. A number that is out of range picks the last."""
    selector = truth(operands[0])

    def take(position: int) -> list[Item]:
        return results(branches[position], run(branches[position], operands))

    def choose(position: int) -> list[Item]:
        if position == len(branches) - 1:
            return take(position)
        return _either(b, b.Equal(selector, position), partial(take, position), partial(choose, position + 1))

    return _either(b, selector, partial(take, 1), partial(take, 0)) if selector.dtype == BOOL else choose(0)


def _either(b: Builder, condition: Value, if_true: _Branch, if_false: _Branch) -> list[Item]:
    if condition.constant is not None:
        return if_true() if condition.constant else if_false()
    junction, sides = _Junction(b), []
    try:
        for open_body, branch in zip(junction.open_bodies, (if_true, if_false)):
            with open_body:
                sides.append(branch())
    except Unsupported as error:
        for open_body in junction.open_bodies:
            open_body.discard()
        if not isinstance(error, Invalid):
            raise
        # TensorFlow raises if that branch is taken, and only then.
        b.guard(condition if sides else ~condition)
        return if_true() if sides else if_false()
    merged = [junction.merge(*pair) for pair in zip(*sides)]
    junction.close(condition)
    return merged


class _Junction:
    """Makes one item of the two that the branches give. None stands for one that is never looked at."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self.open_bodies = OpenBody(b, hoists=False), OpenBody(b, hoists=False)
        self._node = Node("If", [], {}, origin=b.scope.node)
        self._outputs: dict[tuple[Value, Value], Value] = {}

    def merge(self, left: Item | None, right: Item | None) -> Item:
        item = left or right
        if left is not None and right is not None and type(left) is not type(right):
            raise Unsupported("the branches give different kinds of value")
        if isinstance(item, Value):
            return self._tensor(left, right)  # type: ignore[arg-type]
        if isinstance(item, Maybe):
            return self._maybe(left, right)  # type: ignore[arg-type]
        if isinstance(left, TensorList) and isinstance(right, TensorList):
            return self._lists(left, right)
        assert item is not None
        return self._one_sided(item, int(left is None))

    def close(self, condition: Value) -> None:
        b = self._b
        verdicts = [open_body.verdict() for open_body in self.open_bodies]
        if any(verdicts):
            b.guard(self._tensor(*(verdict or b.const(True, BOOL) for verdict in verdicts)))
        captures: dict[Value, Value] = {}
        bodies = [
            open_body.close([], [pair[at] for pair in self._outputs], captures)
            for at, open_body in enumerate(self.open_bodies)
        ]
        self._node.inputs, self._node.outputs = [condition], list(self._outputs.values())
        attach(self._node, dict(zip(("then_branch", "else_branch"), bodies)), captures)

    def _tensor(self, left: Value | None, right: Value | None) -> Value:
        b, sides = self._b, [left, right]
        given = [(x, open_body) for x, open_body in zip(sides, self.open_bodies) if x is not None]
        x, y = given[0][0], given[-1][0]
        if x.dtype in PARTS:
            return b.as_complex(self._tensor(*(side and b.as_pairs(side) for side in sides)))
        if not any(open_body.holds(value) for value, open_body in given) and _identical(x, y):
            return x
        if x.rank != y.rank or x.dtype != y.dtype:
            raise Unsupported(f"the branches give a {x} and a {y}")
        if len(given) == 1:
            with self.open_bodies[left is not None]:
                y = b.full([1 if given[0][1].computes([size]) else size for size in x.shape], 0, x.dtype)
        pair = (y, x) if left is None else (x, y)
        if pair not in self._outputs:
            common = [self._common(*sizes) for sizes in zip(pair[0].shape, pair[1].shape)]
            atoms = {axis: self._atom(x.shape[axis], y.shape[axis]) for axis, size in enumerate(common) if size is None}
            shape = [atoms[axis] if size is None else size for axis, size in enumerate(common)]
            self._outputs[pair] = result = b.value(x.dtype, shape, producer=self._node)
            for axis, atom in atoms.items():
                integers.define(b, atom, integers.size_along(b, result, axis))
        return self._outputs[pair]

    def _common(self, left: Dim, right: Dim) -> Dim | None:
        if (
            self.open_bodies[0].computes([left])
            or self.open_bodies[1].computes([right])
            or integers.from_data(left - right)
        ):
            return None
        return left if left == right else None

    def _atom(self, *sizes: Dim) -> Symbolic:
        return integers.new(self._b, max(integers.GUESS, *(self._b.scope.guess(size) or 0 for size in sizes)))

    def _size(self, left: Dim, right: Dim) -> Dim:
        if (common := self._common(left, right)) is not None:
            return common
        b = self._b
        return integers.define(b, self._atom(left, right), self._tensor(b.const(left, INT64), b.const(right, INT64)))

    def _maybe(self, left: Maybe | None, right: Maybe | None) -> Maybe:
        sides = [{_kind(form): form for form in side.forms()} if side else None for side in (left, right)]
        kinds = dict.fromkeys(kind for side in sides for kind in side or () if kind)
        absent, merged = Maybe(self._b.const(False, BOOL), None), None
        for kind in kinds or [()]:
            pair = [side and side.get(kind, absent) for side in sides]
            present = self._tensor(*(form.present if form else None for form in pair))
            ones, others = (form.items if form and form.items else [None] * len(kind) for form in pair)
            merged = Maybe(present, tuple(map(self.merge, ones, others)) or None, merged)
        assert merged is not None
        return merged

    def _one_sided(self, item: Item, side: int) -> Item:
        with self.open_bodies[side]:
            item = lists.settled(self._b, item)
        if self.open_bodies[side].computes(lists.sizes_of(item)):
            raise Unsupported("a branch gives a list whose length or shape depends on the data")
        tensors = [self._tensor(None, x) if side else self._tensor(x, None) for x in lists.tensors_of(item)]
        return lists.with_tensors(item, iter(tensors))

    def _lists(self, left: TensorList, right: TensorList) -> TensorList:
        if left is right:
            return left
        b, sides = self._b, (left, right)
        if left.dtype is not right.dtype or left.dtype is None:
            raise Unsupported("the branches give different lists of lists")
        length, declared = self._size(left.length, right.length), self._declared(left.declared, right.declared)
        capacities = [side.capacity for side in sides if side.capacity is not None]
        if capacities and (len(capacities) == 1 or self._common(*capacities) is None):
            raise Unsupported("the branches give lists of different capacities")
        if left.stored is right.stored:
            shared = _common_start(left.writes, right.writes)
            own = [self._conditional(write, at) for at, side in enumerate(sides) for write in side.writes[shared:]]
            writes = (*left.writes[:shared], *own)
            return replace(left, declared=declared, length=length, writes=writes, popped=left.popped or right.popped)
        shapes, wholes = [lists.element_shape(side) for side in sides], []
        for open_body, side, own_shape, other in zip(self.open_bodies, sides, shapes, shapes[::-1]):
            borrowed = own_shape is None and other is not None and not any(n.computes(other) for n in self.open_bodies)
            with open_body:
                wholes.append(lists.as_tensor(b, side, other if borrowed else None))
        whole = self._tensor(*wholes)
        return TensorList(left.dtype, declared, whole.shape[0], lists.stacked(whole), capacity=left.capacity)

    def _declared(self, left: lists.DeclaredShape, right: lists.DeclaredShape) -> lists.DeclaredShape:
        if left is None or right is None or len(left) != len(right):
            return None
        return tuple(None if x is None or y is None else self._common(x, y) for x, y in zip(left, right))

    def _conditional(self, write: lists.Write, side: int) -> Scatter:
        """A write that goes to position -1, and so nowhere, if its branch is not taken."""
        b = self._b
        with self.open_bodies[side]:
            positions, items, adds = lists.as_scatter(b, write)
        if self.open_bodies[side].computes(items.shape):
            raise Unsupported("a branch writes elements whose number or shape depends on the data")
        with self.open_bodies[1 - side]:
            nowhere = b.full(positions.shape, -1, INT64)
        if side:
            return Scatter(self._tensor(nowhere, positions), self._tensor(None, items), adds)
        return Scatter(self._tensor(positions, nowhere), self._tensor(items, None), adds)


def _kind(form: Maybe) -> tuple[object, ...]:
    """What two optional values must share to be held in the same tensors."""
    return tuple((item.dtype, item.rank) if isinstance(item, Value) else type(item) for item in form.items or ())


def _common_start(left: Sequence[lists.Write], right: Sequence[lists.Write]) -> int:
    return next((at for at, (x, y) in enumerate(zip(left, right)) if x is not y), min(len(left), len(right)))


def _identical(x: Value, y: Value) -> bool:
    if x is y or x.known is None or y.known is None or (x.dtype, x.known.shape) != (y.dtype, y.known.shape):
        return x is y
    if x.constant is not None and y.constant is not None:
        return x.constant.tobytes() == y.constant.tobytes()
    return x.dtype.kind == "i" and all(map(same, x.known.flat, y.known.flat))
