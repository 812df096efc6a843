import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfbridge
from support.bridge import assert_close
from tfbridge.translators import TRANSLATORS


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
        assert_close(session(normal(*shape)), model(normal(*shape)))


def test_names_order_and_unused_inputs(exported, x):
    def fn(zebra, unused, apple, scale):
        return {"sum": zebra + apple * scale, "apple": apple, "constant": tf.constant([1, 2])}

    rows = tf.TensorSpec([None, 4])
    session = exported(fn, rows, tf.TensorSpec([None], tf.int64), x[0], 2.0)
    inputs = [("zebra", ["zebra_dim0", 4]), ("unused", ["unused_dim0"]), ("apple", [4])]
    assert [(each.name, each.shape) for each in session.get_inputs()] == inputs
    assert [each.name for each in session.get_outputs()] == ["apple_", "constant", "sum"]
    assert_close(session(x, np.zeros(3, np.int64), x[1]), fn(x, None, x[1], 2.0))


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
    assert_close(session(np.array([4, 0], np.int32)), tf.reduce_sum(table[4] + table[0]))
    assert_close(session(np.zeros(20_000, np.int32)), tf.reduce_sum(table[0]) * 20_000, rtol=1e-3)
    with pytest.raises(Exception, match="tfbridge_check"):
        session(np.array([-1], np.int32))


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
        (tf.squeeze, [tf.TensorSpec([None, 4])], "rank of a result depends"),
        (lambda x: tf.signal.fft(tf.complex(x, x))[0] == 0, [tf.TensorSpec([None])], "FFT"),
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
    monkeypatch.setattr("tfbridge.translators.ir.model.ONE_FILE_BYTES", 100)  # Where a dump gets a second file.
    assert_close(exported(lambda x: x @ weights, x)(x), x @ weights)
    monkeypatch.setattr("onnx.checker.MAXIMUM_PROTOBUF", 10_000)
    with pytest.raises(tfbridge.NotOffloadable, match="2 GB at most"):
        tfbridge.export(lambda x: x @ weights, tmp_path / "large.onnx", x)


@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
def test_recurrent_layers_of_keras_2(cell, exported):
    keras2 = pytest.importorskip("tf_keras")
    layer = getattr(keras2.layers, cell)(4)
    model = keras2.Sequential([keras2.Input((None, 3)), layer, keras2.layers.Dense(2)])
    session = exported(model)
    for shape in [(1, 5, 3), (3, 2, 3)]:
        assert_close(session(normal(*shape)), model(normal(*shape)))
    report = tfbridge.explain(model, normal(2, 5, 3), policy="always")
    assert not report.declined and report.nodes_offloaded > 20


@pytest.mark.parametrize("keys", [[7, -3, 2**40, 0], [8]])
def test_lookup_tables(keys, exported):
    initializer = tf.lookup.KeyValueTensorInitializer(np.int64(keys), normal(len(keys)))
    table = tf.lookup.StaticHashTable(initializer, -1.0)

    def fn(ids):
        return table.lookup(ids) * 2, table.size()

    ids = np.int64([[7, 8, -4], [2**40, 2**41, 0]])
    assert_close(exported(fn, tf.TensorSpec([None, None], tf.int64))(ids), fn(tf.constant(ids)))


def test_integer_lookup_layer(exported):
    lookup = layers.IntegerLookup(vocabulary=[12, 36, 1138])
    model = keras.Sequential([keras.Input((None,), dtype="int64"), lookup, layers.Embedding(4, 2)])
    ids = np.int64([[12, 5, 1138]])
    assert_close(exported(model)(ids), model(ids))


def test_a_table_of_strings_is_refused(tmp_path):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
    with pytest.raises(tfbridge.NotOffloadable, match="string"):
        tfbridge.export(lambda x: x + table.lookup(tf.constant("a")), tmp_path / "m.onnx", np.int32([1]))


def test_a_version_1_model_with_reference_variables_and_a_table(exported, tmp_path_factory):
    v1, folder = tf.compat.v1, str(tmp_path_factory.mktemp("v1") / "model")
    ids, weights = np.int64([5, 6, 9]), normal(3, 2)
    with tf.Graph().as_default(), v1.Session() as session:
        given = v1.placeholder(tf.int64, [None])
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(np.int64([9, 5]), np.int64([1, 2])), 0)
        variable = v1.Variable(tf.zeros([3, 2]), use_resource=False)
        result = tf.tanh(tf.gather(variable, table.lookup(given)) + v1.Variable(1.0, use_resource=False))
        session.run(v1.global_variables_initializer())
        session.run(variable.assign(weights))
        v1.saved_model.simple_save(session, folder, {"ids": given}, {"result": result}, v1.tables_initializer())
    assert_close(exported(tf.saved_model.load(folder))(ids), np.tanh(weights[[2, 0, 1]] + 1))
