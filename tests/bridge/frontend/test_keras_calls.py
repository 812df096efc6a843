"""`model(x)` and `predict` run through a traced function, where nothing can tell the difference."""

import contextlib
import copy
import gc
import re
import warnings
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfbridge
from support.bridge import assert_close, bridged, decide_call_races, decide_cluster_races
from support.cases import floats

X = floats(3, 8)
both = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras", "tf_keras"])


def small(k, *more):
    return k.Sequential([k.Input((8,)), k.layers.Dense(6, "tanh"), k.layers.LeakyReLU(0.5), *more, k.layers.Dense(2)])


def plain(call, *args, **kwargs):
    with tfbridge.disabled():
        return call(*args, **kwargs)


def runs(call, *args, **kwargs):
    """Checks one call against Keras's own, and returns how often the backend ran in it."""
    expected, before = plain(call, *args, **kwargs), tfbridge.stats().backend_runs
    actual = call(*args, **kwargs)
    tf.nest.assert_same_structure(actual, expected)
    assert list(map(type, tf.nest.flatten(actual))) == list(map(type, tf.nest.flatten(expected)))
    assert_close(actual, expected)
    return tfbridge.stats().backend_runs - before


def reasons():
    return " ".join(str(each.reason) for each in tfbridge.report().functions)


@both
def test_eager_calls_under_the_shipped_settings(k, monkeypatch):
    decide_call_races(monkeypatch), decide_cluster_races(monkeypatch)
    model = small(k)
    with bridged(policy="auto", min_cluster_size=2):
        assert runs(model, X) == 0 == tfbridge.stats().graphs  # One call is not worth a trace.
        tfbridge.warm_up(model, X)
        assert [runs(model, X * 2), runs(model, X)] == [1, 1]
        for x in (X[:1], X[:2], X[:2], X[:1]):
            tfbridge.warm_up(model, x)
        assert runs(model, floats(7, 8)) == 1
        with pytest.raises(ValueError, match="incompatible"):
            model(floats(3, 9))
        assert tfbridge.report().functions[0].name == model.name


@both
def test_predict_keeps_its_batches_structure_and_progress_bar(k, capsys):
    left, right = k.Input((8,), name="left"), k.Input((1,), dtype="int32", name="right")
    joined = k.layers.Dense(4, "tanh")(left) + k.layers.Flatten()(k.layers.Embedding(5, 4)(right))
    model = k.Model({"left": left, "right": right}, {"a": joined, "b": [k.layers.Dense(1)(joined), joined * 2]})
    x = {"left": floats(70, 8, dtype=np.float64), "right": np.arange(70).reshape(70, 1) % 5}
    with bridged():
        assert [runs(model.predict, x, verbose=0), runs(model.predict, x, 50, 0)] == [3, 2]
        capsys.readouterr()
        lines = []
        for predict in (model.predict, lambda *args, **kwargs: plain(model.predict, *args, **kwargs)):
            predict(x, verbose=2)
            lines.append(re.sub(r"[\d.]+[mu]?s", "T", capsys.readouterr().out))
        assert lines[0] == lines[1] and "3/3" in lines[0]
        with pytest.raises(tf.errors.InvalidArgumentError):
            model.predict({**x, "right": x["right"] + 9}, verbose=0)


@both
def test_predict_tells_callbacks_the_same_and_traces_as_often(k):
    def program():
        events = []

        class Listener(k.callbacks.Callback):
            def on_predict_begin(self, logs=None):
                events.append((logs, self.params))

            def on_predict_batch_begin(self, batch, logs=None):
                events.append((batch, logs))

            def on_predict_batch_end(self, batch, logs=None):
                events.append((batch, type(logs["outputs"]), logs["outputs"].shape))
                self.model.stop_predicting = batch == 1

            def on_predict_end(self, logs=None):
                events.append(logs)

        class Keyed(k.Model):
            def call(self, x):
                events.append((type(x), list(x) if isinstance(x, dict) else len(x)))
                return tf.nest.flatten(x)[0]

        k.utils.set_random_seed(0)
        model = small(k, k.layers.Lambda(lambda x: events.append(str(x.shape)) or x))
        answers = [model.predict(floats(rows, 8), 2, 0, callbacks=[Listener()]) for rows in (7, 2)]
        answers += [model.predict(tf.data.Dataset.from_tensors(X), verbose=0), model.predict_on_batch(X)]
        keyed = Keyed()
        keyed.predict({"b": X, "a": X}, verbose=0), keyed.predict([X, X], verbose=0), keyed.predict((X,), verbose=0)
        return events, answers

    events, answers = program()
    with bridged():
        actual = program()
        assert tfbridge.stats().backend_runs >= 5
    assert actual[0] == events
    assert_close(actual[1], answers)


@both
def test_predict_builds_no_dataset_and_calls_the_model_s_own_function(k, monkeypatch):
    model = small(k)
    with bridged():
        expected = model.predict(X, verbose=0)
        with monkeypatch.context() as patch:
            patch.setattr(tf.data.Dataset, "range", None)
            assert_close(model.predict(X, verbose=0), expected)
        inner = model.predict_function
        model.predict_function = lambda data: inner(data) * 100
        assert_close(model.predict(X, verbose=0), expected * 100)


