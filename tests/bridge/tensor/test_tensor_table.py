"""One table of calls, run on every backend and compared with NumPy: values, shapes, dtypes and errors."""

import operator
import warnings
from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from tfbridge import linalg, numeric
from tfbridge.tensor import Tensor

BF16 = np.dtype(ml_dtypes.bfloat16)
NAN, INF = np.nan, np.inf
NUMPY_2 = np.lib.NumpyVersion(np.__version__) >= "2.4.0"
PLACES = [("numpy", "CPU:0"), ("tensorflow", "CPU:0")]
if tf.config.list_physical_devices("GPU"):
    PLACES.append(("tensorflow", "GPU:0"))
ERRORS = (np.linalg.LinAlgError, np.exceptions.AxisError, IndexError, OverflowError, TypeError, ValueError)


@dataclass
class Case:
    """`function` gets each ndarray as a Tensor. The oracle defaults to NumPy's function of that name."""

    function: object
    args: tuple
    kwargs: dict
    oracle: object


def case(function, *args, oracle=None, **kwargs):
    home = {linalg.__name__: np.linalg, numeric.__name__: np}.get(".".join(function.__module__.split(".")[:2]))
    return Case(function, args, kwargs, oracle or (getattr(home, function.__name__) if home else function))


def values(*shape, dtype="f4"):
    rng = np.random.default_rng(sum(shape))
    x = rng.normal(size=shape) * 4
    if np.dtype(dtype).kind == "c":
        x = x + 1j * rng.normal(size=shape)
    return np.asarray(x > 0 if dtype == "?" else abs(x) if np.dtype(dtype).kind == "u" else x).astype(dtype)


def positive_definite(*shape, dtype="f4"):
    x = values(*shape, dtype=dtype)
    return x @ np.conj(np.swapaxes(x, -1, -2)) + np.eye(shape[-1], dtype=dtype)


def assign(x, key, value):
    x[key] = value
    return x


def masked(function):
    def oracle(x, mask, **kwargs):
        result = function(np.ma.array(x, mask=np.broadcast_to(mask, x.shape)), **kwargs)
        return np.ma.filled(result, 0).astype(np.mean(x).dtype)

    return oracle


def through_float32(function):
    """The oracle for 16-bit floats, which are computed in float32 and rounded once."""

    def oracle(*args, **kwargs):
        result = function(*(x.astype("f4") if isinstance(x, np.ndarray) else x for x in args), **kwargs)
        return result.astype(args[0].dtype) if np.asarray(result).dtype == "f4" else result

    return oracle


def descending(x, descending):
    ranks = np.unique(x, return_inverse=True)[1]
    return np.argsort(-ranks, kind="stable")


def svd_product(a, full_matrices):
    u, s, vh = linalg.svd(a, full_matrices)
    rows, columns, rank = *a.shape[-2:], s.shape[-1]
    assert (u.shape[-1], vh.shape[-2]) == ((rows, columns) if full_matrices else (rank, rank))
    return (u[..., :rank] * s[..., None, :]) @ vh[..., :rank, :]


def solution(a, b):
    return np.linalg.lstsq(a, b, rcond=None)[0]


def raises(error):
    def oracle(*args, **kwargs):
        raise error

    return oracle


