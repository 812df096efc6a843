"""Fixtures for the tests of the command line, the diagnostics and exports."""

import json

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

import tfbridge
from tfbridge.cli import main
from tfbridge.standalone.variant_trees import within


@pytest.fixture(scope="session")
def model():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.5), keras.layers.Dense(3, "softmax")]
    return keras.Sequential([keras.Input((4,), name="features"), *layers])


@pytest.fixture
def x():
    return np.random.default_rng(0).standard_normal((2, 4)).astype(np.float32)


@pytest.fixture(scope="session")
def saved_model(tmp_path_factory):
    """Its signatures are `serving_default` and `count`, which updates a variable."""
    module = tf.Module()
    module.weights, module.calls = tf.Variable(np.arange(12, dtype=np.float32).reshape(4, 3) / 9), tf.Variable(0.0)

    def serve(left, right):
        return {"scores": tf.tanh(left @ module.weights) - right}

    def count(left):
        return {"total": tf.reduce_sum(tf.exp(left)) + module.calls.assign_add(1.0)}

    left, right = tf.TensorSpec([None, 4], name="left"), tf.TensorSpec([None, 3], name="right")
    signatures = {
        "serving_default": tf.function(serve).get_concrete_function(left, right),
        "count": tf.function(count).get_concrete_function(left),
    }
    folder = tmp_path_factory.mktemp("models") / "my model"
    tf.saved_model.save(module, str(folder), signatures)
    return folder


class DefaultSession(onnxruntime.InferenceSession):
    """With ORT's own choice of optimizers, as a file's reader would open it."""

    def __call__(self, *arrays):
        return self.run(None, {each.name: array for each, array in zip(self.get_inputs(), arrays, strict=True)})


@pytest.fixture
def exported(tmp_path):
    def open_export(fn, *args):
        path = tfbridge.export(fn, tmp_path / "my model.onnx", *args)
        assert list(tmp_path.iterdir()) == [path]
        onnx.checker.check_model(path, full_check=True)
        assert {each.domain for node in onnx.load(path).graph.node for each in within(node)} == {""}
        return DefaultSession(path, providers=["CPUExecutionProvider"])

    return open_export


@pytest.fixture
def as_json(capfd):
    def run(*words, status=0):
        assert main([*map(str, words), "--json"]) == status
        assert not tfbridge.is_enabled()
        return json.loads(capfd.readouterr().out)

    return run
