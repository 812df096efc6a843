"""The command line on the files that people have: older formats, and their own data."""

import importlib.util

import h5py
import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from support.bridge import assert_close
from support.cases import floats
from tfbridge.cli import main

v1 = tf.compat.v1


@pytest.fixture
def refusal(capfd):
    def run(*words):
        capfd.readouterr()
        assert main(list(map(str, words))) == 2
        out, err = capfd.readouterr()
        assert not out and err.count("\n") == 1
        return err

    return run


@pytest.fixture(scope="module")
def keras2():
    return pytest.importorskip("tf_keras")


def test_a_keras_2_saved_model_with_its_optimizer(keras2, tmp_path, as_json, monkeypatch):
    model, x = keras2.Sequential([keras2.Input((4,), name="x"), keras2.layers.Dense(2)]), floats(3, 4)
    model.compile(keras2.optimizers.legacy.Adam(), "mse")
    model.optimizer.apply_gradients([(tf.ones_like(weight), weight) for weight in model.weights])
    model.save(tmp_path / "model")
    from tensorflow.python.saved_model import revived_types

    monkeypatch.setenv("TFBRIDGE_MIN_CLUSTER_SIZE", "1")
    monkeypatch.setattr(revived_types, "_REVIVED_TYPE_REGISTRY", {})  # As if tf_keras had not been imported.
    with pytest.raises(AttributeError, match="add_slot"):
        tf.saved_model.load(tmp_path / "model")
    assert as_json("verify", tmp_path / "model")["nodes_offloaded"] > 0
    as_json("export", tmp_path / "model", tmp_path / "m.onnx")
    assert_close(onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x}), model(x))


def test_a_keras_2_h5_file(keras2, tmp_path, as_json, refusal, monkeypatch):
    model = keras2.Sequential([keras2.Input((5, 5, 2), name="image"), keras2.layers.DepthwiseConv2D(3)])
    model.save(tmp_path / "m.h5")
    path = (tmp_path / "m.h5").rename(tmp_path / "old.keras")  # Keras 2.12 wrote HDF5 under this suffix.
    as_json("export", path, tmp_path / "m.onnx")
    x = floats(2, 5, 5, 2)
    assert_close(onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"image": x}), model(x))
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == "tf_keras" else find(name))
    message = refusal("explain", path)
    assert "groups" in message and "tf_keras==" in message and len(message) < 600


def test_keras_2_files_that_cannot_be_loaded(keras2, tmp_path, refusal):
    class Mine(keras2.layers.Layer):
        pass

    mark = str(tmp_path / "ran")
    code = keras2.layers.Lambda(lambda x: (open(mark, "w").close(), x)[1])
    for name, layer in (("code", keras2.Sequential([code])), ("mine", Mine()), ("weights", keras2.layers.Dense(1))):
        model = keras2.Sequential([keras2.Input((2,)), layer])
        (model.save_weights if name == "weights" else model.save)(tmp_path / f"{name}.h5")
    (tmp_path / "ran").unlink()
    assert "Lambda" in refusal("verify", tmp_path / "code.h5") and not (tmp_path / "ran").exists()
    assert "your own classes" in refusal("verify", tmp_path / "mine.h5")
    assert h5py.is_hdf5(tmp_path / "weights.h5") and "weights and no model" in refusal(
        "verify", tmp_path / "weights.h5"
    )


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    with tf.Graph().as_default() as graph, tf.device("GPU:3"):
        x, scale = v1.placeholder(tf.float32, [None, 4], "Input/X"), v1.placeholder(tf.float32, name="scale")
        hidden = tf.tanh(x @ floats(4, 3), "hidden") * v1.placeholder_with_default(2.0, [])
        tf.identity(hidden * scale, "scaled"), tf.math.top_k(hidden, 2, name="best")
        tf.identity(tf.constant(1.0, name="unused"))
    for name in ("graph.pb", "graph.pbtxt"):
        tf.io.write_graph(graph, str(folder), name, as_text=name.endswith("txt"))
    return folder / "graph.pb"


def test_a_frozen_graph(frozen, tmp_path, as_json):
    x, path = floats(5, 4), tmp_path / "m.onnx"
    result = as_json("export", frozen, path, "--shape", "scale=")
    assert (list(result["inputs"]), list(result["outputs"])) == (["Input/X", "scale"], ["best", "best:1", "scaled"])
    actual = onnxruntime.InferenceSession(path).run(["scaled"], {"Input/X": x, "scale": np.array(3, np.float32)})
    assert_close(actual, np.tanh(x @ floats(4, 3)) * 6)
    result = as_json("export", frozen.with_suffix(".pbtxt"), path, "--inputs", "hidden:0", "--outputs", "best, best:1")
    assert (list(result["inputs"]), list(result["outputs"])) == (["hidden"], ["best", "best:1"])
    assert as_json("verify", frozen, "--outputs", "hidden")["nodes_offloaded"] > 0


