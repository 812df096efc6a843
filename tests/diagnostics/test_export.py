import dataclasses

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from keras import layers

import tfbridge
from support.bridge import assert_close
from tfbridge.translators import TRANSLATORS


@pytest.fixture
def exported(tmp_path):
    def open_export(fn, *args):
        path = tfbridge.export(fn, tmp_path / "my model.onnx", *args)
        assert list(tmp_path.iterdir()) == [path]
        onnx.checker.check_model(path, full_check=True)
        assert {node.domain for node in onnx.load(path).graph.node} == {""}
        return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    return open_export


def run(session, *arrays):
    return session.run(None, {each.name: array for each, array in zip(session.get_inputs(), arrays, strict=True)})


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def images():
    x = inputs = keras.Input((None, None, 3))
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, strides=2, padding="same", activation="relu")(x))
    x = layers.MaxPool2D(2, padding="same")(x + layers.Conv2D(4, 3, padding="same", groups=2)(x))
    return keras.Model(inputs, layers.Dense(2)(layers.GlobalAveragePooling2D()(x))), [(1, 8, 8, 3), (3, 9, 14, 3)]


def encoder():
    x = inputs = keras.Input((None, 8))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    return keras.Model(inputs, layers.Dense(8, "gelu")(x)), [(1, 1, 8), (3, 5, 8)]


def recurrent():
    return keras.Sequential([keras.Input((5, 3)), layers.LSTM(4), layers.Dense(2)]), [(1, 5, 3), (3, 5, 3)]


@pytest.mark.parametrize("build", [images, encoder, recurrent])
def test_keras_models_at_other_sizes(build, exported):
    model, shapes = build()
    session = exported(model)
    for shape in shapes:
        assert_close(run(session, normal(*shape)), model(normal(*shape)))


def test_names_order_and_unused_inputs(exported, x):
    def fn(zebra, unused, apple, scale):
        return {"sum": zebra + apple * scale, "apple": apple, "constant": tf.constant([1, 2])}

    rows = tf.TensorSpec([None, 4])
    session = exported(fn, rows, tf.TensorSpec([None], tf.int64), x[0], 2.0)
    inputs = [("zebra", ["zebra_dim0", 4]), ("unused", ["unused_dim0"]), ("apple", [4])]
    assert [(each.name, each.shape) for each in session.get_inputs()] == inputs
    assert [each.name for each in session.get_outputs()] == ["apple_", "constant", "sum"]
    assert_close(run(session, x, np.zeros(3, np.int64), x[1]), fn(x, None, x[1], 2.0))


def test_keras_inputs_keep_their_names(exported, x):
    inputs = {"right": keras.Input((4,), name="right"), "Left": keras.Input((4,), name="Left")}
    model, values = keras.Model(inputs, inputs["Left"] - inputs["right"] * 2), {"Left": x, "right": x + 1}
    for args in ([], [values]):
        assert_close(exported(model, *args).run(None, values), model(values))


def test_a_signature_keeps_its_names(exported, saved_model, x):
    loaded = tf.saved_model.load(str(saved_model))
    signature = loaded.signatures["serving_default"]
    actual = exported(signature).run(["scores"], {"left": x, "right": normal(2, 3)})
    assert_close(actual, signature(left=x, right=normal(2, 3)))


def test_a_guard_is_an_error_and_no_output(exported):
    table = tf.Variable(normal(5, 3))
    session = exported(lambda at: tf.reduce_sum(tf.gather(table, at)), tf.TensorSpec([None], tf.int32))
    assert_close(run(session, np.array([4, 0], np.int32)), tf.reduce_sum(table[4] + table[0]))
    assert_close(run(session, np.zeros(20_000, np.int32)), tf.reduce_sum(table[0]) * 20_000, rtol=1e-3)
    with pytest.raises(Exception, match="tfbridge_check"):
        run(session, np.array([-1], np.int32))


def test_a_translation_tied_to_a_size_is_refused(tmp_path, monkeypatch):
    tied = dataclasses.replace(TRANSLATORS["Cos"], function=lambda b, x: x * float(int(x.shape[0])))
    monkeypatch.setitem(TRANSLATORS, "Cos", tied)
    with pytest.raises(tfbridge.NotOffloadable, match=r"rigid \(Cos\).*dynamic size"):
        tfbridge.export(lambda x: tf.cos(x, name="rigid"), tmp_path / "m.onnx", tf.TensorSpec([None]))


def test_refusals_name_their_cause_and_keep_the_old_file(tmp_path, x):
    path, state = tmp_path / "m.onnx", tf.Variable(x)
    path.write_text("old")
    for fn, args, cause in [
        (lambda x: x + tf.random.normal([4], name="noise"), [x], "noise.*RandomStandardNormal"),
        (lambda x: state.assign(x * 2), [x], "assigns a variable"),
        (lambda x, sizes: tf.reshape(x, sizes), [x, np.array([4, 2])], "argument sizes decides a shape"),
        (tf.exp, [tf.TensorSpec(None)], "no known rank"),
        (lambda x: tf.complex(x, x), [x], "complex"),
    ]:
        with pytest.raises(tfbridge.NotOffloadable, match=cause):
            tfbridge.export(fn, path, *args)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
    with pytest.raises(FileNotFoundError, match="no folder"):
        tfbridge.export(tf.exp, tmp_path / "missing" / "m.onnx", x)


def test_only_the_limit_of_a_protobuf_bounds_the_weights(exported, tmp_path, monkeypatch):
    weights, x = tf.Variable(normal(64, 64)), normal(2, 64)
    monkeypatch.setattr("tfbridge.translators.model.ONE_FILE_BYTES", 100)  # Where a dump gets a second file.
    assert_close(run(exported(lambda x: x @ weights, x), x), x @ weights)
    monkeypatch.setattr("onnx.checker.MAXIMUM_PROTOBUF", 10_000)
    with pytest.raises(tfbridge.NotOffloadable, match="2 GB at most"):
        tfbridge.export(lambda x: x @ weights, tmp_path / "large.onnx", x)
