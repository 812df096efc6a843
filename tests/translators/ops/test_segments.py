import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tfbridge
from support.bridge import bridged
from support.cases import Case, Const, check, checking, floats, ints
from tfbridge.translators.ops import segments
from tfbridge.translators.sizes.symbolic import hint

R = tf.raw_ops
INF = np.inf
ROWS, IDS, PICKS = floats(5, 2), np.int32([1, 1, 3, 3, 3]), np.int32([4, 0, 0, 2, 1])
DTYPES = st.sampled_from([np.float32, np.float64, np.int32, np.int64])


def unsorted(kind, data, ids, count, **options):
    return Case(f"UnsortedSegment{kind}", data=data, segment_ids=ids, num_segments=np.int32(count), **options)


def sparse(kind, indices=PICKS, ids=IDS, **arguments):
    return Case(f"SparseSegment{kind}", data=ROWS, indices=indices, segment_ids=ids, sums=1, **arguments)


def sparse_gradient(kind, indices=PICKS, ids=IDS):
    return Case(f"SparseSegment{kind}Grad", grad=floats(4, 2), indices=indices, segment_ids=ids, output_dim0=6, sums=1)


def sparse_product(indices, shape, dense, **attrs):
    indices = np.int64(indices).reshape(-1, 2)
    operands = {"a_indices": indices, "a_values": floats(len(indices)), "a_shape": np.int64(shape), "b": dense}
    return Case(R.SparseTensorDenseMatMul, **operands, **attrs, sums=1)


CASES = [
    *(unsorted(kind, ROWS, np.int32([2, -1, 0, 2, 2]), 4, sums=1) for kind in ("Sum", "Prod", "Max", "Min")),
    unsorted("Sum", np.float32([9]), np.int64([-1]), 3),
    unsorted("Sum", np.float32([9]), np.int64([3]), 3),
    unsorted("Sum", np.float32([9]), np.int64([-1]), 0),
    unsorted("Sum", np.float32([9]), np.int64([0]), 0),
    unsorted("Sum", np.float32([9]), np.int64([0]), -1),
    unsorted("Sum", np.float32([INF, np.nan, 1]), Const(np.int32([0, 1, 2])), 3),
    unsorted("Sum", floats(1, 0), np.int64([3]), 3),
    unsorted("Sum", ROWS, np.int32(1), 2),
    unsorted("Sum", ROWS, np.int32([0, 1]), 2),
    unsorted("Sum", np.int32([2**31 - 1, 7]), np.int32([0, 0]), 1),
    # Large enough for ORT to use its threads, with few ids for them to collide on.
    unsorted("Sum", np.ones((8192, 32), np.float32), ints(8192, low=0, high=3), 3),
    unsorted("Max", np.float32([-INF, INF]), np.int32([0, 1]), 3),
    *(
        unsorted(kind, np.array([-INF, INF, 1], dtype), np.int32([0, 1, 3]), 4)
        for kind in ("Max", "Min")
        for dtype in (np.float16, ml_dtypes.bfloat16)
    ),
    Case(R.SegmentMin, data=np.float16([INF] * 3), segment_ids=np.int32([0, 2, 2])),
    unsorted("Max", np.float32([np.nan, 1]), np.int32([0, 0]), 1, guarded=True),
    *(Case(f"Segment{kind}", data=ROWS, segment_ids=IDS, sums=1) for kind in ("Sum", "Prod", "Max", "Min", "Mean")),
    Case(R.SegmentMax, data=np.float32([-INF] * 3), segment_ids=np.int32([0, 2, 2])),
    Case(R.SegmentMean, data=np.int32([-3, -4]), segment_ids=np.int64([0, 0])),
    Case(R.SegmentSum, data=ROWS, segment_ids=PICKS),
    Case(R.SegmentSum, data=floats(2), segment_ids=np.int32([-1, 0])),
    Case(R.SegmentSum, data=floats(0, 2), segment_ids=ints(0)),
    Case(R.SegmentSum, data=floats(5, 0), segment_ids=IDS),
    *(sparse(kind) for kind in ("Sum", "Mean", "SqrtN")),
    *(sparse(f"{kind}WithNumSegments", num_segments=np.int32(6)) for kind in ("Sum", "Mean", "SqrtN")),
    *(sparse_gradient(kind) for kind in ("Sum", "Mean", "SqrtN")),
    sparse("Sum", indices=PICKS - 1),
    sparse("Sum", indices=PICKS + 1),
    sparse("MeanWithNumSegments", num_segments=3),
    sparse("MeanWithNumSegments", indices=ints(0), ids=ints(0), num_segments=3),
    sparse_gradient("Mean", ids=IDS + 1),
    sparse_gradient("Mean", indices=PICKS + 2),
    Case(R.Bincount, arr=np.int32([[1, 1], [9, 0]]), size=np.int32(3), weights=ints(0)),
    Case(R.Bincount, arr=PICKS, size=5, weights=floats(5), sums=1),
    Case(R.Bincount, arr=PICKS - 1, size=5, weights=floats(0)),
    Case(R.Bincount, arr=PICKS, size=0, weights=floats(0)),
    Case(R.DenseBincount, input=ints(3, 9, low=0), size=np.int32(6), weights=floats(3, 9), sums=1),
    Case(R.DenseBincount, input=ints(3, 9, low=0), size=6, weights=floats(0), binary_output=True),
    Case(R.DenseBincount, input=ints(3, 9), size=6, weights=floats(0)),
    sparse_product([[0, 1], [2, 0], [0, 1]], [3, 2], floats(2, 4)),
    sparse_product([[0, 1], [2, 0]], [3, 2], floats(4, 3), adjoint_a=True, adjoint_b=True),
    sparse_product([], [3, 2], floats(2, 4)),
    sparse_product([[3, 1]], [3, 2], floats(2, 4)),
    sparse_product([[0, -1]], [3, 2], floats(2, 4)),
    sparse_product([[0, 1]], [3, 2], floats(3, 4)),
]
test_case = checking(CASES)


