import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close
from tfbridge import counters
from tfbridge.runtime.unattached import UnattachedCluster


@pytest.fixture
def no_fallback(monkeypatch):
    made, make = [], UnattachedCluster.__init__
    monkeypatch.setattr(UnattachedCluster, "__init__", lambda self, *args: (made.append(self), make(self, *args))[1])
    yield
    counts = [counters.native(number) for cluster in made for number in cluster.record.native_ids]
    assert counts and all(each["backend_runs"] > 0 == each["tensorflow_runs"] for each in counts)


def test_results_are_arrays_of_their_own(model, x, no_fallback):
    frozen = tfbridge.freeze(model, x)
    inputs = [x, x * 2, np.asfortranarray(x * 3), tf.constant(x * 4), (x * 5).tolist()]
    results = [frozen(each) for each in inputs]
    assert all(type(each) is np.ndarray for each in results)
    assert_close(results, [model(tf.constant(each)) for each in inputs])


def test_it_holds_today_s_weights_at_any_open_size(no_fallback):
    weights = tf.Variable([1.0, 2.0])
    frozen = tfbridge.freeze(lambda x: x * weights, tf.TensorSpec([None, 2]))
    weights.assign([0.0, 0.0])
    for rows in (1, 1, 3, 0, 1, 50_000):
        np.testing.assert_array_equal(frozen(np.ones((rows, 2), np.float32)), np.tile([1, 2], (rows, 1)))


def test_structures_and_python_values(x, no_fallback):
    def fn(batch, scale):
        return {"pair": (batch["b"] * scale, None), "total": tf.reduce_sum(batch["a"])}

    frozen = tfbridge.freeze(fn, {"b": x, "a": x}, 2.0)
    for _ in range(2):
        result = frozen({"a": x + 1, "b": x}, 2.0)
        assert result["pair"][1] is None
        assert_close([result["pair"][0], result["total"]], [x * 2, (x + 1).sum()])
    with pytest.raises(ValueError, match=r"frozen with the value 2\.0, but got 3\.0"):
        frozen({"a": x, "b": x}, 3.0)
    with pytest.raises(ValueError, match="structure"):
        frozen({"a": x, "c": x}, 2.0)


def test_other_shapes_and_dtypes_are_errors(model, x):
    frozen = tfbridge.freeze(model, x)
    frozen(x), frozen(x)
    with pytest.raises(ValueError, match=r"shape \(1, 4\).*frozen for \(2, 4\)"):
        frozen(x[:1])
    with pytest.raises(TypeError, match=r"float64.*frozen for float32"):
        frozen(x.astype(np.float64))
    with pytest.raises(TypeError, match="1 argument"):
        frozen(x, x)


def test_values_that_decide_shapes(x, no_fallback):
    reshape, mask = tfbridge.freeze(tf.reshape, x, np.array([4, 2])), tfbridge.freeze(lambda x: tf.where(x > 0), x)
    for sizes, shift in [([4, 2], 0), ([4, 2], 0), ([8, 1], 9), ([1, 8], -9), ([2, 4], 0.5)]:
        assert_close(reshape(x, np.array(sizes)), x.reshape(sizes))
        assert_close(mask(x + shift), np.argwhere(x + shift > 0))


def test_an_unsorted_top_k_is_sorted(x, no_fallback):
    frozen = tfbridge.freeze(lambda x: tf.math.top_k(x * 2, 3, sorted=False).values, x)
    assert_close(frozen(x), tf.math.top_k(x * 2, 3).values)


def test_complex_numbers(x, no_fallback):
    z = (x + 2j).astype(np.complex64)
    frozen = tfbridge.freeze(lambda z, w: (z + w, w + w), z, z[0, 0])
    assert_close([frozen(z, z[0, 0]), frozen(z, z[0, 1])], [(z + w, w + w) for w in z[0, :2]])


def test_a_failed_guard_gets_tensorflow_s_answer_or_error(x):
    def fn(x, at):
        return tf.gather(tf.math.lgamma(x), at)

    frozen = tfbridge.freeze(fn, x, np.arange(2))
    for values in (abs(x), abs(x), -abs(x), abs(x)):  # Negative values fail the guard.
        assert_close(frozen(values, np.arange(2)), fn(values, np.arange(2)))
    with pytest.raises(tf.errors.InvalidArgumentError):
        frozen(abs(x), -np.arange(2))


def test_threads(no_fallback):
    frozen = tfbridge.freeze(lambda x: x * 2, tf.TensorSpec([None]))
    inputs = [np.full(3 + index // 100 % 2, index, np.float32) for index in range(2000)]
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(y, x * 2) for x, y in zip(inputs, pool.map(frozen, inputs)))


@pytest.mark.parametrize("backend", tfbridge.list_backends())
def test_each_backend(model, x, backend):
    frozen = tfbridge.freeze(model, x, backend=backend)
    for _ in range(2):
        np.testing.assert_allclose(frozen(x), model(x), rtol=1e-4)
    # Not through the model: with oneDNN, TensorFlow's own Relu drops a NaN.
    assert np.isnan(tfbridge.freeze(lambda x: tf.clip_by_value(x * 2, -1, 1), x, backend=backend)(x * np.nan)).all()
    assert tfbridge.verify(model, x, backend=backend).nodes_offloaded == 3


def test_refusals(x):
    with pytest.raises(tfbridge.NotOffloadable, match=r"wave \(Sin\): is disabled") as raised:
        tfbridge.freeze(lambda x: tf.sin(x * 2, name="wave"), x, disabled_ops="Sin")
    assert [each.op for each in raised.value.declined] == ["Sin"]
    with pytest.raises(ValueError, match="is 'abacus'"):
        tfbridge.freeze(tf.exp, x, backend="abacus")


def test_it_pickles_with_its_weights_and_without_its_example(no_fallback):
    weight = tf.Variable(np.arange(12, dtype=np.float32).reshape(4, 3))

    def fn(inputs, scale):
        return {"y": tf.tanh(inputs["x"] @ weight / scale), "nothing": None, "half": tf.cast(weight, tf.bfloat16) * 2}

    example = np.full((2, 4), 0.123, np.float32)
    frozen = tfbridge.freeze(fn, {"x": example}, 50)
    expected = frozen({"x": example * 2}, 50)
    weight.assign(weight * 0)
    content = pickle.dumps(frozen)
    assert example.tobytes() not in content
    copy = pickle.loads(content)
    np.testing.assert_equal(copy({"x": example * 2}, 50), expected)
    with pytest.raises(ValueError, match="frozen with the value 50"):
        copy({"x": example}, 51)
