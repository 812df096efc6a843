"""What the table cannot say: ownership of data, mixed operands, creation, devices and tracing."""

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from tfbridge import linalg, numeric
from tfbridge.tensor import Tensor

backends = pytest.mark.parametrize("backend", ["numpy", "tensorflow"])


def listed(x):
    return np.asarray(x).tolist()


@backends
def test_properties(backend):
    x = numeric.tensor([[1, 2, 3]], backend=backend, dtype=tf.bfloat16, device="CPU")
    assert (x.shape, x.ndim, x.size, x.dtype, x.device, x.backend) == (
        (1, 3),
        2,
        3,
        ml_dtypes.bfloat16,
        "CPU:0",
        backend,
    )
    assert isinstance(x.numpy(), np.ndarray) and isinstance(x[0, 0].numpy(), np.ndarray)
    assert type(x[0, 1].item()) is float and f"{x[0, 1]:.1f}" == "2.0"
    assert 2 in x and 5 not in x
    assert numeric.finfo(x).eps == numeric.finfo("bfloat16").eps == 2**-7


@pytest.mark.parametrize("make", [np.array, tf.Variable, tf.constant])
def test_writes_reach_the_data_unless_it_is_immutable(make):
    data = make([1.0, 2.0])
    x = same = Tensor(data)
    before = numeric.clone(x)
    x += 1
    x //= 2
    x[1] *= 5
    assert x is same and listed(x) == [1, 5] and listed(before) == [1, 2]
    assert listed(data) == ([1, 2] if make is tf.constant else [1, 5])


def test_a_keras_variable_is_updated():
    weight = tf.keras.Variable([1.0, 2.0])
    Tensor(weight)[0] = 3
    assert listed(weight.numpy()) == [3, 2]


@backends
def test_mixed_operands(backend):
    x = numeric.tensor([1.0, 2.0], backend=backend, dtype="float32")
    for result in (np.array([3, 3]) - x, np.float32(3) - x, [3, 3] - x):
        assert result.backend == backend and listed(result) == [2, 1]
    assert listed((np.array([2, 2]) > x).data) == [True, False]
    assert (x + tf.constant([1, 1])).backend == "tensorflow"
    for left in (tf.constant([2.0, 2.0]), tf.Variable([2.0, 2.0])):
        assert listed(left - x) == [1, 0] and listed(left > x) == [True, False] and listed(left == x) == [False, True]
    assert listed(x[tf.constant([1])]) == listed(x[numeric.tensor(1, backend=backend) :]) == [2]
    x += tf.constant([1.0, 1.0])
    assert x.backend == backend and listed(x) == [2, 3]
    assert (x == None) is False  # noqa: E711


def test_tensorflow_on_the_left_falls_back_to_promotion():
    assert listed(tf.constant([1, 2]) * Tensor(tf.constant([0.5, 0.5]))) == [0.5, 1]
    assert listed(tf.constant([1, 2]) * Tensor(np.array([0.5, 0.5]))) == [0.5, 1]


@backends
def test_creation(backend):
    like = numeric.zeros(1, backend=backend)
    for found, expected in [
        (numeric.zeros((2, 1), backend=backend, dtype=tf.int8), np.zeros((2, 1), "i1")),
        (numeric.eye(2, 3, 1, backend=backend), np.eye(2, 3, 1)),
        (numeric.arange(3, backend=backend), np.arange(3)),
        (numeric.arange(1, 0, -0.3, backend=backend), np.arange(1, 0, -0.3)),
        (numeric.arange(3, dtype="bfloat16", backend=backend), np.arange(3).astype("bfloat16")),
        (numeric.tensor([0.1], backend=backend), np.array([0.1])),
        (numeric.tensor([like, like]), np.zeros((2, 1))),
        (numeric.from_numpy(np.ones(2, "f2"), backend=backend), np.ones(2, "f2")),
        (numeric.as_tensor_like(like, [1, 2]), np.array([1, 2])),
        (numeric.as_tensor_like(like, tf.constant([1])), np.array([1], "i4")),
    ]:
        assert found.backend == backend
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Tensor("text"), TypeError, "booleans or numbers"),
        (lambda: Tensor(tf.constant("text")), TypeError, "booleans or numbers"),
        (lambda: Tensor(np.ma.array([1])), TypeError, "masked array"),
        (lambda: Tensor([1]) + "text", TypeError, "unsupported operand"),
        (lambda: Tensor([1j]) < 1, TypeError, "no order"),
        (lambda: numeric.zeros(1, backend="torch"), ValueError, "choose numpy or tensorflow"),
        (lambda: numeric.zeros(1, device="GPU"), ValueError, "only CPU"),
        (lambda: numeric.zeros(1, backend="tensorflow", device="GPU:99"), ValueError, "choose one of CPU:0"),
        (lambda: numeric.argsort([1], -1, "stable"), TypeError, "True or False"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_gradients_flow():
    weight = tf.Variable([2.0, 4.0])
    with tf.GradientTape() as tape:
        x = Tensor(weight)
        loss = tf.reduce_sum(tf.ones(2) * (x**2)[[1, 0]]) + numeric.median(x) + numeric.log2(x[0]) * np.log(2).item()
    np.testing.assert_allclose(tf.convert_to_tensor(tape.gradient(loss, weight)), [5, 8.5], 1e-6)


def test_tensors_pass_in_and_out_of_a_tf_function():
    @tf.function
    def step(total, x):
        total += numeric.masked_mean(x, x < 0)
        return x * 2

    total = Tensor(tf.Variable(0.0))
    for value in (1.0, 2.0):
        assert listed(step(total, Tensor(tf.constant([value, -1]))).data) == [2 * value, -2]
    assert total.item() == 3 and step.experimental_get_tracing_count() == 1


def test_unknown_shapes():
    spec = [tf.TensorSpec([None])]
    assert tf.function(lambda x: numeric.sum(Tensor(x) * 2), input_signature=spec)(tf.ones(2)).item() == 4
    with pytest.raises(ValueError, match="static shape"):
        tf.function(numeric.median, input_signature=spec)(tf.ones(2))


def test_a_traced_check_raises_when_it_runs():
    with pytest.raises(tf.errors.InvalidArgumentError, match="not positive definite"):
        tf.function(linalg.cholesky)(-tf.eye(2))


def test_results_stay_on_their_device():
    with tf.Graph().as_default():  # A graph may name a device that this machine lacks.
        with tf.device("GPU:1"):
            x = Tensor(tf.eye(2))
        x[0] += 1
        results = [x, 1 - x, x[x > 0], numeric.median(x), numeric.as_tensor_like(x, [1]), *linalg.svd(x)]
    assert {result.device for result in results} == {"GPU:1"}


def test_tensorflow_keeps_its_own_behaviour():
    numeric.maximum(tf.ones(1), 2)
    assert not hasattr(tf.ones(1), "astype")
