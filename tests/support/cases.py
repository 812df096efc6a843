"""The op test runner: a `Case` is one node with its inputs, and `check` compares it with TensorFlow's result."""

import zlib

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_library

import tfbridge
from tfbridge import backends
from tfbridge.native.engines.ort import OrtError
from tfbridge.passes.analysis.graph import computes
from tfbridge.translators import Argument, Invalid, Subgraph, Unsupported, translate
from tfbridge.translators.basics.dtypes import BFLOAT16, as_pairs
from tfbridge.translators.graphdef import nodes
from tfbridge.translators.graphdef.subgraph import input_name

from .bridge import bridged, cluster_reasons, declined

RTOL = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "complex64": 2e-5, "float64": 1e-11, "complex128": 1e-11}
RAW_OPS = {op: name for name, op in vars(tf.raw_ops).items() if callable(op)}


def _random(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def floats(*shape, dtype=np.float32, low=-2.0, high=2.0, seed=0):
    return np.asarray(_random(shape, seed).uniform(low, high, shape)).astype(dtype)


def aligned(*shape):
    """Zeros at an address at which TensorFlow can use an array without copying it."""
    storage = np.zeros(np.prod(shape) + 16, np.float32)
    return storage[-storage.ctypes.data % 64 // 4 :][: np.prod(shape)].reshape(shape)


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
    guarded: TensorFlow answers this call though it raises nothing.
    sums: the result is a sum whose terms may cancel, so rounding is relative to at least this magnitude.
    compared: the outputs to use, where TensorFlow leaves others undefined.
    since: the first TensorFlow, as (2, 19), among those tested that neither aborts nor gives a stray NaN here.
    """

    def __init__(self, op, /, *, declined=None, guarded=False, sums=0.0, compared=None, since=(), **arguments):
        self.op = op if isinstance(op, str) else RAW_OPS[op]
        self.declined, self.guarded, self.sums, self.compared = declined, guarded, sums, compared
        self.since, self.arguments = since, arguments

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
            definition = nodes.op_def(self.op)
            inferred = {name for arg in definition.input_arg for name in (arg.number_attr, arg.type_attr)}
            optional = {a.name: None for a in definition.attr if a.HasField("default_value") and a.name not in inferred}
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


CPU = backends.resolve("cpu")[0]
TARGET = CPU.target


def _session_config():
    """The plugin alone: TensorFlow's own optimizers could rewrite the node under test."""
    config = tf.compat.v1.ConfigProto()
    rewriter = config.graph_options.rewrite_options
    for field in rewriter.DESCRIPTOR.fields:
        if field.enum_type and field.enum_type.name == "Toggle" and field.name != "use_plugin_optimizers":
            setattr(rewriter, field.name, rewriter.OFF)
    rewriter.disable_model_pruning, rewriter.min_graph_nodes = True, -1
    config.graph_options.optimizer_options.opt_level = config.graph_options.optimizer_options.L0
    return config


CONFIG = _session_config()


def _build(case, shapes):
    """The case's graph, its inputs and its outputs."""
    with tf.Graph().as_default() as graph:
        inputs = [
            tf.compat.v1.placeholder(x.dtype, x.shape if shapes else None, input_name(index))
            for index, x in enumerate(case.feeds)
        ]
        outputs = case.apply(*inputs)
        if not computes(outputs[0].op.node_def):  # On its own it would be no cluster.
            outputs = [tf.raw_ops.Snapshot(input=output) for output in outputs]
    return graph, inputs, outputs


def _run(graph, inputs, outputs, feeds, session=None):
    """The results, or the error."""
    if session is None:
        with tf.compat.v1.Session(graph=graph, config=CONFIG) as session:
            return _run(graph, inputs, outputs, feeds, session)
    try:
        return session.run(outputs, dict(zip(inputs, feeds)))
    except tf.errors.OpError as error:
        return error


def _run_symbolic(graph, inputs, outputs, feeds):
    """The results of a translation in which every size and integer operand is symbolic."""
    body = [node for node in graph.as_graph_def().node if node.op != "Placeholder"]
    ports = [(nodes.port(output.name), output.dtype.as_datatype_enum) for output in outputs]
    subgraph = Subgraph.build([each.dtype.as_datatype_enum for each in inputs], body, ports)
    arguments = [
        Argument(x.dtype, x.shape, x, False, frozenset(range(x.ndim)), frozenset(range(min(x.size, 4096))))
        for x in feeds
    ]
    translation = translate(subgraph, arguments, TARGET)
    session = CPU.open(translation.model, 1)
    names = [info.name for info in translation.model.proto.graph.output]
    try:
        results = session.run({input_name(index): as_pairs(feeds[index]) for index in translation.feeds}, names)
    except OrtError as error:
        raise Invalid(f"run failed: {error}") from error
    if translation.guarded and results.pop():
        raise Invalid("guard failed")
    results = [r.view(t.dtype.as_numpy_dtype)[..., 0] if t.dtype.is_complex else r for r, t in zip(results, outputs)]
    for result, shape in zip(results, translation.output_shapes):
        declared = [getattr(size, "hint", size) for size in shape]
        assert tf.TensorShape(declared).is_compatible_with(result.shape), f"declared {shape}, got {result.shape}"
    return results


def check(case):
    """TensorFlow's values or error: from the backend, from the fallback, and from a translation with symbolic sizes."""
    if tuple(map(int, tf.__version__.split(".")[:2])) < case.since:
        pytest.skip("this TensorFlow is no oracle for the case")
    feeds, shapeless = case.feeds, _build(case, shapes=False)
    expected = _run(*shapeless, feeds)
    raises = isinstance(expected, Exception)
    try:
        shaped = shapeless if raises else _build(case, shapes=True)
    except ValueError:  # TensorFlow's shape function is stricter than its kernel.
        shaped = shapeless

    with bridged(), tf.compat.v1.Session(graph=shaped[0], config=CONFIG) as session:
        answers = [_run(*shaped, feeds, session)]
        stats, reasons = tfbridge.stats(), [reason for *_, reason in declined()] + cluster_reasons()
        with tfbridge.disabled():
            answers.append(_run(*shaped, feeds, session))
        assert raises or tfbridge.stats().tensorflow_runs - stats.tensorflow_runs == stats.clusters
    for actual in answers:
        if raises:
            assert type(actual) is type(expected) and "tfbridge:" not in actual.message, (actual, expected.message)
        else:
            assert not isinstance(actual, Exception), actual.message
            assert_same(actual, expected, case.sums)
    offloaded = not reasons and stats.backend_runs > 0 and stats.tensorflow_runs == 0
    if case.declined:  # A graph that TensorFlow cannot place never reaches the plugin.
        assert any(case.declined in reason for reason in reasons) or (raises and not stats.graphs), reasons
    elif not raises:
        assert offloaded != case.guarded, (reasons, stats)

    try:
        actual = _run_symbolic(*shapeless, feeds)
    except Unsupported:
        if offloaded and not case.guarded:
            raise
    else:
        assert not raises, f"TensorFlow raises {expected.message}"
        assert_same(actual, expected, case.sums)


def checking(cases, before=lambda: None):
    """A test of each row of a table."""

    @pytest.mark.parametrize("case", cases, ids=repr)
    def test(case):
        before()
        check(case)

    return test
