import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, Const, check, checking, complexes, floats
from support.movement import REAL, i32, i64, integers, shapes, tensors

R = tf.raw_ops

MASKS = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"]


def bounds(begin, end, strides, **masks):
    return {"begin": i32(begin), "end": i32(end), "strides": i32(strides), **masks}


CASES = [
    Case(R.Slice, input=floats(4, 5), begin=i32([1, 2]), size=i32([-1, 2])),
    Case(R.Slice, input=complexes(4), begin=i64([4]), size=i64([0])),
    Case(R.Slice, input=floats(3), begin=i64([1]), size=i64([5])),
    Case(R.Slice, input=floats(3), begin=i32([-1]), size=i32([1])),
    Case(R.Slice, input=floats(3), begin=i32([2]), size=i32([-2])),
    Case(R.Slice, input=Const(floats(9, 2)), begin=i32([2, 0]), size=i32([3, -1])),
    Case(R.StridedSlice, input=floats(4), **bounds([3], [2**31 - 1], [-1])),
    Case(R.StridedSlice, input=floats(4), **bounds([-9], [0], [-1], end_mask=1)),
    Case(R.StridedSlice, input=floats(6, 7), **bounds([4], [0], [-1], end_mask=1)),
    Case(R.StridedSlice, input=floats(6, 7), **bounds([0, 0], [0, 1], [1, -2], begin_mask=3, end_mask=1)),
    Case(R.StridedSlice, input=floats(2, 3, 4), **bounds([0, -1], [0, 0], [1, 1], ellipsis_mask=1, shrink_axis_mask=2)),
    Case(R.StridedSlice, input=floats(), **bounds([0], [0], [1], new_axis_mask=1)),
    Case(R.StridedSlice, input=floats(3), **bounds([3], [4], [1], shrink_axis_mask=1)),
    Case(R.StridedSlice, input=floats(3), **bounds([0], [2], [0])),
    Case(R.StridedSlice, input=floats(3), **bounds([0, 0], [1, 1], [1, 1])),
    Case(R.StridedSliceGrad, shape=i32([7, 3]), dy=floats(3), **bounds([5, 1], [0, 2], [-2, 1], shrink_axis_mask=2)),
    Case(R.StridedSliceGrad, shape=i32([7]), dy=floats(1), **bounds([2], [7], [2**30])),
    Case(R.StridedSliceGrad, shape=i32([7]), dy=floats(3), **bounds([0], [2], [1])),
    Case(R.TensorStridedSliceUpdate, input=floats(5, 3), value=floats(2, 3), **bounds([1], [3], [1])),
    Case(R.TensorStridedSliceUpdate, input=floats(5, 3), value=floats(), **bounds([0, 1], [5, 3], [2, 1])),
    Case(R.TensorStridedSliceUpdate, input=floats(5, 3), value=floats(4, 3), **bounds([1], [3], [1])),
]
test_case = checking(CASES)


@given(st.data())
def test_any_masks(data):
    x = data.draw(tensors(shapes(0, 4)))
    count = data.draw(st.integers(0, x.ndim + 1))
    begin, end = (integers(data.draw, [count], -6, 6) for _ in range(2))
    strides = data.draw(st.lists(st.sampled_from([1, -1, 2, -3]), min_size=count, max_size=count))
    masks = {name: data.draw(st.just(0) | st.integers(0, 2**count)) for name in MASKS}
    masks["ellipsis_mask"] &= -masks["ellipsis_mask"]
    check(Case(R.StridedSlice, input=x, **bounds(begin, end, strides, **masks)))


@given(st.data())
def test_writing_to_a_slice(data):
    x = data.draw(tensors(shapes(1, 3), REAL))
    ends = st.none() | st.integers(-5, 5)
    index = [data.draw(st.builds(slice, ends, ends, st.sampled_from([1, 1, -1, 2, -2]))) for _ in x.shape]
    arguments = bounds(
        [part.start or 0 for part in index],
        [part.stop or 0 for part in index],
        [part.step for part in index],
        begin_mask=sum(1 << axis for axis, part in enumerate(index) if part.start is None),
        end_mask=sum(1 << axis for axis, part in enumerate(index) if part.stop is None),
    )
    part = data.draw(tensors(x[tuple(index)].shape, [x.dtype]))
    check(Case(R.StridedSliceGrad, shape=i32(x.shape), dy=part, **arguments))
    check(Case(R.TensorStridedSliceUpdate, input=x, value=part, **arguments))
