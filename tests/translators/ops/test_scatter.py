import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, Const, check, checking, floats, ints
from support.movement import i32, i64, integers, shapes, tensors

R = tf.raw_ops

REPEATED = i32([[1], [3], [1]])
NANS = {"tensor": np.float32([np.nan, 1, 2]), "indices": i32([[0], [1]]), "updates": np.float32([1, np.nan])}

CASES = [
    Case("XlaDynamicUpdateSlice", input=floats(2, 6, 3), update=floats(2, 2, 3), indices=i32([0, 3, 0])),
    Case("XlaDynamicUpdateSlice", input=ints(4, 5), update=ints(2, 3), indices=i64([-2, 9])),
    Case("XlaDynamicUpdateSlice", input=floats(3), update=floats(3, seed=1), indices=i32([1])),
    Case("XlaDynamicUpdateSlice", input=floats(3, 2), update=floats(0, 2), indices=i32([1, 0])),
    Case("XlaDynamicUpdateSlice", input=floats(3), update=floats(4), indices=i32([0])),
    Case(R.ScatterNd, indices=i64([[1], [1]]), updates=floats(2), shape=i64([3])),
    Case(R.ScatterNd, indices=[[1, 0], [0, 2]], updates=floats(2, 2), shape=[2, 3, 2]),
    Case(R.ScatterNd, indices=REPEATED, updates=np.ones(3, bool), shape=[4]),
    Case(R.ScatterNd, indices=i32([[-1]]), updates=floats(1), shape=[3]),
    Case(R.ScatterNd, indices=ints(0, 1), updates=floats(0, 2), shape=[3, 2]),
    Case(R.ScatterNd, indices=i32([1]), updates=floats(1), shape=[3]),
    Case(R.TensorScatterUpdate, tensor=floats(4, 2), indices=REPEATED, updates=floats(3, 2)),
    Case(R.TensorScatterUpdate, tensor=floats(4, 2), indices=i32([[0, 2]]), updates=floats(1)),
    Case(R.TensorScatterUpdate, tensor=floats(4, 2), indices=i32([[0]]), updates=floats(1, 3)),
    Case(R.TensorScatterAdd, tensor=floats(4, 2), indices=REPEATED, updates=floats(3, 2)),
    Case(R.TensorScatterSub, tensor=ints(4, dtype=np.uint8), indices=REPEATED, updates=ints(3, dtype=np.uint8)),
    Case(R.TensorScatterMin, tensor=floats(4, 2), indices=REPEATED, updates=floats(3, 2)),
    Case(R.TensorScatterMax, tensor=ints(4, 2), indices=REPEATED, updates=ints(3, 2)),
    # Large enough for ONNX Runtime to use several threads.
    Case(R.ScatterNd, indices=ints(200_000, 1, low=0, high=3), updates=ints(200_000), shape=[3]),
    Case(R.ScatterNd, indices=ints(4000, 1, low=0, high=3), updates=ints(4000, 64), shape=[3, 64]),
    Case(R.TensorScatterUpdate, tensor=ints(3, 64), indices=ints(4000, 1, low=0, high=3), updates=ints(4000, 64)),
    Case(R.TensorScatterMin, **NANS, guarded=True),
    Case(R.TensorScatterMax, **NANS, guarded=True),
    Case(
        R.SparseToDense,
        sparse_indices=i32([[0, 1], [1, 0]]),
        output_shape=[2, 3],
        sparse_values=floats(2),
        default_value=7.0,
    ),
    Case(R.SparseToDense, sparse_indices=i32(1), output_shape=[3], sparse_values=True, default_value=False),
    Case(R.SparseToDense, sparse_indices=i32([2, 1]), output_shape=[3], sparse_values=1, default_value=0),
    Case(R.SparseToDense, sparse_indices=i32([1, 3]), output_shape=[3], sparse_values=1, default_value=0),
    Case(
        R.SparseToDense,
        sparse_indices=i32([2, 1, 2]),
        output_shape=[3],
        sparse_values=ints(3),
        default_value=0,
        validate_indices=False,
    ),
    Case(R.InvertPermutation, x=i32([2, 0, 3, 1])),
    Case(R.InvertPermutation, x=[1, 2, 0]),
    Case(R.InvertPermutation, x=i64([1, 1, 0])),
    Case(R.InvertPermutation, x=i32([-1, 0])),
]
test_case = checking(CASES)


@given(st.data(), st.sampled_from(["Update", "Add", "Sub", "Min", "Max"]), st.booleans())
def test_tensor_scatter(data, kind, constant):
    x = data.draw(tensors(shapes(1), ["float32", "float64", "int32", "int64", "int8", "uint8"]))
    depth, batch = data.draw(st.integers(1, x.ndim)), data.draw(shapes(1, 2))
    indices = integers(data.draw, [*batch, depth], 0, 9) % np.maximum(i32(x.shape[:depth]), 1)
    updates = data.draw(tensors([*batch, *x.shape[depth:]], [x.dtype]))
    guarded = None if kind in ("Min", "Max") and (np.isnan(x).any() or np.isnan(updates).any()) else False
    indices = Const(indices) if constant else indices
    check(Case(f"TensorScatter{kind}", tensor=x, indices=indices, updates=updates, guarded=guarded))
