"""Lower precision: that it is really used, how close it stays, and when it is not used."""

import collections
import warnings

import numpy as np
import onnx
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, clusters, function, skip_call_races
from support.devices import DEVICE_BACKEND, require
from tfbridge import deviation, logs, settings
from tfbridge.backends import catalog
from tfbridge.compile import hardware
from tfbridge.native.core.layouts import TENSORFLOW
from tfbridge.runtime import background, race
from tfbridge.runtime.precision import CALIBRATION_CALLS
from tfbridge.translators.precision import scales


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setattr(logs, "_warned", set())


@pytest.fixture
def seconds(monkeypatch):
    """What each engine seems to take in a race: the lower precision, exact, and TensorFlow."""
    times, record = {0: 1e-3, 1: 2e-3, TENSORFLOW: 4e-3}, race.Race.record
    monkeypatch.setattr(race.Race, "record", lambda self, found: record(self, {each: times[each] for each in found}))
    skip_call_races(monkeypatch)
    return times


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def weight(*shape, seed=0):
    return tf.Variable(noise(*shape, seed=seed) / np.float32(np.prod(shape[:-1]) ** 0.5))


class Dense:
    def __init__(self):
        self.layers = {name: (weight(32, 32, seed=i), weight(32, seed=i)) for i, name in enumerate(["one", "one_more"])}

    def __call__(self, x):
        for name, (kernel, bias) in self.layers.items():
            with tf.name_scope(name):
                x = tf.nn.relu(x @ kernel + bias)
        return x


class Residual:
    def __init__(self):
        self.kernels = [weight(3, 3, 8, 8, seed=seed) for seed in range(3)]

    def conv(self, x, index):
        with tf.name_scope(f"conv{index}"):
            x = tf.nn.conv2d(x, self.kernels[index], 1, "SAME")
        with tf.name_scope(f"norm{index}"):
            return x * np.linspace(0.5, 2, 8, dtype=np.float32) + 0.1 * noise(8, seed=index)

    def __call__(self, x):
        x = tf.nn.max_pool2d(tf.nn.relu(self.conv(x, 0)), 2, 2, "VALID")
        return tf.nn.relu(x + self.conv(tf.nn.relu6(self.conv(x, 1)), 2))


ROWS, IMAGES = noise(16, 32, seed=9), noise(8, 12, 12, 8, seed=9)


def error(fn, model, x):
    return deviation.norm_error([fn(x).numpy()], [model(x).numpy()])


def is_lowered(fn, model, x):
    """Off by more than rounding, and by less than a few steps of int8."""
    return 1e-4 < error(fn, model, x) < 0.05


def ops(folder):
    """What ORT ran, in the only dumped compilation."""
    (path,) = folder.rglob("*.optimized.onnx")
    return collections.Counter(node.op_type for node in onnx.load(path).graph.node)


def test_products_need_no_calibration(tmp_path):
    model = Dense()
    with bridged(precision="int8", dump_dir=tmp_path):
        fn = function(model)
        assert all(is_lowered(fn, model, ROWS * size) for size in (1, 1000))
        assert_offloaded()
        assert tfbridge.report().clusters[0].precision == "int8" and "cpu, int8" in str(tfbridge.report())
    assert ops(tmp_path)["DynamicQuantizeMatMul"] == 2


def test_products_of_one_input_quantize_it_once(tmp_path):
    layers = [(weight(32, 8, seed=seed), weight(8, seed=seed)) for seed in range(3)]

    def model(x):
        return tf.stack([tf.abs(x) @ kernel + bias for kernel, bias in layers])

    with bridged(precision="int8", dump_dir=tmp_path):
        fn = function(model, tf.TensorSpec([None, 32]))
        assert is_lowered(fn, model, ROWS)
        assert (ops(tmp_path)["DynamicQuantizeLinear"], ops(tmp_path)["MatMulIntegerToFloat"]) == (1, 3)
        assert is_lowered(fn, model, ROWS[:3] * 100) and is_lowered(fn, model, ROWS[:5])
        assert_close(fn(ROWS * 0), model(ROWS * 0))
        assert_offloaded()