A = np.array
X, MASK = values(2, 3, 4), values(2, 3, 4, dtype="?")
EMPTY = values(0, 3)
SPECIAL = A([NAN, -INF, -7.5, -1, -0.0, 0, 0.1, 0.5, 1, 2.5, 3, INF, -NAN])
WITH_NAN = np.where(np.arange(120).reshape(3, 40) == 57, np.float32(NAN), values(3, 40))
DEFICIENT = A([[1.0, 2, 3], [2, 4, 6], [1, 0, 1], [3, 2, 5]])
DTYPES = ["?", "u1", "i1", "i4", "i8", "u8", "f2", "f4", "f8"]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.pow]
IN_PLACE = [operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ifloordiv, operator.ipow]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
BINARY = [*ARITHMETIC, *COMPARISONS, numeric.maximum, numeric.minimum, numeric.logical_or, numeric.isclose]
UNARY = [operator.neg, numeric.abs, numeric.ceil, numeric.log2, numeric.zeros_like, numeric.ones_like, numeric.argsort]
REDUCTIONS = [numeric.all, numeric.any, numeric.count_nonzero, numeric.max, numeric.min, numeric.sum]
REDUCTIONS += [numeric.mean, numeric.var, numeric.median]
PAIRS = [(d, d) for d in DTYPES] + [("u1", "i1"), ("i4", "f4"), ("f2", "i1"), ("?", "f4"), ("u8", "i8"), ("f4", "f8")]
S = np.s_
KEYS = [
    *[0, -1, 2, (), ..., None, S[1, 2, 3], S[0, 0, 0, 0], S[..., ...], S[::-1], S[:, 5:], S[:, -9:9:2, 3:0:-2]],
    *[S[..., -9::-1], S[::0], S[None, ..., None, 1], True, False, S[0, True], [], [1, 0, 1], A([-1, 0], "i1"), [2]],
    *[A([0.5]), 0.5, A(1), MASK, MASK[..., 0], S[:, MASK[0]], S[..., MASK[0, 0]], MASK[0], np.zeros(2, bool)],
    *[S[[0, 1], :, [1, 2]], S[:, [0, 1], [1, 2]], S[0, :, [1, 2]], S[:, [[0], [2]], [1, -1]], S[:, [0, 1], None, 1]],
    *[S[:, [0, 1], ..., [1, 2]], S[[0, 1], [0, 1, 2]], S[[True, False], ::-1, [1, 3]], S[None, :, [2, 2], ::-2]],
]

