"""Ops that add a border."""

from ..basics.dtypes import PARTS
from ..basics.errors import require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Static, Value
from ..sizes.symbolic import Dim, same
from .shape_operands import limit_rank, margins, require_scalar

#: How many elements at the edge a mirror leaves out.
_SKIPPED = {"REFLECT": 1, "SYMMETRIC": 0}


@translates("Pad")
def pad(b: Builder, x: Value, paddings: Static) -> Value:
    limit_rank(x.rank, 6)
    return b.pad(x, margins(paddings, "paddings", x.rank))


@translates("PadV2")
def pad_v2(b: Builder, x: Value, paddings: Static, element: Value) -> Value:
    limit_rank(x.rank, 6)
    require_scalar(element, "constant_values")
    return b.pad(x, margins(paddings, "paddings", x.rank), element)


@translates("MirrorPad")
def mirror_pad(b: Builder, x: Value, paddings: Static, *, mode: str) -> Value:
    limit_rank(x.rank, 5)
    widths, skipped = margins(paddings, "paddings", x.rank), _SKIPPED[mode]
    for size, pair in zip(x.shape, widths):
        _require_mirror(size, pair, mode)
    flat = [pair[side] for side in (0, 1) for pair in widths]
    if mode == "REFLECT" and x.known is None and x.dtype not in PARTS and not all(same(width, 0) for width in flat):
        shape = [size + before + after for size, (before, after) in zip(x.shape, widths)]
        return b.op("Pad", x, b.dims(flat), shape=shape, mode="reflect")
    for axis, (before, after) in enumerate(widths):
        head = _backwards(b, x, axis, skipped, before)
        tail = _backwards(b, x, axis, x.shape[axis] - skipped - after, after)
        x = b.concat([head, x, tail], axis)
    return x


@translates("MirrorPadGrad")
def mirror_pad_grad(b: Builder, dy: Value, paddings: Static, *, mode: str) -> Value:
    limit_rank(dy.rank, 5)
    skipped = _SKIPPED[mode]
    for axis, (before, after) in enumerate(margins(paddings, "paddings", dy.rank)):
        size = dy.shape[axis] - before - after
        require(size > 0, f"paddings of {before} and {after} leave nothing of the size {dy.shape[axis]}")
        _require_mirror(size, (before, after), mode)
        total = b.slice(dy, {axis: (before, before + size)})
        for start, width, target in ((0, before, skipped), (before + size, after, size - skipped - after)):
            if width:
                widths: list[tuple[Dim, Dim]] = [(0, 0)] * dy.rank
                widths[axis] = (target, size - target - width)
                total = total + b.pad(_backwards(b, dy, axis, start, width), widths)
        dy = total
    return dy


def _require_mirror(size: Dim, widths: tuple[Dim, Dim], mode: str) -> None:
    require(all(width + _SKIPPED[mode] <= size for width in widths), f"size {size} is too small to mirror {widths}")


def _backwards(b: Builder, x: Value, axis: int, start: Dim, count: Dim) -> Value:
    """The `count` elements from `start` on, last first."""
    return b.slice(x, {axis: (start + count - 1, start - 1, -1)})
