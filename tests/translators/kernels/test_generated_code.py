"""Random programs: TensorFlow, the evaluator and the machine code for each set of instructions must agree exactly."""

import ctypes
import os
import random
from functools import reduce
from unittest import mock

import numpy as np
import onnx
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.bridge import assert_offloaded, bridged, function
from support.generated import Guarded, calls_of, guarded
from support.own_ops import CPU, INSTRUCTIONS, Compiled, instructions
from tfbridge.compile import compiler
from tfbridge.native.engines import own_ops
from tfbridge.translators import tuning
from tfbridge.translators.ir.model import Model
from tfbridge.translators.kernels import linking, machine_code, printer
from tfbridge.translators.kernels.evaluator import Evaluator

SIZES = (1, 2, 3, 5, 8, 11, 16, 19, 40)
INTEGERS = (tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint32, tf.uint64)


def whole(x):
    """Small whole numbers, whose sums and products are exact in any order."""
    return tf.round(tf.clip_by_value(tf.where(tf.math.is_finite(x), x, 1), -9, 9))


def through_integers(rng, x, y):
    dtype = rng.choice(INTEGERS)
    i, j = (tf.cast(tf.cast(whole(each) * 1234567, tf.int32), dtype) for each in (x, y))
    bits = tf.bitwise
    op = rng.choice([tf.add, tf.multiply, tf.maximum, bits.bitwise_xor, bits.left_shift, bits.right_shift, None])
    odd = bits.bitwise_or(j, tf.constant(1, dtype))
    result = op(i, j) if op else rng.choice([tf.math.floordiv, tf.math.floormod])(i, odd)
    return tf.cast(tf.cast(result, tf.int16), x.dtype)


def picked(rng, x, y, axis):
    rows = tf.cast(tf.abs(whole(y)), rng.choice([tf.int32, tf.int64]))
    return tf.gather(
        x, rows[(0,) * axis + (slice(None),) + (0,) * (2 - axis)] % tf.shape(x, rows.dtype)[axis], axis=axis
    )


def looped(rng, x, y, axis):
    def body(turn, state):
        state = tf.cond(state[0, 0, 0] > 0, lambda: tf.roll(state, 1, axis) - y, lambda: state + 2)
        return turn + 1, state * tf.cast(turn % 2 + 1, x.dtype)

    return tf.while_loop(lambda turn, _: turn < 3, body, (0, x))[1]


def along(axis, item, other=slice(None)):
    return tuple(item if at == axis else other for at in range(3))


#: Each keeps the shape of `x`, which has three axes. The first may change between calls.
STEPS = [
    lambda rng, x, y, axis: rng.choice([tf.add, tf.subtract, tf.multiply, tf.maximum])(x, y[along(axis, slice(1))]),
    lambda rng, x, y, axis: tf.where(rng.choice([x < y, tf.math.is_nan(y) | (x >= 1)]), tf.floor(x), -tf.abs(y)),
    lambda rng, x, y, axis: through_integers(rng, x, y),
    lambda rng, x, y, axis: reduce(lambda z, _: tf.abs(z - y) * 0.5, range(rng.choice([8, 20])), x),
    lambda rng, x, y, axis: tf.cast(tf.cast(x, rng.choice([tf.float32, tf.float64, tf.float16])), x.dtype) + y,
    lambda rng, x, y, axis: x - tf.reduce_sum(whole(y), rng.sample(range(3), rng.randint(1, 3)), keepdims=True),
    lambda rng, x, y, axis: x * rng.choice([tf.reduce_max, tf.reduce_min])(y, axis, keepdims=True),
    lambda rng, x, y, axis: x + tf.cast(tf.reduce_any(y > 2, axis, keepdims=True), x.dtype),
    lambda rng, x, y, axis: x + tf.reduce_prod(tf.where(y > 0, tf.ones_like(y), -1), axis, keepdims=True),
    lambda rng, x, y, axis: tf.roll(x, rng.choice([1, -1, 3]), max(axis, 1)) - y,
    lambda rng, x, y, axis: x[along(axis, slice(None, None, -1))] + y,
    lambda rng, x, y, axis: tf.transpose(tf.transpose(x, [0, 2, 1]) + y[:, :1, :1], [0, 2, 1]) * 2,
    lambda rng, x, y, axis: tf.reshape(tf.transpose(x, [0, 2, 1]), tf.shape(x)) - y,
    lambda rng, x, y, axis: tf.pad(x + 1, along(axis, (2, 1), (0, 0)))[along(axis, slice(1, -2))] + y,
    lambda rng, x, y, axis: tf.concat([x * 2, y - 1], axis)[along(axis, slice(1, None, 2))] + 1,
    lambda rng, x, y, axis: tf.tile(x, along(axis, 2, 1))[along(axis, slice(None, None, 2))] + y,
    lambda rng, x, y, axis: picked(rng, x, y, axis) + 1,
    lambda rng, x, y, axis: whole(tf.matmul(whole(x), whole(y), transpose_b=True)) @ whole(x),
    lambda rng, x, y, axis: x + tf.cast(tf.range(tf.shape(x)[0]), x.dtype)[:, None, None],
    lambda rng, x, y, axis: tf.scan(lambda total, row: total + whole(row), x, tf.zeros(x.shape[1:], x.dtype)),
    lambda rng, x, y, axis: (
        x + tf.random.stateless_uniform(tf.shape(x), [tf.cast(whole(y[0, 0, 0]), tf.int32), 1], dtype=x.dtype)
    ),
    looped,
]