# fmt: off
CASES = [
    # Operators
    *[case(f, values(2, 3, dtype=a), values(3, dtype=b)) for f in BINARY for a, b in PAIRS],
    *[case(f, SPECIAL[:, None].astype(d), SPECIAL.astype(d)) for f in BINARY for d in ("f4", "f8")],
    *[case(f, values(3), values(4)) for f in BINARY],
    *[case(f, EMPTY, values(3)) for f in BINARY],
    *[case(f, values(3, dtype="c8"), values(3)) for f in (*ARITHMETIC, operator.eq, numeric.isclose)],
    *[case(f, A([-7, 7, 0, np.iinfo(d).min], d)[:, None], A([-2, -1, 0, 2], d))
      for f in (operator.floordiv, operator.truediv) for d in ("i1", "i4", "i8")],
    *[case(f, A([2**63 - 1, -1]), A([2**63, 2**64 - 1], "u8")) for f in COMPARISONS if NUMPY_2],
    case(operator.pow, A([-2, 3]), A([3, 30])),
    case(operator.pow, A([0, 2, 3], "u8"), A([2**63, 2**63, 2**64 - 1], "u8")),
    case(numeric.power, X, 2), case(numeric.multiply, X, 0.1),
    *[case(f, values(3, dtype=a), abs(values(3, dtype=b)))
      for f in IN_PLACE for a, b in [("f4", "f8"), ("i4", "u1"), ("i4", "f4"), ("u1", "i1")]],
    case(operator.iadd, values(3), values(2, 3)), case(operator.imatmul, values(2, 3), values(3, 3)),
    *[case(operator.matmul, values(2, 3, dtype=a), values(3, 2, dtype=b)) for a, b in PAIRS],
    *[case(numeric.matmul, values(*a), values(*b)) for a, b in [
        ((3,), (3,)), ((3,), (2, 3, 4)), ((2, 1, 3), (3,)), ((2, 1, 2, 3), (4, 3, 1)), ((2, 0), (0, 3)), ((), (3,)),
        ((2, 3), (2, 3))]],
    # Python scalars
    *[case(f, *pair) for f in (*ARITHMETIC, operator.lt, operator.eq) for d in ("?", "u1", "i4", "f4")
      for s in (3, -300, 0.1) for pair in [(values(3, dtype=d), s), (s, values(3, dtype=d))] if NUMPY_2],
    case(operator.mul, values(3), 1j), case(operator.add, values(2), [1, 2]),
    case(operator.mul, values(2, dtype="f8"), 0.1),
    # Elementwise
    *[case(f, values(2, 5, dtype=d)) for f in UNARY[:-1] for d in (*DTYPES, "c8") if NUMPY_2 or d[0] == "f"],
    *[case(f, x) for f in (*UNARY[:-1], numeric.round) for x in (SPECIAL, EMPTY, values())],
    case(lambda x: numeric.ceil(numeric.log2(x)), 2.0 ** np.arange(-99, 99), oracle=lambda x: np.arange(-99.0, 99)),
    *[case(numeric.round, A([0.5, 1.5, 25, 35, -2.5, 0.125, 2.675]).astype(d), n)
      for d in ("f4", "f8", "i4", "c8") for n in (0, 2, -1)],
    *[case(numeric.clip, x, low, high) for x in (SPECIAL, values(13, dtype="i4"))
      for low, high in [(-1, 2), (None, 0.5), (2, 1), (SPECIAL[::-1], None)]],
    case(numeric.clip, A([1, 200], "u1"), -5, 300, oracle=lambda x, *_: x),
    case(numeric.where, MASK, X, 0), case(numeric.where, X, 1, 0.5),
    case(numeric.where, MASK, X, values(4, dtype="i4")),
    case(numeric.where, MASK, X, values(3)), case(numeric.isclose, SPECIAL, SPECIAL, equal_nan=True),
    case(numeric.allclose, X, X + 1e-3), case(numeric.allclose, X, X + 1e-3, atol=0.01),
    case(numeric.allclose, EMPTY, 1),
    *[case(numeric.astype, abs(X), d, oracle=np.ndarray.astype) for d in (*DTYPES, BF16)],
    # Reductions
    *[case(f, values(3, 4, dtype=d), 1) for f in REDUCTIONS for d in DTYPES],
    *[case(f, values(3, 4, dtype="c8"), 1) for f in (numeric.sum, numeric.mean, numeric.var, numeric.count_nonzero)],
    *[case(f, X, axis=axis, keepdims=keep) for f in REDUCTIONS for axis in (None, -1, (2, 0), 3, (0, 0))
      for keep in (False, True)],
    *[case(f, x, axis=axis) for f in REDUCTIONS for x in (EMPTY, WITH_NAN) for axis in (None, 0, 1)],
    *[case(f, values()) for f in REDUCTIONS], case(numeric.sum, X, ()), case(numeric.median, A([1, INF, INF])),
    case(numeric.sum, X, dtype="f8"), case(numeric.mean, X, 0, "f8"),
    *[case(numeric.var, X, 1, ddof=n) for n in (1, 5)],
    *[case(numeric.quantile, x, q, axis=axis, keepdims=keep) for x in (X.round(), X.astype("f8"), X.astype("i4"))
      for q in (0.3, [0, 0.75, 1], A([[0.5], [0.9]]), 1.5)
      for axis, keep in [(None, False), ((0, -1), True)] if NUMPY_2],
    case(numeric.percentile, WITH_NAN.astype("f8"), [1, 99.9], 1), case(numeric.percentile, X, -1),
    *[case(ours, x, mask, axis=axis, keepdims=keep, oracle=masked(theirs))
      for ours, theirs in [(numeric.masked_mean, np.ma.mean), (numeric.masked_median, np.ma.median)]
      for x, mask in [(X, MASK), (values(2, 3, 4, dtype="i4"), MASK[0]), (np.where(MASK, NAN, X), MASK),
                      (X, MASK[:, :2])]
      for axis, keep in [(None, False), (0, False), ((0, 2), True)]],
    case(numeric.masked_mean, X, None, 1, oracle=lambda x, *_: x.mean(1)),
    case(numeric.masked_median, WITH_NAN, WITH_NAN > 3, axis=1, oracle=masked(np.ma.median)),
    # Order
    *[case(numeric.argsort, x, axis, oracle=partial(np.argsort, kind="stable")) for axis in (0, -1, None, 2)
      for x in (*(values(40, 3, dtype=d) for d in DTYPES), SPECIAL, EMPTY, A([2**63, 1, 2**64 - 1], "u8"),
                A([0, -(2**63), 2**63 - 1]))],
    *[case(numeric.argsort, x, descending=True, oracle=descending) for x in (SPECIAL, values(50, dtype="u1"))],
    *[case(numeric.searchsorted, a, v, side) for side in ("left", "right", "up")
      for a, v in [(np.sort(SPECIAL), SPECIAL), (A([1, 2, 2, 5]), X), (A([1, 2]), 1.5), (values(0), X),
                   (A([1]), EMPTY), (X, 1)]],
    case(numeric.searchsorted, A([3, 1, 2]), A([2, 3]), sorter=A([1, 2, 0])),
    # Shapes
    *[case(numeric.reshape, X, shape) for shape in (-1, (4, -1), (5, 5))], case(numeric.reshape, values(1), ()),
    *[case(numeric.squeeze, values(1, 3, 1), axis) for axis in (None, -1, (0, 2), (), 1)],
    *[case(numeric.expand_dims, X, axis) for axis in (-1, (0, -1), 5)],
    *[case(numeric.transpose, X, axes) for axes in (None, (1, -1, 0), (0, 1))],
    *[case(numeric.moveaxis, X, *move) for move in [(0, -1), ((0, 1), (2, 0)), (3, 0)]],
    *[case(f, parts, axis) for f in (numeric.concatenate, numeric.stack) for axis in (0, -1, 4)
      for parts in ([X, MASK], [X], [X, X[:1]], [EMPTY, values(2, 3)], [values(), values()], [])],
    case(numeric.concatenate, [X, EMPTY], None),
    case(numeric.unstack, X, -1, oracle=lambda x, axis: list(np.moveaxis(x, axis, 0))), case(list, X, oracle=list),
    *[case(numeric.diag, x, k) for x in (values(3), values(2, 4, dtype="?"), values(0), X) for k in (0, 1, -1, 5)],
    case(numeric.flatten, X, oracle=np.ravel), case(numeric.clone, X, oracle=np.copy),
    *[case(numeric.isempty, x, oracle=lambda x: x.size == 0) for x in (X, EMPTY)],
    *[case(f, values()) for f in (len, bool, iter)], case(bool, X), case(len, X),
    # Indexing
    *[case(operator.getitem, X, key) for key in KEYS], *[case(assign, X, key, 7) for key in KEYS],
    *[case(f, x, key, *rest) for f, *rest in ([operator.getitem], [assign, 1])
      for x, key in [(EMPTY, []), (EMPTY, S[:, [1]]), (values(), ...), (values(), True), (MASK, S[0, [1]])]],
    case(assign, X, S[:, ::-1], values(3, 1)), case(assign, X, 0, values(1, 1, 3, 4, dtype="f8")),
    case(assign, X, 0, values(3)), case(assign, X, MASK, -X[MASK]), case(assign, X, S[[0, 1], :, [1, 2]], values(2, 3)),
    case(assign, values(3, dtype="i4"), [0, 2, 0], A([1.9, 2, -3.9])),
    # Linear algebra
    *[case(linalg.norm, x, ord, axis, keep) for ord in (None, "fro", "nuc", 0, 1, -1, 2, -2, 3, 0.5, INF, -INF)
      for x, axis, keep in [(X, -1, True), (X, (2, 0), False), (X, (0, 1), True), (X, None, True),
                            (values(3, 2, dtype="i4"), None, False), (values(3, 2, dtype="c8"), None, False),
                            *[(EMPTY, None, False), (EMPTY, 0, False)] * NUMPY_2]],
    *[case(f, x) for f in (linalg.inv, linalg.cholesky, linalg.pinv) for x in (
        positive_definite(2, 3, 3), positive_definite(3, 3, dtype="c16"), A([[2, 1], [1, 2]]), A([[1.0, 2], [2, 4]]),
        A([[1.0, 2], [2, 1]]), values(0, 0), values(2, 3), values(3))],
    case(linalg.inv, np.full((2, 2), NAN)), case(linalg.cholesky, A([[4, NAN], [2, 5]])),
    case(linalg.cholesky, positive_definite(3, 3, dtype="c8"), True,
         oracle=lambda x, _: np.linalg.cholesky(x).conj().T),
    *[case(lambda x, up: linalg.cholesky_inverse(linalg.cholesky(x, up), up), positive_definite(2, 3, 3, dtype=d), up,
           oracle=lambda x, _: np.linalg.inv(x)) for up in (False, True) for d in ("f8", "c16")],
    case(linalg.cholesky_inverse, np.zeros((2, 2)), oracle=raises(np.linalg.LinAlgError)),
    case(linalg.pinv, DEFICIENT), case(linalg.pinv, X, 0.5), case(linalg.pinv, EMPTY),
    case(linalg.pinv, np.zeros((2, 3))),
    *[case(linalg.lstsq, a, b, oracle=solution) for a, b in [
        (values(5, 3), values(5)), (values(2, 4), values(2, 3)), (DEFICIENT, values(4, 2)), (EMPTY, values(0)),
        (DEFICIENT.astype("f4"), values(4)), (values(4, 2, dtype="c8"), values(4)), (values(4, 2), values(3))]],
    case(linalg.lstsq, X, X[..., :2], oracle=lambda a, b: np.stack(list(map(solution, a, b)))),
    *[case(svd_product, x, full, oracle=lambda x, _: x) for x in (X, DEFICIENT, EMPTY, values(3, 2, dtype="c8"))
      for full in (False, True)],
    case(linalg.svd, X, compute_uv=False), case(linalg.svd, WITH_NAN),
    # bfloat16
    *[case(f, X.astype(BF16), other, oracle=through_float32(case(f).oracle))
      for f in BINARY for other in (values(4, dtype=BF16), 1.5)],
    *[case(f, values(3, 400, dtype=BF16), oracle=through_float32(case(f).oracle))
      for f in (*UNARY[:-1], *REDUCTIONS, numeric.round, linalg.norm)],
    *[case(f, positive_definite(3, 3).astype(BF16), oracle=through_float32(case(f).oracle))
      for f in (linalg.inv, linalg.cholesky, linalg.pinv, numeric.diag, numeric.transpose, numeric.argsort)],
    case(operator.matmul, values(2, 400, dtype=BF16), values(400, dtype=BF16), oracle=through_float32(np.matmul)),
    case(operator.add, values(3, dtype=BF16), values(3, dtype="f2"), oracle=lambda x, y: x.astype("f4") + y),
    case(assign, X.astype(BF16), MASK, 0.5), case(numeric.stack, [X.astype(BF16)] * 2),
    case(numeric.quantile, X.astype(BF16), 0.5, oracle=through_float32(lambda x, _: np.median(x))),
]
# fmt: on


