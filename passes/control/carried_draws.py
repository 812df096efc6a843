"""Takes the state of a loop's random ops out of it. All its numbers are reserved ahead, and it carries a counter.

A reservation is one atomic step, so threads never draw the same numbers. Each turn gets the numbers that TensorFlow
gives it when it runs the turns in order.
"""

from functools import reduce
from typing import Any

from ...translators.graphdef.nodes import NodeDef
from ..analysis.new_nodes import Tensor
from ..prepare.random_draws import INT32, INT64, RESERVE, STATELESS, UINT64, as_stateless, is_seeded, seeds
from .loop_editor import LoopEditor
from .reading import expect

GENERATOR = "RngReadAndSkip"
DRAWS = frozenset([*STATELESS, RESERVE, GENERATOR])

_BLOCKS_PER_NUMBER = 256
#: Without a seed, each turn moves the key and the counter on by these. A loop around another takes the next pair.
_STEPS = [(0, [0, 1]), (1, [0, 0]), (0, [0, 2**32]), (2**32, [0, 0])]


def carry_draw(node: NodeDef, editor: LoopEditor) -> None:
    """For a stateful random op, or for the reservation that an inner loop has left."""
    outside, inside, index = editor.outside, editor.inside, editor.index
    if is_seeded(node):
        count = editor.ahead(node, 0).cast(INT64)
        if node.op != RESERVE:
            count = count.apply("Maximum", 0).apply("Prod", outside.const(0, INT32))
        key = outside.add(RESERVE, editor.turns() * count, after=editor.start, **seeds(node))
        steps: tuple[Any, Any] = None, editor.enter((count * [_BLOCKS_PER_NUMBER, 0]).cast(UINT64))
    else:
        depth = node.attr["loops"].i if node.op == RESERVE else 0
        expect(depth < len(_STEPS), "its random ops lie in too many loops")
        key = outside.add(RESERVE, outside.const(0, INT64), loops=depth + 1, **seeds(node))
        steps = _STEPS[depth][0] or None, _STEPS[depth][1]
    now = []
    for first, step in zip((key, key.output(1)), steps):
        if step is None:
            now.append(editor.enter(first))
            continue
        now.append((state := editor.carry(first)).current)
        state.current += step
        state.close([])
    if node.op == RESERVE:
        waits = [*inside.anchor, *index.controls[node.name]]
        inside.add("IdentityN", *now, name=node.name, after=waits, T=[UINT64, UINT64])
    else:
        as_stateless(node, now[0], now[1], inside, index)
    editor.replace(node)


def carry_generator(draws: list[NodeDef], handle: Tensor, editor: LoopEditor) -> None:
    """For all the draws from one `tf.random.Generator`. Its state is a 128-bit counter and a key, in three int64."""
    outside, inside = editor.outside, editor.inside
    for node in draws:
        algorithm = editor.constant(node, 1)
        expect(algorithm in (1, 3), f"{node.name} ({node.op}) is not known to use Philox")
    counts = [editor.ahead(node, 2).cast(INT64) for node in draws]
    total = (editor.turns() * reduce(Tensor.__add__, counts)).cast(UINT64)
    state = editor.carry(outside.add(GENERATOR, handle, outside.const(1, INT32), total, after=editor.start))
    for node, count in zip(draws, counts):
        now = state.current.apply("Identity", name=node.name, after=editor.index.controls[node.name])
        moved = now + editor.enter(count * [_BLOCKS_PER_NUMBER, 0, 0])
        wrapped = moved.cast(UINT64).apply("Less", now.cast(UINT64)).cast(INT64)
        state.current = moved + wrapped.apply("GatherV2", inside.const([2, 0, 2], INT32), inside.const(0, INT32))
        editor.replace(node)
    state.close([])