CHANGES = {
    "weights": lambda k, model: model.set_weights([each * 2 + 1 for each in model.get_weights()]),
    "attribute": lambda k, model: setattr(model.layers[0], "activation", k.activations.sigmoid),
    "trainable": lambda k, model: setattr(model, "trainable", False),
    "layer": lambda k, model: model.add(k.layers.Dense(3)),
    "pop": lambda k, model: model.pop(),
    "lora": lambda k, model: (model.layers[0].enable_lora(2), model.layers[0].lora_kernel_b.assign(np.ones((2, 6)))),
    "quantization": lambda k, model: model.quantize("int8"),
}


@pytest.mark.parametrize(
    ("k", "change"), [(keras, each) for each in CHANGES] + [(tf_keras, "attribute"), (tf_keras, "layer")]
)
def test_a_change_is_noticed(k, change):
    model = small(k)
    with bridged():
        tfbridge.warm_up(model, X), model.predict(X, verbose=0)
        assert runs(model, X) == 1
        CHANGES[change](k, model)
        runs(model, X)
        runs(model.predict, X, verbose=0)  # Keras keeps the function that it traced before the change.
        model.make_predict_function(force=True)
        assert_close(model.predict(X, verbose=0), plain(model, X))
        tfbridge.warm_up(model, X)
        assert runs(model, X) >= 1


def test_training_is_no_change():
    model = small(keras)
    with bridged():
        tfbridge.warm_up(model, X)
        with tfbridge.disabled():
            model.compile("sgd", "mse")
            model.fit(X, X[:, :2], verbose=0)
        tfbridge.reset_stats()
        assert runs(model, X) == 1 and tfbridge.stats().graphs == 0, reasons()


@both
def test_anything_else_takes_keras_s_path_with_a_reason(k):
    seen = []

    class Counting(k.layers.Layer):
        def call(self, x):
            seen.append(1)
            return x

    for model, x, reason in [
        (small(k, Counting()), X, "changes seen"),
        (small(k, k.layers.ActivityRegularization(l2=1.0)), X, "adds a loss"),
    ]:
        with bridged():
            seen.clear()
            tfbridge.warm_up(model, x)
            assert [runs(model, x), runs(model, x)] == [0, 0] and reason in reasons()
            assert len(seen) == 5 * ("seen" in reason) and len(model.losses) == ("loss" in reason)


@both
@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_own_functions_and_masks_are_traced(k):
    masking = k.Sequential([k.Input((8,)), k.layers.Embedding(3, 2, mask_zero=True)])
    pooling = k.Sequential([k.Input((8, 2)), k.layers.GlobalAveragePooling1D(), k.layers.Dense(2, "softmax")])
    ids = np.int32([[1, 2, 0, 0, 1, 0, 2, 0]])
    with bridged():
        for model in (small(k, k.layers.Lambda(lambda x: x * 2)), small(k, k.layers.Dense(2, lambda x: x + 1))):
            tfbridge.warm_up(model, X)
            assert runs(model, X) == 1
        tfbridge.warm_up(lambda: pooling(masking(ids)))
        assert runs(lambda: masking(ids[:, ::-1])._keras_mask) == 1
        assert runs(lambda: pooling(masking(ids[:, ::-1]))._keras_logits) == 2


@both
def test_keras_s_own_classes_arrays_and_settings_are_guarded(k, monkeypatch):
    scale = k.layers.Rescaling(np.ones(6, np.float32), np.zeros(6, np.float32))
    model = small(k, scale, k.layers.Dropout(0.5), k.layers.Lambda(lambda x: x + 1e6 * k.backend.epsilon()))
    layer_call, epsilon = k.layers.Layer.__call__, k.backend.epsilon()
    changes = {
        "scale": lambda: np.multiply(scale.scale, 3, out=scale.scale),
        "Dropout.call": lambda: monkeypatch.setattr(k.layers.Dropout, "call", lambda self, x, training=False: -x),
        "_EPSILON": lambda: k.backend.set_epsilon(1e-6),
        "leaky_relu": lambda: [
            monkeypatch.setattr(nn, "leaky_relu", lambda x, alpha: x) for nn in (tf.nn, tf.compat.v2.nn)
        ],
        "__call__": lambda: monkeypatch.setattr(k.layers.Layer, "__call__", lambda *a, **b: layer_call(*a, **b) + 1),
    }
    with bridged(), contextlib.ExitStack() as stack:
        stack.callback(k.backend.set_epsilon, epsilon)
        for name, change in changes.items():
            before = tfbridge.warm_up(model, X)
            assert runs(model, X) == 1
            change()
            assert runs(model, X) == 0 and f"{name} has changed" in reasons()
            assert not np.allclose(model(X), before)