def test_each_channel_has_its_own_scale():
    kernel = tf.Variable(noise(32, 6) * np.float32([1e-6, 1e-3, 1, 1e3, 1e6, 0]))
    with bridged(precision="int8"):
        actual = function(lambda x: x @ kernel)(ROWS).numpy()
    errors = [deviation.norm_error([got], [want]) for got, want in zip(actual.T, (ROWS @ kernel.numpy()).T)]
    assert all(0 < each < 0.03 for each in errors[:-1]) and errors[-1] == 0


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda x, kernel: tf.reshape(x, [-1, 16]) @ kernel, (16, 16)),
        (lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"), (3, 3, 16, 16)),
        (lambda x, kernel: tf.nn.conv2d(x, kernel, 2, "VALID"), (1, 1, 16, 5)),
        (lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME", dilations=2), (3, 3, 16, 16)),
        (lambda x, kernel: tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME"), (3, 3, 16, 1)),
        (lambda x, kernel: tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME"), (3, 3, 16, 2)),
        (lambda x, kernel: tf.nn.depthwise_conv2d(x[..., :3], kernel, [1] * 4, "SAME"), (5, 5, 3, 1)),
        (lambda x, kernel: tf.nn.conv1d(x[0], kernel, 1, "SAME"), (3, 16, 16)),
        (lambda x, kernel: tf.nn.conv3d(x[None], kernel, [1] * 5, "SAME"), (2, 2, 2, 16, 16)),
    ],
)
def test_the_largest_weights_and_inputs_do_not_saturate(layer, shape):
    kernel, x = tf.Variable(tf.ones(shape)), 1 - np.abs(noise(2, 8, 8, 16)) / 20
    with bridged(precision="int8"):
        fn = function(lambda x: layer(x, kernel))
        tfbridge.warm_up(fn, x)
        assert 1e-5 < error(fn, lambda x: layer(x, kernel), x) < 0.01
        assert_offloaded()


def test_a_residual_network_stays_in_int8_throughout(tmp_path):
    model = Residual()
    with bridged(precision="int8", dump_dir=tmp_path):
        fn = function(model)
        tfbridge.warm_up(fn, IMAGES)
        assert is_lowered(fn, model, noise(*IMAGES.shape))
        assert_offloaded()
    ran = ops(tmp_path)
    assert [ran[op] for op in ("QuantizeLinear", "QLinearConv", "QLinearAdd", "DequantizeLinear")] == [1, 3, 1, 1]
    assert not ran.keys() & {"Conv", "Relu", "Clip", "MaxPool"}


def test_branches_and_averages_stay_in_int8(tmp_path):
    left, right = weight(1, 1, 8, 8), weight(3, 3, 8, 4)

    def model(x):
        joined = tf.concat([tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME")) for kernel in (left, right)], -1)
        return tf.reduce_mean(tf.nn.avg_pool2d(joined, 3, 2, "SAME"), [1, 2])

    with bridged(precision="int8", dump_dir=tmp_path):
        fn = function(model)
        tfbridge.warm_up(fn, IMAGES)
        assert is_lowered(fn, model, IMAGES)
    assert ops(tmp_path).keys() >= {"QLinearConcat", "QLinearAveragePool", "QLinearGlobalAveragePool"}


def test_a_large_bias_does_not_overflow():
    kernel, bias = tf.Variable(noise(3, 3, 8, 4) * 1e-9), tf.Variable([1.0, -2, 3, 4])
    with bridged(precision="int8"):
        fn = function(model := lambda x: tf.nn.conv2d(x, kernel, 1, "SAME") + bias)
        tfbridge.warm_up(fn, IMAGES)
        assert is_lowered(fn, model, IMAGES)


@pytest.mark.parametrize("size", [1, 5])
def test_rounded_weights_do_not_shift_a_channel(size):
    """All weights but one lie under half a step, and each would round to 0."""
    elements = np.full((size, size, 32, 4), 0.003, np.float32)
    elements[0, 0, 0] = 1
    kernel, x = tf.Variable(elements), 1 + noise(4, 9, 9, 32) / 100
    with bridged(precision="int8"):
        fn = function(model := lambda x: tf.nn.conv2d(x, kernel, 1, "VALID"))
        tfbridge.warm_up(fn, x)
        assert 1e-5 < error(fn, model, x) < 0.01


def test_rounding_keeps_the_sum_of_each_window():
    filters = noise(4, 6, 3, 3)
    nearest, steps = scales.per_channel(filters, 0, 64)
    lost = filters / steps[:, None, None, None] - scales.keep_window_sums(filters, nearest, steps, 64)
    assert np.abs(lost.sum((2, 3))).max() <= 0.501 and np.abs(lost).max() < 1


def test_the_first_calls_run_exact_and_all_count():
    model = Residual()
    with bridged(precision="int8"):
        fn = function(model)
        for call in range(CALIBRATION_CALLS):
            x = IMAGES * (5 if call == 3 else 1)
            assert_close(fn(x), model(x))
            assert "calibrate" in clusters()[0].reason
        fn(IMAGES)
        assert is_lowered(fn, model, IMAGES * 5) and clusters()[0].reason is None
        assert_offloaded()
        assert tfbridge.stats().compilations == 2


def test_placeholder_inputs_calibrate_nothing():
    model = Residual()
    with bridged(precision="int8"):
        fn = function(model)
        tfbridge.warm_up(fn, np.zeros_like(IMAGES))
        assert_close(fn(IMAGES), model(IMAGES))
        tfbridge.warm_up(fn, IMAGES)
        assert is_lowered(fn, model, IMAGES)


@pytest.mark.parametrize("policy", ["strict", "auto"])
@pytest.mark.parametrize("together", [True, False])
def test_every_sample_of_a_warm_up_counts(seconds, policy, together):
    model, samples = Residual(), [IMAGES / 50, IMAGES * 3, IMAGES / 10]
    with bridged(precision="int8", policy=policy):
        fn = function(model)
        for group in [samples] if together else [[each] for each in samples]:
            tfbridge.warm_up(lambda group: [fn(x) for x in group], group)
        assert tfbridge.stats().compilations == (2 if together else 3)
        tfbridge.reset_stats()
        assert is_lowered(fn, model, IMAGES * 3)
        assert tfbridge.stats().compilations == tfbridge.stats().tensorflow_runs == 0


def test_ranges_carry_over_to_other_shapes():
    model = Residual()
    with bridged(precision="int8"):
        fn = function(model, tf.TensorSpec([None, None, None, 8]))
        tfbridge.warm_up(fn, IMAGES)
        assert all(is_lowered(fn, model, x) for x in (IMAGES[:1], IMAGES[:3, :9], IMAGES[:2, :7, :10]))
        assert_offloaded()


def test_a_sample_that_is_not_finite_does_not_spoil_the_ranges():
    model, spoiled = Residual(), IMAGES.copy()
    spoiled[0, 0, 0, 0] = np.inf
    with bridged(precision="int8"):
        fn = function(model)
        tfbridge.warm_up(lambda: [fn(IMAGES), fn(spoiled)])
        assert is_lowered(fn, model, IMAGES)


@pytest.mark.parametrize(
    ("exclude", "quantized"), [("one", 1), ("one_more/", 1), ("one*", 0), ("one, one_more", 0), ("on", 2)]
)
def test_excluded_products_stay_exact(tmp_path, exclude, quantized):
    with bridged(precision="int8", precision_exclude=exclude, dump_dir=tmp_path):
        function(Dense())(ROWS)
    assert ops(tmp_path)["DynamicQuantizeMatMul"] == quantized


def test_an_excluded_convolution_is_found_behind_its_folded_norm(tmp_path):
    model = Residual()
    with bridged(precision="int8", precision_exclude=["conv1"], dump_dir=tmp_path):
        fn = function(model)
        tfbridge.warm_up(fn, IMAGES)
        assert is_lowered(fn, model, IMAGES)
    assert ops(tmp_path)["QLinearConv"] == 2


@pytest.mark.parametrize(("network", "x"), [(Dense, ROWS), (Residual, IMAGES)])
def test_loaded_weights_are_quantized_at_once_and_moving_ones_at_a_warm_up(network, x):
    model = network()
    kernel = model.kernels[0] if network is Residual else model.layers["one"][0]
    with bridged(precision="int8"):
        fn = function(model)
        tfbridge.warm_up(fn, x)
        kernel.assign(kernel * -4)
        assert is_lowered(fn, model, x)
        for _ in range(3):
            kernel.assign(kernel * -0.5)
            assert error(fn, model, x) < 0.05
        assert tfbridge.stats().compilations == 3
        tfbridge.warm_up(fn, x)
        assert is_lowered(fn, model, x) and tfbridge.stats().compilations == 4
        assert_offloaded()


def test_gradients_stay_exact():
    model = Dense()

    def gradients(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x) ** 2)
        return tape.gradient(loss, model.layers)

    with bridged(precision="int8"):
        assert_close(function(gradients)(ROWS), gradients(tf.constant(ROWS)))
        assert_offloaded(0.5)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x @ tf.transpose(x),
        lambda x: tf.image.resize(x[None, :, :, None], (40, 50), "lanczos3"),
        lambda x: tf.cast(x, tf.float64) @ noise(32, 32).astype(np.float64),
        lambda x: x @ np.where(noise(32, 32) > 2.5, np.inf, 1).astype(np.float32),
    ],
)
def test_other_products_stay_exact(fn):
    with bridged(precision="int8"):
        assert_close(function(fn)(ROWS), fn(tf.constant(ROWS)))


def test_auto_keeps_a_lower_precision_that_is_within_the_limit(seconds):
    model = Residual()
    with bridged(precision="int8", policy="auto"), warnings.catch_warnings():
        warnings.simplefilter("error", tfbridge.BridgeWarning)
        fn = function(model)
        for _ in range(CALIBRATION_CALLS + 12):
            fn(IMAGES)
            background.wait()
        tfbridge.reset_stats()
        assert all(is_lowered(fn, model, IMAGES) for _ in range(12))
        assert_offloaded()


def test_auto_goes_back_to_exact_above_the_limit(seconds):
    model = Dense()
    with bridged(precision="int8", policy="auto", precision_limit=1e-4):
        fn = function(model)
        with pytest.warns(tfbridge.BridgeWarning, match="went back to exact"):
            assert_close(tfbridge.warm_up(fn, ROWS), model(ROWS))
        assert_close(fn(ROWS), model(ROWS))
        assert_offloaded()
        (cluster,) = tfbridge.report().clusters
        assert (cluster.engine, cluster.precision) == ("cpu", "exact") and "precision_limit (0.0001)" in cluster.reason


def test_auto_notices_inputs_unlike_the_samples(seconds):
    model = Residual()
    with bridged(precision="int8", policy="auto"):
        fn = function(model)
        tfbridge.warm_up(fn, IMAGES)
        with pytest.warns(tfbridge.BridgeWarning, match="went back to exact"):
            fn(IMAGES * 100)
            assert_close(fn(IMAGES * 100), model(IMAGES * 100))
        assert_offloaded()


def test_auto_runs_exact_where_that_is_faster(seconds):
    model, seconds[0] = Dense(), 3e-3
    with bridged(precision="int8", policy="auto"):
        assert_close(tfbridge.warm_up(function(model), ROWS), model(ROWS))
        assert_offloaded()
        assert "int8 is no faster" in clusters()[0].reason


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_the_cpu_says_once_that_half_precision_cannot_help(precision):
    model = Dense()
    with bridged(precision=precision), pytest.warns(tfbridge.BridgeWarning, match="cannot help") as caught:
        for _ in range(2):
            assert_close(function(model)(ROWS), model(ROWS))
        assert_offloaded()
    assert len([each for each in caught if each.category is tfbridge.BridgeWarning]) == 1


def test_a_device_computes_in_float16_but_sums_in_float32():
    require(DEVICE_BACKEND)
    layers, images = Dense(), Residual()

    def total(x):  # Beyond float16's range.
        return tf.reduce_sum(layers(x * 1000))

    with bridged(precision="float16", backend=DEVICE_BACKEND):
        assert total(ROWS) > 7e4 and error(function(total), total, ROWS) < 5e-3
        assert 1e-5 < error(function(layers), layers, ROWS) < 5e-3
        assert 1e-5 < error(function(images), images, IMAGES) < 5e-3
        assert_offloaded()
        assert {cluster.precision for cluster in clusters()} == {"float16"}


def test_openvino_gets_a_hint(monkeypatch):
    backend, model = require("openvino"), Dense()
    assert '"bf16"' in catalog.OPENVINO.hinted(backend.device, 1, "bfloat16")["load_config"]
    monkeypatch.setattr(hardware, "obstacle", lambda backend, precision: None)
    with bridged(precision="bfloat16", backend="openvino"):
        assert error(function(model), model, ROWS) < 0.05
        assert_offloaded()
        assert clusters()[0].precision == "bfloat16"


def test_verify_and_freeze_calibrate_on_their_arguments():
    model = Residual()
    result = tfbridge.verify(function(model), IMAGES, precision="int8", backend="cpu")
    assert result.ok and 1e-4 < result.outputs[0].relative_error < 0.05
    frozen = tfbridge.freeze(function(model), IMAGES, precision="int8", backend="cpu")
    assert 1e-4 < deviation.norm_error([frozen(IMAGES)], [model(IMAGES).numpy()]) < 0.05


@pytest.mark.parametrize(
    ("actual", "exact", "expected"),
    [
        ([3.0, 4.5], [3.0, 4.0], 0.1),
        ([1, 2, 3, 5], [1, 2, 3, 4], 0.25),
        ([np.nan, np.inf, 2.0], [np.nan, np.inf, 1.0], 1),
        ([0.0, 1.0], [np.nan, 1.0], np.inf),
        ([np.inf], [1.0], np.inf),
        ([[0.5, 0.25, 0.25, 0]] * 3, [[0.25] * 4] * 3, 0.125**0.5),
        ([0.0], [0.0], 0),
        ([1.0], [0.0], np.inf),
        ([1.0], [1.0, 1.0], np.inf),
        ([], [], 0),
    ],
)
def test_the_error_measure(actual, exact, expected):
    assert deviation.norm_error([np.array(actual)], [np.array(exact)]) == pytest.approx(expected)


def test_settings():
    assert settings.read({}).precision == settings.read({"precision": "off"}).precision == "exact"
    with pytest.raises(ValueError, match="'int2'; choose exact, int8, int4, bfloat16 or float16"):
        settings.read({"precision": "int2"})
    for limit in ("nan", -1, "much"):
        with pytest.raises(ValueError, match=r"precision_limit is .* choose a finite number"):
            settings.read({"precision_limit": limit})
