"""Generated kernels, against the graphs that it replaces and against exact values."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.own_ops import CPU, INSTRUCTIONS, Compiled, instructions, under_each_set
from tfbridge.native.engines.ort import OrtError
from tfbridge.translators.basics.dtypes import HALVES
from tfbridge.translators.ops.indexing import scatter_rows
from tfbridge.translators.ops.reductions import mean_over, sum_over

FLOATS = (np.dtype("float32"), np.dtype("float64"))
BOOL = np.dtype(bool)
CHANGING = 9
SIZES = (1, 2, 3, 4, 7, CHANGING, CHANGING, 16, 33, 48, 130, 600)
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-30, -1e-30, 3e30, -3e30, 2**23 + 1, np.inf, -np.inf, np.nan]


@pytest.fixture(params=INSTRUCTIONS)
def each_set(request):
    with instructions(request.param):
        yield


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def broadcasts(x, y):
    pairs = zip(reversed(x.shape), reversed(y.shape))
    return all(str(getattr(m, "label", m)) == str(getattr(n, "label", n)) or 1 in (m, n) for m, n in pairs)


def random_step(b, rng, pool, results):
    """Only steps that round alike in every kernel, so that the two graphs must agree exactly."""
    x = rng.choice(pool[-4:] if rng.random() < 0.7 else pool)
    y = b.cast(rng.choice([each for each in pool if broadcasts(each, x)]), x.dtype)
    axis, kind = rng.randrange(x.rank), rng.randrange(17)
    if kind < 5:
        return getattr(b, rng.choice(["Add", "Sub", "Mul", "Max", "Min"]))(*rng.sample([x, y], 2))
    if kind < 7:
        return getattr(b, rng.choice(["Neg", "Abs", "Floor", "Ceil", "Round", "Relu"]))(x * rng.choice([0.5, -1.5]))
    if kind < 9:
        test = rng.choice([x < y, x >= y, b.Equal(x, y), (x > 0) & ~(y <= 1), (x < 0) | b.IsNaN(y)])
        results += [test] * (rng.random() < 0.3)
        return rng.choice([b.Where(test, x, y), b.cast(test, x.dtype) * y])
    if kind == 9:
        return b.cast(b.Clip(x, -4, 4), rng.choice(FLOATS))
    if kind < 12:  # Sums of small whole numbers are exact in any order.
        axes = [axis, *(each for each in range(x.rank) if rng.random() < 0.4)]
        return b.reduce(rng.choice(["Sum", "Sum", "Max", "Min"]), b.Where(x > y, b.const(3, x.dtype), -1), axes, True)
    if kind == 12:
        return b.expand(x, (x + y).shape)
    if kind == 13 and isinstance(x.shape[axis], int) and x.shape[axis] > 2:
        return b.slice(x, {axis: (1, x.shape[axis], rng.choice([1, 2]))})
    if kind == 14 and isinstance(x.shape[axis], int):
        return rng.choice([b.concat([x, -x], axis), *b.split(b.concat([x + 1, x], axis), [x.shape[axis]] * 2, axis)])
    if kind == 15 and isinstance(x.shape[axis], int) and x.shape[axis] > 1:
        cut = rng.randrange(1, x.shape[axis])
        return b.concat(b.split(x, [cut, x.shape[axis] - cut], axis)[::-1], axis) - y
    merged = [*x.shape[: max(axis - 1, 0)], x.shape[axis] * (x.shape[axis - 1] if axis else 1), *x.shape[axis + 1 :]]
    return b.reshape(
        b.reshape(x, merged) * b.reduce("Sum", b.cast(b.reshape(x, merged) > 0, x.dtype), [-1], True), x.shape
    )


@settings(max_examples=4 * settings().max_examples)
@given(st.integers(0, 2**32))
def test_random_graphs_give_the_same_bits(seed):
    rng = random.Random(seed)
    while np.prod(shape := [rng.choice(SIZES) for _ in range(rng.randint(1, 5))]) > 60_000:
        pass
    shapes = [shape, shape, *([size if rng.random() < 0.5 else 1 for size in shape] for _ in range(3))]
    dtype, changing = rng.choice(FLOATS), rng.choice([None, CHANGING])

    def build(b, *pool):
        rng, results = random.Random(seed), []
        pool = [b.cast(x, dtype) for x in pool]
        for _ in range(rng.randint(2, 25)):
            pool.append(random_step(b, rng, pool, results))
        return [pool[-1], *rng.sample(pool[5:], 2), *results]

    def arrays(size):
        sized = [[size if each == CHANGING else each for each in shape] for shape in shapes]
        types = [dtype, dtype, dtype, dtype, random.Random(seed).choice(["bool", "int32", "int64", "uint8"])]
        return [
            np.abs(3 * normal(*s, seed=i)).astype(t) if i == 4 else normal(*s, dtype=t, seed=i)
            for i, (s, t) in enumerate(zip(sized, types))
        ]

    plain, fused = (Compiled(build, arrays(CHANGING), each, changing, threads=2) for each in (False, True))
    for size in (CHANGING, 1, 2, 13) if changing else (CHANGING,):
        expected = plain(*arrays(size))
        for results in under_each_set(fused, *arrays(size)):
            for got, want in zip(results, expected):
                np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.usefixtures("each_set")
def test_an_open_size_may_turn_out_to_be_one(axis):
    def arrays(size):
        shape = [size, 40] if axis == 0 else [40, size]
        return [normal(*shape), normal(shape[0], 1), normal(1, shape[1])]

    def build(b, x, column, row):
        return [x * column + row, b.reduce("Max", x * column, [0]), b.reduce("Max", x * row, [1])]

    fused, plain = (Compiled(build, arrays(CHANGING), each, CHANGING) for each in (True, False))
    assert fused.ops["Kernel"]
    for got, want in zip(fused(*arrays(1)), plain(*arrays(1))):
        np.testing.assert_array_equal(got, want, strict=True)


UNARY = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Sin": np.sin,
    "Cos": np.cos,
    "Erf": np.vectorize(math.erf),
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Sign": np.sign,
    "Relu": lambda x: np.maximum(x, 0),
    "IsInf": np.isinf,
    "IsNaN": np.isnan,
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.usefixtures("each_set")
def test_functions_are_relatively_accurate_everywhere(dtype):
    limits = np.finfo(dtype)
    sizes = np.concatenate(
        [np.geomspace(float(limits.tiny) * 2, float(limits.max) / 8, 5000), np.linspace(0, 800, 20001)]
    )
    x = np.concatenate([sizes, -sizes, 1 + normal(500) / 100, np.arange(9000) ** 1.5 // 1 * np.pi / 2, SPECIAL]).astype(
        dtype
    )
    ops = [
        op for op in UNARY if dtype == "float32" or op not in ("Softplus", "Softsign", "Cos", "Erf")
    ]  # As in ORT 1.23.
    fused = Compiled(lambda b, x: [getattr(b, op)(x) for op in ops], [x])
    assert fused.ops == {"Kernel": 1}
    for op, got in zip(ops, fused(x)):
        with np.errstate(all="ignore"):
            want = UNARY[op](x.astype(np.longdouble)).astype(dtype)
        np.testing.assert_allclose(got.astype(dtype), want, rtol=4 * limits.eps, atol=limits.tiny, err_msg=op)


@pytest.mark.usefixtures("each_set")
def test_nan_and_infinity_pass_through_as_in_separate_nodes():
    def build(b, x, y):
        pairs = [getattr(b, op)(x, y) for op in ("Add", "Div", "Max", "Min", "Less", "GreaterOrEqual", "Equal")]
        return [
            *pairs,
            b.Max(x, 1),
            b.Min(2, x),
            b.Max(x, np.nan),
            b.Clip(x, -1, 2),
            b.Where(x > 0, y, 0),
            b.cast(x, BOOL),
        ]

    arrays = [each.astype("float32").copy() for each in np.meshgrid(SPECIAL, SPECIAL)]
    fused = Compiled(build, arrays)
    assert fused.ops == {"Kernel": 1}
    for got, want in zip(fused(*arrays), Compiled(build, arrays, fused=False)(*arrays)):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
@pytest.mark.usefixtures("each_set")
def test_an_extreme_keeps_a_nan_wherever_it_is(axes):
    x = normal(40, 37)
    fused = Compiled(lambda b, x: [b.reduce("Max", x, axes), b.reduce("Min", x, axes)], [x])
    for place in range(0, x.size, 53):
        holed = x.copy()
        holed.flat[place] = np.nan
        np.testing.assert_array_equal(fused(holed), [holed.max(axes), holed.min(axes)])


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 1), (0, 2), (1,), (2,), (0,)], ids=str)
def test_long_sums_are_one_pass_and_neither_drift_nor_depend_on_threads(axes):
    x = 0.1 + np.abs(normal(300, 410, 10)) / 100

    def build(b, x):
        return [sum_over(b, x * x, axes), mean_over(b, x, axes)]

    one, three = (Compiled(build, [x], threads=threads) for threads in (1, 3))
    assert one.ops["Kernel"] == 1 and not one.ops["ReduceSum"]
    for got, threaded, want in zip(one(x), three(x), [(x * x).sum(axes, np.float64), x.mean(axes, np.float64)]):
        np.testing.assert_array_equal(got, threaded)
        np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("half", HALVES, ids=str)
@pytest.mark.usefixtures("each_set")
def test_half_precision_is_converted_exactly(half):
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        ties = (every[1:].astype(np.float64) / 2 + every[:-1].astype(np.float64) / 2).astype(np.float32)
        x = np.concatenate(
            [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), np.float32([*SPECIAL, 65520])]
        )
        expected = [every.astype(np.float32), x.astype(half).astype(np.float32)]
    fused = Compiled(
        lambda b, h, x: [~b.IsNaN(y := b.cast(h, x.dtype)), y, b.cast(b.cast(x, half), x.dtype)], [every, x]
    )
    assert set(fused.ops) == {"Kernel"}
    np.testing.assert_equal(fused(every, x)[1:], expected)


def test_an_update_reads_and_writes_each_tensor_once():
    def adam(b, x, dy, weight, mean, square, rate):
        mean, square = mean * 0.9, square * 0.999  # Ready long before the gradient is.
        gradient = b.matmul(x, b.op("Softmax", dy + 1, shape=dy.shape))
        mean, square = mean + gradient * 0.1, square + gradient * gradient * 0.001
        return [weight - rate * mean / (b.Sqrt(square) + 1e-7), mean, square]

    arrays = [normal(64, 8), normal(8, 32), *np.abs(normal(3, 64, 32)), normal()]
    fused = Compiled(adam, arrays)
    assert fused.ops == {"Add": 1, "Softmax": 1, "MatMul": 1, "Kernel": 1}
    np.testing.assert_array_equal(fused(*arrays), Compiled(adam, arrays, fused=False)(*arrays))


def test_a_stencil_is_one_pass():
    def build(b, x):
        rolls = [b.concat(b.split(x, [cut, 50 - cut], axis)[::-1], axis) for cut in (1, 49) for axis in (0, 1)]
        return [sum(rolls, x * -4)]

    x = normal(50, 50)
    fused = Compiled(build, [x])
    assert fused.ops == {"Kernel": 1}
    np.testing.assert_array_equal(fused(x), Compiled(build, [x], fused=False)(x))


def test_batch_norm_writes_only_its_result():
    def build(b, x):
        centred = x - mean_over(b, x, [0])
        return [b.Relu(centred / b.Sqrt(mean_over(b, centred * centred, [0]) + 1e-3))]

    x = normal(2048, 32)
    fused = Compiled(build, [x])
    assert not [
        each for each in fused.model.proto.graph.value_info if each.type.tensor_type.shape.dim[0].dim_value == 2048
    ]
    np.testing.assert_allclose(fused(x)[0], np.maximum((x - x.mean(0)) / np.sqrt(x.var(0) + 1e-3), 0), atol=1e-5)


@pytest.mark.parametrize("from_zero", [True, False])
def test_rows_are_added_whole_and_in_order(from_zero):
    def build(b, x, rows, updates):
        return [scatter_rows(b, b.full(x.shape, 0, x.dtype) if from_zero else x, rows, updates, "add")]

    arrays = [normal(300, 21), np.array([3, 0, 3, 299, 3, 7, 0, 3, 3]), normal(CHANGING, 21)]
    fused, plain = (Compiled(build, arrays, each, CHANGING) for each in (True, False))
    assert fused.ops["AddRows"] == 1
    np.testing.assert_array_equal(fused(*arrays), plain(*arrays))
    from_the_end = [arrays[0], arrays[1] - 300, arrays[2]]  # A list's spare row is -1.
    np.testing.assert_array_equal(fused(*from_the_end), plain(*from_the_end))
    for shift in (1, -301):
        with pytest.raises(OrtError, match="out of range"):
            fused(arrays[0], arrays[1] + shift, arrays[2])


def test_a_long_run_of_ops_is_cut_into_sweeps():
    def build(b, *xs):
        terms = [x * float(index + 2) + xs[0] for index, x in enumerate(xs)]
        return [sum(terms[1:], terms[0]), *terms]

    arrays = list(normal(120, 50))
    fused = Compiled(build, arrays)
    assert fused.ops == {"Kernel": 1} and 1 < len(fused.kernels[0].body) < 12
    np.testing.assert_array_equal(fused(*arrays), Compiled(build, arrays, fused=False)(*arrays))


def test_what_ort_computes_while_loading_is_left_to_it():
    fused = Compiled(lambda b, x: [b.matmul(x, b.Exp(b.Tanh(b.const(normal(8, 8)))))], [normal(8, 8)])
    assert "Kernel" not in fused.ops


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"Sweep",[40]', '"Sweep",[41]', "too small"),
        ('"output","float32",[40]', '"output","float32",[39]', "output is too small"),
        ('"input","float32",[40]', '"input","float32",[41]', "input is too small"),
        ("[1,0,[1]", "[1,1,[1]", "input is too small"),
        ("[1,0,[1]", "[1,38,[-1]", "input is too small"),
        ("[0,0,[1]", "[1,0,[1]", "input is written to"),
    ],
)
def test_a_damaged_kernel_is_refused(old, new, message):
    x = normal(40)
    model = Compiled(lambda b, x: [x * x + 1], [x]).model
    source = next(each for each in model.proto.graph.node[0].attribute if each.name == "source")
    assert old.encode() in source.s
    source.s = source.s.replace(old.encode(), new.encode())
    with pytest.raises(OrtError, match=message):
        CPU.open(model, 1).run({model.proto.graph.input[0].name: x}, ["y0"])
