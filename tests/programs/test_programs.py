"""Each way of running a graph reaches ORT with only `enable()` added."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, clusters, compare, declined, function, run_script
from support.cases import floats, ints

v1 = tf.compat.v1


def small_cnn():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            layers.Conv2D(4, 3),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(3),
        ]
    )


def test_function_is_one_cluster():
    w = tf.Variable(floats(4, 5))
    stats = compare(lambda x: tf.nn.relu(x @ w + 1), floats(3, 4))
    assert (stats.graphs, stats.clusters, stats.compilations, stats.backend_runs) == (1, 1, 1, 1)
    assert stats.copies_to_backend == stats.copies_to_tensorflow == 0


def test_gradient_through_a_function():
    w, x = tf.Variable(floats(4, 5)), tf.constant(floats(3, 4))

    def gradient():
        loss = function(lambda x: tf.reduce_sum(tf.tanh(x @ w) ** 2))
        with tf.GradientTape() as tape:
            value = loss(x)
        return tape.gradient(value, w)

    expected = gradient()
    with bridged():
        assert_close(gradient(), expected)
        assert_offloaded()
        assert tfbridge.stats().backend_runs == 2


def test_keras_predict():
    x = floats(10, 8, 8, 3)
    expected = small_cnn().predict(x, batch_size=4, verbose=0)
    with bridged():
        assert_close(small_cnn().predict(x, batch_size=4, verbose=0), expected)
        assert_offloaded(0.4)
        assert any("Conv2D" in op for cluster in clusters() for op in cluster.nodes.values())


def test_keras_fit_with_adam_and_batch_norm():
    x, y = floats(44, 8, 8, 3), ints(44, low=0, high=3)

    def losses():
        model = small_cnn()
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
        history = model.fit(x, y, batch_size=8, epochs=3, shuffle=False, verbose=0, validation_data=(x[:10], y[:10]))
        return np.float32(history.history["loss"])

    expected = losses()
    with bridged():
        assert_close(losses(), expected)
        assert_offloaded(0.85)
        assert max(cluster.compilations for cluster in clusters()) <= 3
        assert tfbridge.stats().assignments > 10


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_keras_mixed_precision_is_offloaded_whole(policy):
    keras.mixed_precision.set_global_policy(policy)
    try:
        model = small_cnn()
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert compare(lambda x: model(x), floats(2, 8, 8, 3), rtol=3e-2).clusters == 1


def test_saved_model_is_offloaded_and_an_export_stays_clean(tmp_path):
    module, x = tf.Module(), floats(3, 4)
    module.w = tf.Variable(floats(4, 5))
    module.f = function(lambda x: tf.tanh(x @ module.w) + 1, tf.TensorSpec([None, 4]))
    with bridged():
        expected = module.f(x)
        tf.saved_model.save(module, str(tmp_path))
        tfbridge.reset_stats()
        loaded = tf.saved_model.load(str(tmp_path))
        assert_close(loaded.f(x), expected)
        assert_offloaded()
    assert b"fbridge" not in (tmp_path / "saved_model.pb").read_bytes()
    np.savez(tmp_path / "io.npz", x=x, y=expected)
    run_script(
        """
        import sys, numpy as np, tensorflow as tf
        data = np.load(sys.argv[1] + "/io.npz")
        loaded = tf.saved_model.load(sys.argv[1])
        np.testing.assert_allclose(loaded.f(data["x"]), data["y"], atol=1e-5)
        assert "tfbridge" not in sys.modules
        """,
        tmp_path,
    )


def test_session_with_large_constants():
    x, w = floats(2, 100), floats(100, 100)
    with bridged(), tf.Graph().as_default(), v1.Session() as session:
        fed = v1.placeholder(tf.float32, [None, 100])
        assert_close(session.run(tf.nn.relu(fed @ w) * 2, {fed: x}), np.maximum(x @ w, 0) * 2)
        assert_offloaded()
        assert [edge.kind for edge in clusters()[0].inputs] == ["tensor", "constant"]


def test_dataset_map():
    x = floats(6, 4)
    with bridged():
        rows = list(tf.data.Dataset.from_tensor_slices(x).map(lambda r: tf.exp(r) * 2 + 1, num_parallel_calls=2))
        assert_close(np.stack(rows), np.exp(x) * 2 + 1)
        assert tfbridge.stats().backend_runs == 6


def test_xla_function_inside_an_offloaded_one():
    inner = tf.function(lambda x: tf.function(tf.sin)(x) * 2 + 1, jit_compile=True)
    compare(lambda x: tf.exp(inner(tf.cos(x) + 1)) - 1, floats(3), share=0.5)


def test_tensorflows_error_is_raised():
    add = function(lambda x, y: tf.exp(x) + y, tf.TensorSpec([None]), tf.TensorSpec([None]))
    with bridged():
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"Incompatible shapes|broadcastable"):
            add(floats(3), floats(4))
        assert_close(add(floats(3), floats(3)), np.exp(floats(3)) + floats(3))
        assert tfbridge.stats().backend_runs == 1


def test_every_node_left_behind_has_a_reason():
    def program(x):
        noise = tf.random.shuffle(x) * 0 + 1
        return tf.strings.to_number(tf.strings.as_string(tf.exp(x) * noise)) + tf.sin(x)

    compare(program, floats(3), share=0.3, disabled_ops="sin")
    reasons = {op: reason for _, op, reason in declined()}
    assert "side effects" in reasons["RandomShuffle"]
    assert "no translator" in reasons["AsString"]
    assert "disabled" in reasons["Sin"]


def test_a_function_in_a_dataset_stays_serializable():
    @function
    def serialized():
        dataset = tf.data.Dataset.range(3).map(lambda n: tf.exp(tf.cast(n, tf.float32)) * 2 + 1)
        return tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(dataset))

    with bridged():
        graph = serialized().numpy()
    assert b"Exp" in graph and b"TfbridgeCluster" not in graph