@given(st.data(), st.sampled_from(["Sum", "Prod", "Max", "Min"]), hnp.array_shapes(min_dims=0, min_side=0), DTYPES)
def test_any_unsorted_ids(data, kind, shape, dtype):
    ids = data.draw(hnp.arrays(np.int32, shape[: data.draw(st.integers(0, 2))], elements=st.integers(-1, 3)))
    check(unsorted(kind, ints(*shape, dtype=dtype, low=-2, high=3), ids, data.draw(st.integers(3, 5))))


@given(
    st.sampled_from(["Sum", "Prod", "Max", "Min", "Mean"]),
    st.lists(st.integers(0, 6), max_size=8).map(sorted),
    hnp.array_shapes(min_dims=0, max_dims=2, min_side=0),
    DTYPES,
)
def test_any_sorted_ids(kind, ids, shape, dtype):
    check(Case(f"Segment{kind}", data=ints(len(ids), *shape, dtype=dtype), segment_ids=np.int64(ids)))


LARGE = {
    "product": sparse_product(ints(203, 2, low=0, high=5), [5, 5], floats(5, 4)),
    "unsorted": unsorted("Max", floats(203, 4), ints(203, low=-1, high=5), 5),
    "sorted": Case(R.SegmentMean, data=floats(203, 4), segment_ids=np.sort(ints(203, low=0, high=5)), sums=1),
    "picked": sparse("SqrtNWithNumSegments", ints(403, low=0, high=5), np.sort(ints(403, low=0)), num_segments=10),
    "gradient": sparse_gradient("Mean", ints(403, low=0, high=6), np.sort(ints(403, low=0, high=4))),
}


@pytest.mark.parametrize("name", LARGE)
def test_many_rows_are_combined_in_parts(name, monkeypatch):
    sizes, scatter = [], segments.scatter_rows

    def measure(b, x, ids, rows, reduction):
        sizes.extend([hint(rows.size)] * (rows.rank > 1))
        return scatter(b, x, ids, rows, reduction)

    monkeypatch.setattr("tfbridge.translators.tuning.SEGMENT_PART", 64)
    monkeypatch.setattr(segments, "scatter_rows", measure)
    check(LARGE[name])
    assert 0 < max(sizes) < 128  # Of more than 800.


def test_a_large_sparse_product_is_left_to_tensorflow_by_default():
    def layer(indices, values, x):
        return R.SparseTensorDenseMatMul(a_indices=indices, a_values=values, a_shape=[9000, 9000], b=tf.tanh(x @ w))

    w, specs = floats(64, 64), [tf.TensorSpec([None, 2], tf.int64), tf.TensorSpec([None]), tf.TensorSpec([9000, 64])]
    with bridged(policy="auto", min_cluster_size=2):
        report = tfbridge.explain(layer, *specs)
    assert len(report.clusters) == 1 and "several times faster" in report.declined[0].reason