@both
def test_an_open_size_skips_no_branch_and_no_error(k):
    model = k.Sequential([k.Input((None, None, 3)), k.layers.CenterCrop(12, 12), k.layers.Conv2D(2, 1)])
    dense = k.Sequential([k.layers.Flatten(), k.layers.Dense(2)])
    with bridged():
        for size in (20, 21):
            tfbridge.warm_up(model, floats(1, size, 50 - size, 3))
        is_open = k is tf_keras or int(keras.__version__.split(".")[1]) >= 16
        assert runs(model, floats(1, 33, 17, 3)) == 1 or not is_open  # Older releases need the sizes' values.
        runs(model, floats(1, 5, 40, 3))
        for shape in ((1, 2, 6), (1, 3, 4), (1, 4, 3)):
            tfbridge.warm_up(dense, floats(*shape))
        assert runs(dense, floats(1, 6, 2)) == 1, reasons()
        with pytest.raises(ValueError, match="incompatible"):
            dense(floats(1, 6, 3))


@both
def test_a_recurrent_model_takes_any_length(k):
    model = k.Sequential([k.Input((None, 3)), k.layers.SimpleRNN(4), k.layers.Dense(2)])
    with bridged():
        tfbridge.warm_up(model, floats(2, 5, 3))
        assert runs(model, floats(2, 5, 3)) >= 1, reasons()  # What Keras sets up in a first call is no effect.
        tfbridge.warm_up(model, floats(3, 6, 3))
        assert runs(model, floats(4, 9, 3)) >= 1


@both
def test_the_models_within_a_refused_one_are_traced(k):
    seen = []

    class Outer(k.Model):
        def __init__(self):
            super().__init__()
            self.inner = small(k, k.layers.BatchNormalization())

        def call(self, x, training=None):
            seen.append(1)
            return self.inner(x)

    model = Outer()
    with bridged():
        for _ in range(4):
            model(X)
        seen.clear()
        assert max(runs(model, X) for _ in range(2)) == 1 and len(seen) == 4
        tfbridge.reset_stats()
        assert not np.allclose(model(X, training=True), model(X, training=False))


@both
def test_losses_are_cleared_and_warnings_given(k):
    class Penalized(k.layers.Layer):
        def call(self, x, training=None):
            if training:
                self.add_loss(tf.reduce_sum(x))
            return x

    model = small(k, Penalized())
    with bridged():
        tfbridge.warm_up(model, X)
        assert runs(model, X) == 1
        model(X, training=True)
        assert model.losses
        model(X)
        assert not model.losses
        if k is keras:
            dropping = k.Sequential([k.layers.Embedding(3, 2, mask_zero=True), k.layers.Flatten()])
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                assert [runs(dropping, np.int32([[1, 0]])) for _ in range(3)][-1] == 1
            with pytest.warns(UserWarning, match="mask"):
                dropping(np.int32([[1, 0]]))


def test_a_recomputed_gradient_reaches_the_weights():
    model = small(keras)
    checkpointed = tf.recompute_grad(lambda x: model(x))
    with bridged():
        tfbridge.warm_up(model, tf.constant(X))
        for _ in range(4):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(checkpointed(tf.constant(X)))
            assert all(each is not None for each in tape.gradient(loss, model.trainable_weights))


@both
def test_training_calls_tapes_and_state(k):
    model, stateful = small(k, k.layers.Dropout(0.5)), k.layers.SimpleRNN(2, stateful=True)
    recurrent = k.Sequential([k.Input((8, 1), batch_size=3), stateful])
    with bridged():
        tfbridge.warm_up(model, X), tfbridge.reset_stats()
        assert not np.array_equal(model(X, training=True), model(X, training=True))
        with tf.GradientTape() as tape:
            y = model(X)
        assert all(each is not None for each in tape.gradient(y, model.trainable_variables))
        results = [tfbridge.warm_up(recurrent, X[..., None]).numpy() for _ in range(2)]
        assert not np.array_equal(*results) and tfbridge.stats().backend_runs == 0
        assert all(each in reasons() for each in ("training", "gradient tape", "side effects"))


def test_a_model_is_still_saved_copied_and_collected(tmp_path):
    model = small(keras)
    with bridged():
        tfbridge.warm_up(model, X), model.predict(X, verbose=0)
        model.save(tmp_path / "model.keras")
        for other in (keras.models.load_model(tmp_path / "model.keras"), copy.deepcopy(model)):
            assert_close(other(X), model(X))
        reference = weakref.ref(model.layers[0])
        del model
        gc.collect()
        assert reference() is None


def test_a_grouped_convolution_is_taken_from_xla():
    model = keras.Sequential([keras.Input((6, 6, 8)), keras.layers.Conv2D(8, 3, groups=4, activation="relu")])
    x = floats(1, 6, 6, 8)
    with bridged():
        f = tf.function(lambda x: model(x))
        f(x)
        assert runs(f, x) == 1 and tfbridge.report().functions[0].path == "direct"
        tfbridge.warm_up(model, x), tfbridge.warm_up(model, x), tfbridge.reset_stats()
        assert_close(model(x), f(x))
        assert (tfbridge.stats().backend_runs, tfbridge.stats().graphs) == (2, 0), reasons()
