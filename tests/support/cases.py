"""The op test runner: a `Case` is one node with its inputs, and `check` compares it with TensorFlow's result."""

import zlib

import numpy as np
import onnxruntime
import tensorflow as tf
from tensorflow.python.framework import op_def_library

from tfbridge.translators import Argument, Invalid, Subgraph, Target, Unsupported, nodes, translate
from tfbridge.translators.dtypes import BFLOAT16, PARTS
from tfbridge.translators.subgraph import input_name
from tfbridge.translators.target import UNSAFE_OPTIMIZERS

RTOL = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "complex64": 2e-5, "float64": 1e-11, "complex128": 1e-11}
RAW_OPS = {op: name for name, op in vars(tf.raw_ops).items() if callable(op)}


def _random(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def floats(*shape, dtype=np.float32, low=-2.0, high=2.0, seed=0):
    return np.asarray(_random(shape, seed).uniform(low, high, shape)).astype(dtype)


def ints(*shape, dtype=np.int32, low=-9, high=10, seed=0):
    return np.asarray(_random(shape, seed).integers(low, high, shape)).astype(dtype)


def bools(*shape, seed=0):
    return ints(*shape, low=0, high=2, seed=seed).astype(bool)


def complexes(*shape, dtype=np.complex64, seed=0):
    return np.asarray(floats(*shape, seed=seed) + 1j * floats(*shape, seed=seed + 1)).astype(dtype)


class Const:
    """An operand that is a constant of the graph. Plain Python data is one too; NumPy data is an input."""

    def __init__(self, value):
        self.value = value


class Case:
    """`Case(tf.raw_ops.Add, x=floats(2), y=floats(2))`. The op may be given by name, as fused ops must be.

    declined: part of the reason for which the node stays in TensorFlow.
    guarded: TensorFlow answers this call though it raises nothing. None accepts either engine.
    sums: the result is a sum whose terms may cancel, so rounding is relative to at least this magnitude.
    compared: the outputs to use, where TensorFlow leaves others undefined.
    """

    def __init__(self, op, /, *, declined=None, guarded=False, sums=0.0, compared=None, **arguments):
        self.op = op if isinstance(op, str) else RAW_OPS[op]
        self.declined, self.guarded, self.sums, self.compared = declined, guarded, sums, compared
        self.arguments = arguments

    def __repr__(self):
        def short(item):
            item = item.value if isinstance(item, Const) else item
            if isinstance(item, list) and item and isinstance(item[0], (np.ndarray, Const)):
                return "+".join(map(short, item))
            return f"{item.dtype}{list(item.shape)}" if isinstance(item, np.ndarray) else str(item)[:24]

        return "-".join([self.op, *map(short, self.arguments.values())]).replace(" ", "")

    @property
    def feeds(self):
        return [np.asarray(item) for item in tf.nest.flatten(self.arguments) if _is_fed(item)]

    def apply(self, *tensors):
        """Add the node to the default graph, on `tensors` in place of `feeds`, and return its outputs."""
        remaining = iter(tensors)

        def operand(item):
            return next(remaining) if _is_fed(item) else tf.constant(item.value) if isinstance(item, Const) else item

        arguments = tf.nest.pack_sequence_as(
            self.arguments, [operand(item) for item in tf.nest.flatten(self.arguments)]
        )
        if hasattr(tf.raw_ops, self.op):
            result = getattr(tf.raw_ops, self.op)(name="tested", **arguments)
        else:
            optional = {
                a.name: None for a in nodes.op_def(self.op).attr if a.HasField("default_value") and a.type != "type"
            }
            result = op_def_library.apply_op(self.op, name="tested", **{**optional, **arguments})
        result = tf.nest.flatten(result)
        return result if self.compared is None else [result[index] for index in self.compared]


def _is_fed(item):
    return isinstance(item, (np.ndarray, np.generic))


def assert_same(actual, expected, sums=0.0):
    """Equal shapes, dtypes and integers; floats equal to rounding, small ones too."""
    assert len(actual) == len(expected)
    for got, want in zip(map(np.asarray, actual), map(np.asarray, expected)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.name in RTOL:
            rtol, wide = RTOL[want.dtype.name], np.complex128 if want.dtype.kind == "c" else np.float64
            denormal = np.finfo(np.float32 if want.dtype == BFLOAT16 else want.dtype).tiny
            np.testing.assert_allclose(got.astype(wide), want.astype(wide), rtol=rtol, atol=rtol * sums + denormal)
        else:
            np.testing.assert_array_equal(got, want)


def _session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model, options, disabled_optimizers=set(UNSAFE_OPTIMIZERS), enable_fallback=0)


def _loads(model):
    try:
        _session(model)
    except Exception as error:
        if not any(text in str(error) for text in ("NOT_IMPLEMENTED", "Type Error", "Could not find")):
            raise
        return False
    return True


TARGET = Target("cpu", _loads)


def _direct(subgraph, feeds, symbolic):
    arguments = [
        Argument(
            x.dtype,
            x.shape,
            x,
            changing_axes=frozenset(range(x.ndim if symbolic else 0)),
            changing_elements=frozenset(range(x.size if symbolic else 0)),
        )
        for x in feeds
    ]
    translation = translate(subgraph, arguments, TARGET)
    session = _session(translation.model.standalone().SerializeToString())

    def value(x):
        x = np.array(np.stack([x.real, x.imag], -1) if x.dtype in PARTS else x, order="C")
        if x.dtype == BFLOAT16:
            return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(x.view(np.uint16), 16)
        return onnxruntime.OrtValue.ortvalue_from_numpy(x)

    import ctypes

    try:
        results = session.run_with_ort_values(None, {input_name(i): value(feeds[i]) for i in translation.feeds})
    except Exception as error:
        raise Invalid(f"run failed: {error}") from error
    if translation.guarded and results.pop().numpy():
        raise Invalid("guard failed")
    arrays = []
    for result, node, shape in zip(results, subgraph.outputs, translation.output_shapes):
        dtype = np.dtype(tf.as_dtype(node.attr["T"].type).as_numpy_dtype)
        real = result.shape()[:-1] if dtype in PARTS else result.shape()
        size = int(np.prod(real)) * dtype.itemsize
        arrays.append(np.frombuffer(ctypes.string_at(result.data_ptr(), size) if size else b"", dtype).reshape(real))
        hints = [getattr(size, "hint", size) for size in shape]
        assert len(hints) == len(real) and all(h in (None, s) for h, s in zip(hints, real)), (
            f"declared {shape}, got {real}"
        )
    return arrays


def check(case):
    """TensorFlow's values or error, from ONNX Runtime, with fixed sizes and with symbolic ones."""
    feeds = case.feeds
    with tf.Graph().as_default() as graph:
        holders = [tf.compat.v1.placeholder(x.dtype, None, input_name(i)) for i, x in enumerate(feeds)]
        outputs = case.apply(*holders)
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    try:
        with tf.compat.v1.Session(graph=graph, config=config) as session:
            expected = session.run(outputs, dict(zip(holders, feeds)))
    except tf.errors.OpError as error:
        expected = error
    body = [node for node in graph.as_graph_def().node if node.op != "Placeholder"]
    ports = [(nodes.port(t.name), t.dtype.as_datatype_enum) for t in outputs]
    subgraph = Subgraph.build([h.dtype.as_datatype_enum for h in holders], body, ports)
    for symbolic in (False, True):
        try:
            actual = _direct(subgraph, feeds, symbolic)
        except Unsupported as error:
            if case.declined:
                assert case.declined in str(error)
            elif not isinstance(expected, Exception) and case.guarded is False:
                raise
            continue
        assert not case.declined and not case.guarded, "ONNX Runtime answered"
        assert not isinstance(expected, Exception), f"TensorFlow raises {expected.message}"
        assert_same(actual, expected, case.sums)
