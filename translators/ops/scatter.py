"""Ops that write elements at given indices."""

from ..basics.dtypes import INT64
from ..basics.errors import require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Static, Value
from ..sizes.symbolic import product, same
from .data_guards import guard_no_nan
from .indexing import checked, flat_indices, require_strict_indices, scatter_rows
from .shape_operands import limit_rank, require_scalar, require_shape, sizes, vector


@translates("ScatterNd")
def scatter_nd(b: Builder, indices: Value, updates: Value, shape: Static, *, bad_indices_policy: str = "") -> Value:
    zeros = b.full(sizes(vector(shape, "shape"), "shape"), 0, updates.dtype)
    return _scatter(b, zeros, indices, updates, "add", bad_indices_policy)


def _register(op: str, reduction: str) -> None:
    @translates(op)
    def tensor_scatter(b: Builder, x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = "") -> Value:
        return _scatter(b, x, indices, updates, reduction, bad_indices_policy)


for _name, _reduction in {"Update": "none", "Add": "add", "Sub": "sub", "Min": "min", "Max": "max"}.items():
    _register(f"TensorScatter{_name}", _reduction)


def _scatter(b: Builder, x: Value, indices: Value, updates: Value, reduction: str, bad_indices_policy: str) -> Value:
    require_strict_indices(bad_indices_policy)
    require(x.rank and indices.rank > 1, f"needs a matrix of indices into a tensor, got {indices} and {x}")
    require(not x.empty or (indices.empty and updates.empty), f"writes to an empty tensor of shape {list(x.shape)}")
    depth = int(indices.shape[-1])
    require(1 <= depth <= x.rank, f"needs 1 to {x.rank} coordinates, got {depth}")
    limit_rank(depth, 7)
    indexed, inner = x.shape[:depth], x.shape[depth:]
    require_shape(updates.shape, indices.shape[:-1] + inner, "updates")
    rows = flat_indices(b, indices, indexed)
    updates = b.reshape(updates, [rows.size, *inner])
    if reduction == "sub":
        updates, reduction = 0 - updates, "add"
    elif reduction in ("min", "max"):
        # TensorFlow and ORT let a NaN win on different sides.
        guard_no_nan(b, x)
        guard_no_nan(b, updates)
    return b.reshape(scatter_rows(b, b.reshape(x, [product(indexed), *inner]), rows, updates, reduction), x.shape)


@translates("XlaDynamicUpdateSlice")
def dynamic_update_slice(b: Builder, x: Value, update: Value, starts: Value) -> Value:
    """Keras updates an attention cache with this. A start is moved as far as it takes for the update to fit."""
    require_shape(starts.shape, [x.rank], "indices")
    fits = update.rank == x.rank and all(part <= whole for part, whole in zip(update.shape, x.shape))
    require(fits, f"an update of shape {list(update.shape)} does not fit in {list(x.shape)}")
    depth = max((axis + 1 for axis in range(x.rank) if not same(update.shape[axis], x.shape[axis])), default=0)
    if not depth:
        return update
    rows = b.const(0, INT64)
    for start, part, whole in zip(b.split(b.cast(starts, INT64), [1] * x.rank, 0)[:depth], update.shape, x.shape):
        rows = b.unsqueeze(rows * whole, rows.rank) + (b.Clip(start, 0, whole - part) + b.arange(part))
    table, update = (b.reshape(each, [product(each.shape[:depth]), *x.shape[depth:]]) for each in (x, update))
    return b.reshape(scatter_rows(b, table, b.flatten(rows), update), x.shape)


@translates("SparseToDense")
def sparse_to_dense(
    b: Builder, indices: Value, output_shape: Static, values: Value, default: Value, *, validate_indices: bool
) -> Value:
    require(indices.rank <= 2, f"indices must have rank 2 or less, got shape {list(indices.shape)}")
    count, depth = (*indices.shape, 1, 1)[:2]
    shape = sizes(vector(output_shape, "output_shape", int(depth)), "output_shape")
    require(shape, "output_shape must not be empty")
    require_scalar(default, "default_value")
    if values.rank:
        require_shape(values.shape, [count], "sparse_values")
    rows = flat_indices(b, b.reshape(indices, [count, depth]), shape)
    if validate_indices and count > 1:
        b.guard(b.slice(rows, {0: (0, count - 1)}) < b.slice(rows, {0: (1, count)}), "indices in order")
    return b.reshape(scatter_rows(b, b.expand(default, [product(shape)]), rows, b.expand(values, [count])), shape)


@translates("InvertPermutation")
def invert_permutation(b: Builder, x: Value) -> Value:
    require(x.rank == 1, f"needs a vector, got shape {list(x.shape)}")
    inverse = scatter_rows(b, b.full(x.shape, -1, x.dtype), checked(b, x, x.size), b.arange(x.size, x.dtype))
    b.guard(inverse >= 0, "a permutation")  # A repeated element leaves a gap.
    return inverse
