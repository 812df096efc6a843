"""Linear algebra for `Tensor`, with NumPy's answers on NumPy and TensorFlow.

Matrices are the last two axes; any before them are a batch. Factorizations run in double precision, as NumPy's do.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.linalg import LinAlgError

from .tensor import arithmetic, arrays, reductions
from .tensor.arrays import Array, Axis, DType, api, array, cast, dtype_of, is_tf
from .tensor.reductions import reduce
from .tensor.wrapper import Tensor, operation, unwrapped, wrap

__all__ = ["LinAlgError", "cholesky", "cholesky_inverse", "inv", "lstsq", "norm", "pinv", "svd"]


class SVDResult(NamedTuple):
    """The factors of `U @ diag(S) @ Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


@operation
def norm(a: Any, ord: float | str | None = None, axis: Axis = None, keepdims: bool = False) -> Array:
    """A vector norm over one axis, or a matrix norm over two."""
    a = array(a)
    x = reductions.as_inexact(a)
    axes = arrays.normalize_axes(axis, len(a.shape))
    if (ord is None and (axis is None or len(axes) in (1, 2))) or (ord in ("fro", "f") and len(axes) == 2):
        result = _vector_norm(abs(x), 2, axes)
    elif len(axes) == 1 and ord is not None and not isinstance(ord, str):
        result = _vector_norm(abs(x), float(ord), axes)
    elif len(axes) == 2:
        result = _matrix_norm(x, ord, *axes)
    else:
        raise ValueError(f"no norm has ord={ord!r} over {len(axes)} axes; vectors take a number, matrices have 2 axes")
    shape = [1 if i in axes else n for i, n in enumerate(arrays.shape_of(a)) if keepdims or i not in axes]
    return cast(arrays.reshape(result, shape), _real(arrays.inexact(dtype_of(a))))


def _vector_norm(size: Array, ord: float, axes: tuple[int, ...]) -> Array:
    """The norm of values that are not negative, with the axes kept."""
    if ord == np.inf:  # Of nothing, it is 0.
        return reduce("max" if arrays.count(size, axes) else "sum", size, axes, True)
    if ord == -np.inf:
        return reduce("min", size, axes, True)
    if ord in (0, 1):
        return reduce("sum", size if ord else cast(size != 0, size.dtype), axes, True)
    if ord == 2:
        return api(size).sqrt(reduce("sum", size * size, axes, True))
    return reduce("sum", size**ord, axes, True) ** (1 / ord)


def _matrix_norm(x: Array, ord: float | str | None, rows: int, columns: int) -> Array:
    if ord in (2, -2, "nuc"):
        values = _svd(_matrices(arrays.moveaxis(x, (rows, columns), (-2, -1)))[0], compute_uv=False)
        return _vector_norm(values, 1 if ord == "nuc" else np.inf if ord == 2 else -np.inf, (len(values.shape) - 1,))
    if ord in (1, -1, np.inf, -np.inf):
        inner, outer = (rows, columns) if ord in (1, -1) else (columns, rows)
        return _vector_norm(reduce("sum", abs(x), inner, True), np.inf if ord in (1, np.inf) else -np.inf, (outer,))
    raise ValueError(f"ord is {ord!r}; for matrices choose 'fro', 'nuc', 1, -1, 2, -2, inf or -inf")


@operation
def cholesky(a: Any, upper: bool = False) -> Array:
    """The lower (or upper) Cholesky factor. Only that triangle of `a` is read."""
    x, dtype = _matrices(a, square=True)
    x = _lower(_adjoint(x) if upper else x)
    if is_tf(x):  # TensorFlow reports failure by filling the triangle with NaN.
        factor = _lower(tf.linalg.cholesky(x))
        arrays.require(_has_nan(x) | ~_has_nan(factor), LinAlgError("Matrix is not positive definite"))
    else:
        factor = np.linalg.cholesky(x)
    return cast(_adjoint(factor) if upper else factor, dtype)


@operation
def cholesky_inverse(a: Any, upper: bool = False) -> Array:
    """The inverse of the matrix whose lower (or upper) Cholesky factor is `a`. Only that triangle is read."""
    x, dtype = _matrices(a, square=True)
    inverse = _inv(_lower(_adjoint(x) if upper else x))
    return cast(_adjoint(inverse) @ inverse, dtype)


@operation
def inv(a: Any) -> Array:
    x, dtype = _matrices(a, square=True)
    return cast(_inv(x), dtype)


@operation
def pinv(a: Any, rcond: float | None = None) -> Array:
    """The pseudo-inverse. Singular values up to `rcond` (default 1e-15) times the largest count as zero."""
    x, dtype = _matrices(a)
    left, right = _pinv_factors(x, 1e-15 if rcond is None else rcond)
    return cast(left @ right, dtype)


@operation
def lstsq(a: Any, b: Any, rcond: float | None = None) -> Array:
    """The `x` of least norm among those that minimize the norm of `a @ x - b`.

    Singular values up to `rcond` times the largest count as zero. The default is float64's eps times the longer side.
    """
    a, b = arrays.promote(*arrays.arrays(a, b))
    x, dtype = _matrices(a)
    vector = len(b.shape) == 1
    y, _ = _matrices(b[:, None] if vector else b)
    if x.shape[-2] != y.shape[-2]:
        raise LinAlgError(f"shapes are {a.shape} and {b.shape}; they need the same number of rows")
    eps = float(np.finfo(np.float64).eps)
    rcond = eps * max(x.shape[-2], x.shape[-1]) if rcond is None else eps if rcond < 0 else rcond
    left, right = _pinv_factors(x, rcond)
    solution = left @ arithmetic.matmul(right, y)
    return cast(solution[..., 0] if vector else solution, dtype)


@unwrapped
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """An `SVDResult` of `U, S, Vh`, or only `S` without `compute_uv`. The vectors' signs may differ by backend."""
    x, dtype = _matrices(a)
    if not compute_uv:
        return wrap(cast(_svd(x, compute_uv=False), _real(dtype)))
    u, s, vh = _svd(x, full_matrices)
    return SVDResult(wrap(cast(u, dtype)), wrap(cast(s, _real(dtype))), wrap(cast(vh, dtype)))


def _matrices(a: Any, square: bool = False) -> tuple[Array, DType]:
    """`a` in double precision, and the type of its results."""
    a = array(a)
    if len(a.shape) < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise LinAlgError(f"needs {'square ' if square else ''}matrices, got shape {a.shape}")
    dtype = arrays.inexact(dtype_of(a))
    return cast(a, np.complex128 if dtype.kind == "c" else np.float64), dtype


def _real(dtype: DType) -> DType:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _adjoint(x: Array) -> Array:
    return api(x).conj(arrays.moveaxis(x, -1, -2))


def _lower(x: Array) -> Array:
    return tf.linalg.band_part(x, -1, 0) if is_tf(x) else np.tril(x)


def _has_nan(x: Array) -> Array:
    return reduce("any", x != x, (-2, -1), True)


def _inv(x: Array) -> Array:
    if not is_tf(x):
        return np.linalg.inv(x)
    has_nan = _has_nan(x)  # TensorFlow would call these singular; NumPy answers NaN.
    try:
        inverse = tf.linalg.inv(tf.where(has_nan, tf.eye(tf.shape(x)[-1], dtype=x.dtype), x))
    except tf.errors.InvalidArgumentError as error:
        raise LinAlgError("Singular matrix") from error
    return tf.where(has_nan, tf.constant(np.nan, x.dtype), inverse)


def _svd(x: Array, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    # On such input TensorFlow answers NaN, and LAPACK may answer NaN, raise or never return.
    arrays.require(abs(x) < np.inf, LinAlgError("SVD did not converge: the input has NaN or inf"))
    if not is_tf(x):
        return np.linalg.svd(x, full_matrices) if compute_uv else np.linalg.svd(x, compute_uv=False)
    if not compute_uv:
        return tf.math.real(tf.linalg.svd(x, compute_uv=False))
    s, u, v = tf.linalg.svd(x, full_matrices)
    return u, tf.math.real(s), _adjoint(v)


def _pinv_factors(x: Array, rcond: float) -> tuple[Array, Array]:
    """Two matrices whose product is the pseudo-inverse."""
    u, s, vh = _svd(x)
    kept = s > float(rcond) * s[..., :1]
    scale = cast(kept, s.dtype) / api(s).where(kept, s, api(s).ones_like(s))
    return _adjoint(vh) * cast(scale, x.dtype)[..., None, :], _adjoint(u)