def test_mistakes_with_frozen_graphs(frozen, saved_model, tmp_path, refusal):
    with tf.Graph().as_default() as graph:
        v1.placeholder(tf.float32, [1]) * v1.Variable(1.0, name="weight")
    tf.io.write_graph(graph, str(tmp_path), "live.pb", as_text=False)
    (tmp_path / "renamed.pb").write_bytes((saved_model / "saved_model.pb").read_bytes())
    (tmp_path / "cut.pb").write_bytes(frozen.read_bytes()[:-9])
    assert "not frozen" in refusal("explain", tmp_path / "live.pb")
    assert all("no GraphDef" in refusal("explain", tmp_path / name) for name in ("renamed.pb", "cut.pb"))
    assert "placeholders are Input/X, scale" in refusal("explain", frozen, "--inputs", "x")
    assert "scaled" in refusal("explain", frozen, "--outputs", "y")
    assert "--shape" in refusal("verify", frozen)
    assert "is a SavedModel" in refusal("explain", saved_model, "--outputs", "y")


def test_real_inputs(saved_model, tmp_path, as_json, refusal):
    left, right = floats(5, 4, dtype=np.float64), np.ones((5, 3), ">i2")
    np.savez(tmp_path / "named.npz", right=right, left=left)
    np.savez_compressed(tmp_path / "ordered.npz", left, right)
    for name, array in {"left": left, "right": right, "row": left[0], "objects": left.astype(object)}.items():
        np.save(tmp_path / name, array)
    (tmp_path / "table.npy").write_text("1,2,3,4")
    both = ["--data", f"right={tmp_path}/right.npy", "--data", tmp_path / "left.npy"]
    for words in (["--data", tmp_path / "named.npz"], ["--inputs", tmp_path / "ordered.npz"], both):
        assert as_json("verify", saved_model, *words)["outputs"][0]["size"] == 15
    for name, expected in [
        ("left", "the inputs are left, right"),
        ("missing", "does not exist"),
        ("objects", "Python objects"),
        ("table", "numpy.save"),
    ]:
        assert expected in refusal("bench", saved_model, "--data", tmp_path / f"{name}.npy")
    assert "batch axis" in refusal("bench", saved_model, *both[:2], "--data", tmp_path / "row.npy")


def test_data_is_not_rounded_to_integers(tmp_path, refusal, as_json):
    keras.Sequential([keras.Input((2,), dtype="int32"), keras.layers.Embedding(5, 2)]).save(tmp_path / "m.keras")
    for name, row in (("whole", [1.0, 4.0]), ("halves", [1.0, 2.5]), ("beyond", [1, 5])):
        np.save(tmp_path / name, [row])
    assert as_json("verify", tmp_path / "m.keras", "--data", tmp_path / "whole.npy")["ok"]
    assert "cannot hold" in refusal("verify", tmp_path / "m.keras", "--data", tmp_path / "halves.npy")
    assert "not in [0, 5)" in refusal("bench", tmp_path / "m.keras", "--data", tmp_path / "beyond.npy")


def test_a_signature_that_takes_examples(tmp_path, as_json, refusal):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")])
    def serve(examples):
        return {"y": tf.exp(tf.io.parse_example(examples, {"x": tf.io.FixedLenFeature([2], tf.float32)})["x"]) + 1}

    tf.saved_model.save(tf.Module(), str(tmp_path / "model"), serve)
    records = []
    for last in (1.0, 0.0):  # The second ends in zero bytes, which NumPy drops.
        example = tf.train.Example()
        example.features.feature["x"].float_list.value.extend([3.0, last])
        records.append(example.SerializeToString())
    np.save(tmp_path / "records.npy", records)
    with tf.io.TFRecordWriter(str(tmp_path / "records.tfrecord")) as writer:
        for record in records:
            writer.write(record)
    for command in ("verify", "bench"):
        assert "tf.Example records" in refusal(command, tmp_path / "model")
    for name in ("records.npy", "records.tfrecord"):
        assert as_json("verify", tmp_path / "model", "--data", tmp_path / name)["outputs"][0]["size"] == 4
