import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from support.cases import Case, check, checking, floats, ints

R = tf.raw_ops
IMAGES = floats(2, 5, 7, 3)
# The second is the first flipped, the third overlaps them by exactly a half, and the last has no area.
BOXES = np.float32([[0, 0, 1, 1], [1, 1, 0, 0], [0, 0, 1, 0.5], [0.2, -0.3, 1.4, 0.1], [0.5, 0.5, 0.5, 0.5]])
SCORES = np.float32([0.9, 0.9, 0.5, -np.inf, np.nan])
OWNERS = np.int32([0, 1, 1, 0, 1])


def crop(size, boxes=BOXES, owners=OWNERS, image=IMAGES, **attrs):
    return Case(R.CropAndResize, image=image, boxes=boxes, box_ind=owners, crop_size=np.int32(size), **attrs)


def suppress(version, limit=4, overlap=0.5, floor=0.0, boxes=BOXES, scores=SCORES, **arguments):
    if version > 2:
        arguments["score_threshold"] = np.float32(floor)
    operands = {"boxes": boxes, "scores": scores, "max_output_size": np.int32(limit)}
    return Case(f"NonMaxSuppressionV{version}", **operands, iou_threshold=np.float32(overlap), **arguments)


def combine(sets=1, per_class=4, total=6, overlap=0.3, floor=0.0, scores=None, **options):
    return Case(
        R.CombinedNonMaxSuppression,
        boxes=floats(2, 9, sets, 4, low=-0.2, high=1.2),
        scores=floats(2, 9, 3, low=0, high=1) if scores is None else scores,
        max_output_size_per_class=per_class,
        max_total_size=total,
        iou_threshold=overlap,
        score_threshold=float(floor),
        **options,
    )


CASES = [
    crop([3, 4], extrapolation_value=-1.0),
    crop([1, 5], method="nearest"),
    crop([3, 3], image=ints(2, 4, 4, 1, dtype=np.uint8, low=0, high=256)),
    crop([3, 4], boxes=floats(0, 4), owners=ints(0)),
    crop([3, 4], owners=OWNERS + 1),
    crop([3, 4], owners=OWNERS - 1),
    crop([3, 4], boxes=BOXES + np.float32(np.inf)),
    crop([0, 4]),
    Case(R.NonMaxSuppression, boxes=BOXES, scores=SCORES, max_output_size=5, iou_threshold=0.4),
    suppress(2),
    suppress(2, overlap=1.5),
    suppress(3, floor=0.5),
    suppress(3, floor=1),
    suppress(3, floor=-np.inf, overlap=0),
    suppress(3, limit=0),
    suppress(3, limit=-1),
    suppress(3, boxes=floats(0, 4), scores=floats(0)),
    suppress(3, scores=floats(4)),
    suppress(4),
    suppress(4, pad_to_max_output_size=True),
    suppress(4, floor=1, pad_to_max_output_size=True),
    suppress(5, soft_nms_sigma=0.0),
    suppress(5, floor=1, soft_nms_sigma=0.0, pad_to_max_output_size=True),
    suppress(5, soft_nms_sigma=np.float32(0.5), guarded=True),
    suppress(5, soft_nms_sigma=0.5, declined="soft"),
    combine(),
    combine(sets=3, clip_boxes=False),
    combine(per_class=2, total=50, pad_per_class=True),
    combine(total=50, floor=0.5),
    combine(floor=2),
    combine(total=50, scores=floats(2, 9, 3), floor=-np.inf),
    combine(scores=np.round(floats(2, 9, 3)), guarded=True),
    combine(sets=2),
    combine(per_class=0),
    combine(overlap=1.5),
]
test_case = checking(CASES)


@given(st.tuples(*[st.integers(1, 12)] * 4), st.sampled_from(["bilinear", "nearest"]), st.data())
def test_any_crop(sizes, method, data):
    corners = st.sampled_from([0, 1, 0.5, 0.1, 0.3, 0.75, -0.2, 1.2]).map(np.float32)
    boxes = data.draw(hnp.arrays(np.float32, (5, 4), elements=corners, fill=st.nothing()))
    check(crop(sizes[2:], boxes=boxes, image=floats(2, *sizes[:2], 2), method=method, sums=1))


@given(
    st.integers(0, 60), st.integers(0, 40), st.sampled_from([0, 0.25, 1 / 3, 0.5, 1]), st.integers(-3, 2), st.booleans()
)
def test_any_boxes_with_ties(count, limit, overlap, floor, pad):
    boxes = ints(count, 4, dtype=np.float32, low=0, high=5, seed=limit) / np.float32(10 if pad else 1)
    scores = ints(count, dtype=np.float32, low=-2, high=4)
    check(suppress(5, limit, overlap, floor, boxes, scores, soft_nms_sigma=0.0, pad_to_max_output_size=pad))
