"""Ops that move blocks of an image into the batch or the channels, and back."""

from collections.abc import Sequence

from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Static, Value
from ..sizes.symbolic import Dim, product
from .shape_operands import margins, vector


@translates("SpaceToBatchND")
def space_to_batch_nd(b: Builder, x: Value, block_shape: Static, paddings: Static) -> Value:
    return _space_to_batch(b, x, _block(x, block_shape), paddings)


@translates("SpaceToBatch")
def space_to_batch(b: Builder, x: Value, paddings: Static, *, block_size: int) -> Value:
    _require_images(x)
    return _space_to_batch(b, x, [block_size] * 2, paddings)


@translates("BatchToSpaceND")
def batch_to_space_nd(b: Builder, x: Value, block_shape: Static, crops: Static) -> Value:
    return _batch_to_space(b, x, _block(x, block_shape), crops)


@translates("BatchToSpace")
def batch_to_space(b: Builder, x: Value, crops: Static, *, block_size: int) -> Value:
    _require_images(x)
    return _batch_to_space(b, x, [block_size] * 2, crops)


@translates("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, block_size: int, data_format: str) -> Value:
    _require_images(x, data_format)
    batch, height, width, channels = x.shape
    rows, columns = _divided(height, block_size), _divided(width, block_size)
    blocks = b.transpose(b.reshape(x, [batch * rows, block_size, columns, block_size * channels]), [0, 2, 1, 3])
    return b.reshape(blocks, [batch, rows, columns, block_size**2 * channels])


@translates("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, block_size: int, data_format: str) -> Value:
    _require_images(x, data_format)
    batch, rows, columns, depth = x.shape
    channels = _divided(depth, block_size**2)
    lines = b.transpose(b.reshape(x, [batch * rows, columns, block_size, block_size * channels]), [0, 2, 1, 3])
    return b.reshape(lines, [batch, rows * block_size, columns * block_size, channels])


def _space_to_batch(b: Builder, x: Value, block: Sequence[int], paddings: Static) -> Value:
    count = len(block)
    batch, inner = x.shape[0], x.shape[count + 1 :]
    x = b.pad(x, [(0, 0), *margins(paddings, "paddings", count), *[(0, 0)] * len(inner)])
    grid = [_divided(size, step) for size, step in zip(x.shape[1:], block)]
    x = b.reshape(x, [batch, *(size for pair in zip(grid, block) for size in pair), product(inner)])
    return b.reshape(b.transpose(x, _blocks_first(count)), [product(block) * batch, *grid, *inner])


def _batch_to_space(b: Builder, x: Value, block: Sequence[int], crops: Static) -> Value:
    count = len(block)
    batch, grid, inner = _divided(x.shape[0], product(block)), x.shape[1 : count + 1], x.shape[count + 1 :]
    space = [size * step for size, step in zip(grid, block)]
    spans = {}
    for axis, (size, (before, after)) in enumerate(zip(space, margins(crops, "crops", count)), 1):
        require(before + after <= size, f"crops of {before} and {after} exceed the size {size}")
        spans[axis] = (before, size - after)
    x = b.reshape(x, [*block, batch, *grid, product(inner)])
    x = b.transpose(x, map(_blocks_first(count).index, range(x.rank)))
    return b.slice(b.reshape(x, [batch, *space, *inner]), spans)


def _blocks_first(count: int) -> list[int]:
    """From [batch, grid 1, block 1, grid 2, block 2, …, inner] to [blocks…, batch, grids…, inner]."""
    return [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]


def _block(x: Value, block_shape: Static) -> list[int]:
    block = [int(step) for step in vector(block_shape, "block_shape")]
    if len(block) > 4:
        raise Unsupported(f"needs 4 block axes or fewer, got {len(block)}")
    require(len(block) < x.rank and all(step > 0 for step in block), f"block {block} does not fit {list(x.shape)}")
    return block


def _require_images(x: Value, data_format: str = "NHWC") -> None:
    if data_format != "NHWC":
        raise Unsupported(f"TensorFlow's CPU kernel takes NHWC only, got {data_format}")
    require(x.rank == 4, f"needs rank 4, got shape {list(x.shape)}")


def _divided(size: Dim, step: Dim) -> Dim:
    require(size % step == 0, f"size {size} is not a multiple of {step}")
    return size // step