def mapped(function, x):
    if isinstance(x, (list, tuple)):
        return type(x)(mapped(function, item) for item in x)
    return function(x) if isinstance(x, np.ndarray) else x


def run(function, row, convert):
    return function(*mapped(convert, row.args), **{k: mapped(convert, v) for k, v in row.kwargs.items()})


def expectation(row):
    """NumPy's result, or the class of its error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return run(row.oracle, row, np.copy)
        except ERRORS as error:
            return next(kind for kind in ERRORS if isinstance(error, kind))


def check(found, expected, place):
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            check(*pair, place)
    elif not isinstance(found, Tensor):
        assert np.ndim(expected) == 0
        assert found == expected
    else:
        expected = np.asarray(expected)
        assert (found.backend, found.device) == place
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(found.numpy(), expected)
        else:
            tolerance = {16: 1e-2, 32: 1e-5, 64: 1e-11}[numeric.finfo(expected).bits]
            wide = "c16" if expected.dtype.kind == "c" else "f8"
            np.testing.assert_allclose(found.numpy().astype(wide), expected.astype(wide), tolerance, tolerance)


def rows_of(name):
    return [row for row in CASES if row.function.__name__ == name]


NAMES = sorted({row.function.__name__ for row in CASES})


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("place", PLACES, ids="-".join)
@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_numpy(name, place):
    convert = partial(numeric.tensor, backend=place[0], device=place[1])
    for row in rows_of(name):
        expected = expectation(row)
        try:
            if isinstance(expected, type):
                with pytest.raises(expected):
                    run(row.function, row, convert)
            else:
                check(run(row.function, row, convert), expected, place)
        except (Exception, pytest.fail.Exception) as error:
            raise AssertionError(f"{name} fails on {row.args} {row.kwargs}") from error


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"bool", "iter"}))
def test_agrees_with_numpy_when_traced(name):
    """Tracing also shows that nothing goes through NumPy: a traced tensor has no value to give."""
    rows = [row for row in rows_of(name) if not isinstance(expectation(row), type)]
    rows = rows[:: max(1, len(rows) // 3)]
    with tf.device("CPU:0"):
        trace = tf.function(lambda: [run(row.function, row, lambda x: Tensor(tf.constant(x))) for row in rows])
        for found, row in zip(trace(), rows, strict=True):
            check(found, expectation(row), ("tensorflow", "CPU:0"))


def test_every_function_has_a_row():
    creation = {"arange", "as_tensor_like", "eye", "finfo", "from_numpy", "tensor", "zeros", "LinAlgError"}
    assert {*numeric.__all__, *linalg.__all__} - creation <= set(NAMES)
