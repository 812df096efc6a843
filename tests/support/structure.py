"""Checks a function's answers under the bridge, and shows the ONNX that gave them."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf

from support.bridge import assert_close, assert_offloaded, bridged, function
from support.cases import floats
from tfbridge.translators.ir.target import UNSAFE_OPTIMIZERS


def models(fn, *args, changing=(), check=assert_close):
    """Each model compiled for `fn`. It is called again with the `changing` axes of its arguments longer."""
    shapes = [[None if axis in changing else size for axis, size in enumerate(x.shape)] for x in args]
    specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, args)]
    calls = [args]
    for extra in (4, 8) if changing else ():
        widths = [[(0, extra * (size is None)) for size in shape] for shape in shapes]
        calls.append([np.pad(x, pads, "wrap") for x, pads in zip(args, widths)])
    plain = function(fn, *specs)
    expected = [plain(*call) for call in calls]
    with tempfile.TemporaryDirectory() as folder, bridged(dump_dir=folder):
        offloaded = function(fn, *specs)
        for call, answer in zip(calls, expected):
            check(offloaded(*call), answer)
        assert_offloaded()
        paths = sorted(Path(folder).rglob("*.onnx"))
        return [onnx.load(path) for path in paths if ".optimized" not in path.suffixes]


def counts(model):
    return Counter(node.op_type for node in model.graph.node)


def ops(fn, *args, **options):
    """How often each op occurs in the last, and so the most general, model."""
    return counts(models(fn, *args, **options)[-1])


def optimized(model, path):
    """The model as ORT's optimizer leaves it."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(path)
    onnxruntime.InferenceSession(model.SerializeToString(), options, disabled_optimizers=set(UNSAFE_OPTIMIZERS))
    return onnx.load(path)


def conv(x, channels, size=3, stride=1, padding="SAME", seed=0):
    kernel = floats(size, size, x.shape[-1], channels, seed=seed) / (size * x.shape[-1] ** 0.5)
    return tf.nn.conv2d(x, kernel, stride, padding)


def dense(x, width, seed=0):
    return x @ (floats(x.shape[-1], width, seed=seed) / x.shape[-1] ** 0.5) + floats(width, seed=seed)


def batch_norm(x, fused=False):
    mean, offset, scale = (floats(x.shape[-1], seed=seed) for seed in (1, 2, 3))
    variance = floats(x.shape[-1], low=0.5)
    if fused:
        return tf.compat.v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[0]
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3)
