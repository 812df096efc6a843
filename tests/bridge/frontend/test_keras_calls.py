"""`model(x)` and `predict` run through a traced function, where nothing can tell the difference."""

import copy
import gc
import re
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
        assert runs(model.predict, x, verbose=0, callbacks=[k.callbacks.Callback()]) and "callbacks" in reasons()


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
        assert runs(model, X) == 1 and tfbridge.stats().graphs == 0


@both
def test_anything_else_takes_keras_s_path_with_a_reason(k):
    seen = []

    class Counting(k.layers.Layer):
        def call(self, x):
            seen.append(1)
            return x

    masking = k.Sequential([k.Input((8,)), k.layers.Embedding(3, 2, mask_zero=True)])
    for model, x, reason in [
        (small(k, Counting()), X, "own class, Counting"),
        (small(k, k.layers.Lambda(lambda x: x * 2)), X, "own code"),
        (small(k, k.layers.Dense(2, lambda x: x + 1)), X, "own code"),
        (small(k, k.layers.ActivityRegularization(l2=1.0)), X, "adds a loss"),
        (masking, np.ones((2, 8), np.int32), "carries a mask"),
    ]:
        with bridged():
            seen.clear()
            tfbridge.warm_up(model, x)
            assert [runs(model, x), runs(model, x)] == [0, 0] and reason in reasons()
            assert len(seen) == 5 * ("Counting" in reason) and len(model.losses) == ("loss" in reason)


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
