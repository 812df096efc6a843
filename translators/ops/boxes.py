"""Ops on bounding boxes: cropping them out of images, and non-max suppression."""

import numpy as np

from ..builder import Builder
from ..dtypes import FLOAT32, INT32, INT64
from ..errors import Unsupported, require
from ..ir import Static, Value
from ..registry import translates
from ..symbolic import Dim, product
from .data_guards import guard_finite
from .indexing import checked
from .resizing import lerp, rounded
from .shape_operands import vector


def _box_count(boxes: Value, per_box: Value) -> Dim:
    require(boxes.rank == 2 and boxes.shape[1] == 4, f"needs rows of 4 coordinates, got shape {list(boxes.shape)}")
    require(per_box.shape == boxes.shape[:1], f"{boxes.shape[0]} boxes do not match shape {list(per_box.shape)}")
    return boxes.shape[0]


@translates("CropAndResize")
def crop_and_resize(
    b: Builder, image: Value, boxes: Value, owners: Value, size: Static, *, method: str, extrapolation_value: float
) -> Value:
    count, (crop_height, crop_width) = _box_count(boxes, owners), vector(size, "crop_size", 2)
    require(image.rank == 4 and not image.empty, f"needs a batch of images, got shape {list(image.shape)}")
    require(crop_height > 0 and crop_width > 0, f"cannot crop to size {size.dims()}")
    batch, height, width, channels = image.shape
    guard_finite(b, boxes)
    top, left, bottom, right = b.split(b.reshape(boxes, [count, 4, 1, 1]), [1] * 4, 1)
    y, y_inside = _samples(b, top, bottom, height, [crop_height, 1, 1])
    x, x_inside = _samples(b, left, right, width, [1, crop_width, 1])
    pixels = b.reshape(image, [batch * height * width, channels])
    first_rows = b.reshape(b.cast(checked(b, owners, batch), INT64) * height, [count, 1, 1, 1])

    def read(row: Value, column: Value) -> Value:
        indices = (first_rows + b.cast(row, INT64)) * width + b.cast(column, INT64)
        return b.gather(pixels, b.reshape(indices, indices.shape[:3]))

    if method == "nearest":
        crops = b.cast(read(rounded(b, y), rounded(b, x)), FLOAT32)
    else:
        above, before = b.Floor(y), b.Floor(x)
        upper, lower = (lerp(b, read(row, before), read(row, b.Ceil(x)), x - before) for row in (above, b.Ceil(y)))
        crops = lerp(b, upper, lower, y - above)
    return b.Where(y_inside & x_inside, crops, extrapolation_value)


def _samples(b: Builder, start: Value, stop: Value, size: Dim, shape: list[Dim]) -> tuple[Value, Value]:
    """Evenly spaced coordinates along one side of each box, with 0 for those outside the image, and which are in it."""
    count, last = product(shape), b.const(size - 1, FLOAT32)
    if count > 1:
        at = start * last + b.reshape(b.arange(count, FLOAT32), shape) * ((stop - start) * last / (count - 1))
    else:
        at = (start + stop) * 0.5 * last
    inside = (at >= 0) & (at <= last)
    return b.Where(inside, at, 0), inside


def _suppress(b: Builder, boxes: Value, scores: Value, limit: Static, overlap: Value, floor: Value) -> Value:
    """The int64 indices of the boxes that survive."""
    count = _box_count(boxes, scores)
    require(limit.rank == overlap.rank == floor.rank == 0, "the size limit and the thresholds must be scalars")
    require(limit.item() >= 0, f"needs a size limit of 0 or more, got {limit.item()}")
    valid = (overlap >= 0) & (overlap <= 1)
    b.guard(valid)
    if boxes.empty:
        return b.dims([])
    guard_finite(b, boxes)
    kept = b.unknown_size()
    triples = b.op(
        "NonMaxSuppression",
        b.reshape(boxes, [1, count, 4]),
        b.reshape(scores, [1, 1, count]),
        b.dims([limit.item()]),
        b.reshape(b.Where(valid, overlap, 0), [1]),
        b.reshape(floor, [1]),
        shape=[kept, 3],
        dtype=INT64,
    )
    return b.gather(triples, b.const(2, INT64), 1)


def _padded(b: Builder, x: Value, limit: Static, pad: bool) -> Value:
    return b.pad(x, [(0, limit.item() - x.size)]) if pad else x


@translates("NonMaxSuppression", sized_by_data=True)
def suppression(b: Builder, boxes: Value, scores: Value, limit: Static, *, iou_threshold: float) -> Value:
    return suppression_v2(b, boxes, scores, limit, b.const(iou_threshold, FLOAT32))


@translates("NonMaxSuppressionV2", sized_by_data=True)
def suppression_v2(b: Builder, boxes: Value, scores: Value, limit: Static, overlap: Value) -> Value:
    return suppression_v3(b, boxes, scores, limit, overlap, b.const(np.finfo(FLOAT32).min))


@translates("NonMaxSuppressionV3", sized_by_data=True)
def suppression_v3(b: Builder, boxes: Value, scores: Value, limit: Static, overlap: Value, floor: Value) -> Value:
    return b.cast(_suppress(b, boxes, scores, limit, overlap, floor), INT32)


@translates("NonMaxSuppressionV4", sized_by_data=True)
def suppression_v4(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Static,
    overlap: Value,
    floor: Value,
    *,
    pad_to_max_output_size: bool,
) -> list[Value]:
    indices = suppression_v3(b, boxes, scores, limit, overlap, floor)
    return [_padded(b, indices, limit, pad_to_max_output_size), b.const(indices.size, INT32)]


@translates("NonMaxSuppressionV5", sized_by_data=True)
def suppression_v5(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Static,
    overlap: Value,
    floor: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool,
) -> list[Value]:
    if sigma.constant is not None and sigma.constant.any():
        raise Unsupported(f"soft suppression (soft_nms_sigma={sigma.constant}) is not translated")
    require(sigma.rank == 0, f"needs a scalar sigma, got shape {list(sigma.shape)}")
    b.guard(b.Equal(sigma, 0))
    indices = suppression_v3(b, boxes, scores, limit, overlap, floor)
    padded = [_padded(b, x, limit, pad_to_max_output_size) for x in (indices, b.gather(scores, indices))]
    return [*padded, b.const(indices.size, INT32)]