def numbers(seed, shape, dtype):
    rng = np.random.default_rng(seed)
    odd = rng.choice([np.nan, np.inf, -np.inf], shape)
    return np.where(rng.random(shape) < 0.02, odd, rng.integers(-12, 13, shape) / 4).astype(dtype)


def with_inputs(translation, arguments):
    """Each kernel of the model's outermost graph, with what it is given in some call."""
    proto = onnx.ModelProto()
    proto.CopyFrom(translation.model.proto)
    nodes = [node for node in proto.graph.node if node.op_type == linking.OP]
    names = list(dict.fromkeys(name for node in nodes for name in node.input))
    for name in names:
        proto.graph.node.add(op_type="Identity", input=[name], output=[f"seen_{name}"])
        proto.graph.output.add(name=f"seen_{name}")
    fed = [numbers(at, arguments[at].shape, arguments[at].dtype) for at in translation.feeds]
    session = CPU.open(Model(proto, translation.model.weights), 1)
    seen = session.run(
        dict(zip((each.name for each in proto.graph.input), fed)), [each.name for each in proto.graph.output]
    )
    values = dict(zip(reversed(names), reversed(seen)))
    return [(linking.kernel_of(node), [values[name] for name in node.input]) for node in nodes]


def check_machine_code(kernel, inputs, name, repeated):
    with instructions(name, required=False):
        if own_ops.use_instructions() != name:  # It can be generated here, but not run.
            calls = calls_of(kernel, name, repeated=True).values()
            assert machine_code.object_code({f"r{at}": call.routine for at, call in enumerate(calls)}, True)
            return
    expected = Evaluator(kernel, inputs).outputs()
    for run in [Guarded(kernel, inputs, name, at_end, repeated) for at_end in (True, False)]:
        for got, want in zip(run.outputs(), expected, strict=True):
            np.testing.assert_array_equal(got, want, err_msg=printer.text(kernel), strict=True)


@given(st.integers(0, 2**32))
def test_random_programs(seed):
    rng = random.Random(seed)
    shape, dtype = [rng.choice(SIZES) for _ in range(3)], rng.choice([np.float32, np.float64])
    lengths = [shape[0], shape[0] + 1, rng.choice(SIZES)] if rng.random() < 0.3 else shape[:1]

    def program(*values):
        rng, values = random.Random(seed + 1), list(values)
        for step in rng.sample(STEPS, 4):
            values.append(tf.ensure_shape(step(rng, values[-1], rng.choice(values), rng.randrange(3)), spec.shape))
        return values[-1], rng.choice(values[2:]) * 2

    def noting(subgraph, arguments, *others, **options):
        translations.append((translate(subgraph, arguments, *others, **options), arguments))
        return translations[-1][0]

    spec, translate, translations = (
        tf.TensorSpec([None if lengths[1:] else shape[0], *shape[1:]], dtype),
        compiler.translate,
        [],
    )
    calls = [[numbers(at, [length, *shape[1:]], dtype) for at in range(2)] for length in lengths]
    plain = function(program, spec, spec)
    expected = [plain(*call) for call in calls]
    with (
        mock.patch.object(tuning, "TASK_INSTRUCTIONS", rng.choice([500, tuning.TASK_INSTRUCTIONS])),
        mock.patch.object(tuning, "REORDERED_GRID", rng.choice([0, tuning.REORDERED_GRID])),
        mock.patch.object(tuning, "WIDENED_INSTRUCTIONS", rng.choice([0, tuning.WIDENED_INSTRUCTIONS])),
        mock.patch.object(compiler, "translate", noting),
        bridged(),
    ):
        offloaded = function(program, spec, spec)
        for call, answers in zip(calls, expected):
            np.testing.assert_array_equal(offloaded(*call), answers, strict=True)
        assert_offloaded()
        kernels, other = with_inputs(*translations[-1]), rng.choice(["avx512", "portable"])
        assert kernels
        for kernel, inputs in kernels:
            for name in {own_ops.use_instructions(), "avx2" if other == own_ops.use_instructions() else other}:
                check_machine_code(kernel, inputs, name, repeated=rng.random() < 0.5)


@pytest.mark.parametrize("at_end", [True, False])
def test_a_guard_page_cannot_be_read(at_end):
    array, pipe = guarded(np.zeros(5), at_end), os.pipe()
    write = ctypes.CDLL(None).write
    edge = array.ctypes.data + (array.nbytes if at_end else 0)
    written = [write(pipe[1], ctypes.c_void_p(edge + by), ctypes.c_size_t(1)) for by in (-1, 0)]
    for end in pipe:
        os.close(end)
    assert written == ([1, -1] if at_end else [-1, 1])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_an_index_out_of_range_fails_before_it_is_used(name, axis):
    x, indices = numbers(0, (20, 20), np.float32), np.arange(-9, 10)
    fused = Compiled(lambda b, x, indices: [b.gather(x, indices, axis) * 2], [x, indices])
    (kernel,) = fused.kernels
    order = [{"float32": 0, "int64": 1}[buffer.dtype] for buffer in kernel.buffers if buffer.role == "input"]
    with instructions(name):
        np.testing.assert_array_equal(fused(x, indices)[0], np.take(x, indices, axis) * 2)
        for wrong in (20, -21, 2**62, -(2**63)):
            indices[-1] = wrong
            with pytest.raises(RuntimeError, match="out of range"):
                fused(x, indices)
            inputs = [(x, indices)[at] for at in order]
            for run in (Evaluator(kernel, inputs), Guarded(kernel, inputs, name, wrong > 0)):
                with pytest.raises(IndexError):
                    run.outputs()
