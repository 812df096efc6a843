"""Ops on bounding boxes: cropping them out of images, and non-max suppression."""

import numpy as np

from ..basics.dtypes import FLOAT32, INT32, INT64
from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Static, Value
from ..sizes.symbolic import Dim, minimum, product
from .data_guards import guard_finite
from .indexing import checked, scatter_rows
from .resizing import lerp, rounded
from .shape_operands import scalar, vector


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
    boxes, scores = b.reshape(boxes, [1, count, 4]), b.reshape(scores, [1, 1, count])
    return b.gather(_survivors(b, boxes, scores, limit.item(), overlap, floor), b.const(2, INT64), 1)


def _survivors(b: Builder, boxes: Value, scores: Value, limit: Dim, overlap: Value, floor: Value) -> Value:
    """ONNX's suppression: a row (image, class, box) for each survivor. Scores are by image, class and box."""
    valid = (overlap >= 0) & (overlap <= 1)
    b.guard(valid, "an overlap threshold from 0 to 1")
    if boxes.empty:
        return b.const(np.zeros((0, 3)), INT64)
    guard_finite(b, boxes)
    thresholds = b.reshape(b.Where(valid, overlap, 0), [1]), b.reshape(floor, [1])
    shape: list[Dim] = [b.unknown_size(), 3]
    return b.op("NonMaxSuppression", boxes, scores, b.dims([limit]), *thresholds, shape=shape, dtype=INT64)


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
    b.guard(b.Equal(sigma, 0), "a sigma of 0")
    indices = suppression_v3(b, boxes, scores, limit, overlap, floor)
    padded = [_padded(b, x, limit, pad_to_max_output_size) for x in (indices, b.gather(scores, indices))]
    return [*padded, b.const(indices.size, INT32)]


@translates("CombinedNonMaxSuppression")
def combined_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    class_limit: Static,
    total_limit: Static,
    overlap: Value,
    floor: Value,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Value]:
    require(boxes.rank == 4 and scores.rank == 3, f"needs boxes of rank 4 and scores of rank 3, got {boxes}, {scores}")
    (batch, count, classes), sets = scores.shape, boxes.shape[2]
    fits = boxes.shape[:2] == (batch, count) and boxes.shape[3] == 4 and (sets == 1 or sets == classes)
    require(fits, f"boxes {list(boxes.shape)} do not match scores {list(scores.shape)}")
    per_class, total = scalar(class_limit, "max_output_size_per_class"), scalar(total_limit, "max_total_size")
    require(per_class > 0 and total > 0, f"needs size limits of 1 or more, got {per_class} and {total}")
    require(overlap.rank == floor.rank == 0, "the thresholds must be scalars")
    if scores.empty:
        raise Unsupported(f"the scores of shape {list(scores.shape)} are empty")
    width, candidates = minimum(total, per_class * classes) if pad_per_class else total, classes * count
    boxes, scores = b.transpose(boxes, [0, 2, 1, 3]), b.transpose(scores, [0, 2, 1])
    kept = _surviving_scores(b, boxes, scores, per_class, overlap, floor)
    found = b.reduce("Sum", b.cast(kept > -np.inf, INT64), [1], keepdims=True)
    # TensorFlow sorts each unused place of a class too, as an empty box of class -1 with a score of -1.
    unused = b.const(minimum(per_class, count) * classes, INT64) - found
    blanks = b.Where(b.arange(width + 1) < unused, b.const(-1, FLOAT32), -np.inf)
    ranked = [([batch, width + 1], dtype) for dtype in (FLOAT32, INT64)]
    best, places = b.ops("TopK", b.concat([kept, blanks], 1), b.dims([width + 1]), outputs=ranked)
    is_box = (places < candidates) & (best > -np.inf)
    places = b.Min(places, candidates - 1)
    labels, images = places / count, b.unsqueeze(b.arange(batch), 1)
    if b.can_fall_back:  # TensorFlow's order among equal scores follows from its heap and its unstable sort.
        rivals = b.gather(b.reshape(scores, [batch * classes, count]), images * classes + labels)
        equals = b.reduce("Sum", b.cast(b.Equal(rivals, b.unsqueeze(best, 2)), FLOAT32), [2])
        following = b.pad(b.slice(best, {1: (1, width + 1)}), [(0, 0), (0, 1)], -np.inf)
        b.guard(~is_box | ((equals < 2) & (following < best)), "scores that do not tie")
    rows = images * (sets * count) + (places - labels * count if sets == 1 else places)
    corners = b.gather(b.reshape(boxes, [batch * sets * count, 4]), rows)
    corners = b.Clip(corners, 0, 1) if clip_boxes else corners
    shown = b.arange(width + 1) < found
    results = [
        b.Where(b.unsqueeze(shown & is_box, 2), corners, 0),
        b.Where(shown, best, 0),
        b.Where(shown, b.Where(is_box, b.cast(labels, FLOAT32), -1), 0),
    ]
    return [*(b.slice(each, {1: (0, width)}) for each in results), b.cast(b.flatten(b.Min(found, width)), INT32)]


def _surviving_scores(b: Builder, boxes: Value, scores: Value, limit: Dim, overlap: Value, floor: Value) -> Value:
    """For each image, the scores of every class in one row, with -inf for the boxes that do not survive."""
    (batch, classes, count), sets = scores.shape, boxes.shape[1]
    sharing = classes if sets == 1 else 1  # How many classes share a set of boxes.
    boxes, grouped = b.reshape(boxes, [batch * sets, count, 4]), b.reshape(scores, [batch * sets, sharing, count])
    triples = _survivors(b, boxes, grouped, limit, overlap, floor)
    group, label, box = (b.gather(triples, b.const(column, INT64), 1) for column in range(3))
    places, flat = (group * sharing + label) * count + box, b.flatten(scores)
    kept = scatter_rows(b, b.full(flat.shape, -np.inf, FLOAT32), places, b.gather(flat, places))
    return b.reshape(kept, [batch, classes * count])
