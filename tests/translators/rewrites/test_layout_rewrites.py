"""Images stay channels first inside a network."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import floats
from support.structure import batch_norm, conv, counts, dense, models, ops, optimized
from tfbridge import backends

IMAGE = floats(2, 8, 6, 16)
POOL_GUARD = {"GlobalAveragePool": 1, "ReduceSum": 1, "IsNaN": 1, "Cast": 1}


def squeeze_excite(x):
    pooled = tf.reduce_mean(x, [1, 2])[:, None, None]
    return x * tf.sigmoid(conv(tf.nn.relu(conv(pooled, 16, 1)), x.shape[-1], 1))


STEPS = {
    "relu6": tf.nn.relu6,
    "silu": tf.nn.silu,
    "batch norm": batch_norm,
    "fused batch norm": lambda x: batch_norm(tf.nn.relu(x), fused=True),
    "residual": lambda x: x + conv(x, x.shape[-1], seed=1),
    "squeeze excite": squeeze_excite,
    "spatial gate": lambda x: x * tf.reduce_max(x, -1, keepdims=True),
    "centered": lambda x: x - tf.reduce_mean(x, [0, 1, 2]),
    "pad": lambda x: tf.pad(x, [[0, 0], [1, 0], [2, 1], [0, 0]]),
    "pad channels": lambda x: tf.pad(x, [[0, 0], [0, 0], [0, 1], [1, 2]], constant_values=0.5),
    "mirror": lambda x: tf.pad(x, [[0, 0], [1, 1], [0, 1], [0, 0]], "REFLECT"),
    "concat": lambda x: tf.concat([x, tf.nn.relu(x)], -1),
    "concat rows": lambda x: tf.concat([x, -x], 1),
    "crop": lambda x: x[:, ::-1, :, 1:],
    "split": lambda x: tf.multiply(*tf.split(tf.concat([x, x + 1], -1), 2, -1)),
    "tile": lambda x: tf.tile(x, [1, 2, 1, 1]),
    "select": lambda x: tf.where(x > floats(x.shape[-1]), x, x * x),
    "max pool": lambda x: tf.nn.max_pool2d(x, 3, 1, "SAME"),
    "average pool": lambda x: tf.nn.avg_pool2d(x, 2, 1, "SAME"),
    "repeat": lambda x: tf.repeat(tf.repeat(x, 2, 1), 2, 2),
    "enlarge": lambda x: tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest"),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("changing", [(), (0, 1, 2)], ids=["fixed", "changing"])
def test_only_the_ends_are_transposed(name, changing):
    assert ops(lambda x: conv(STEPS[name](conv(x, 16)), 4), IMAGE, changing=changing)["Transpose"] == 2


def test_sequences_and_volumes():
    def sequence(x):
        x = tf.nn.relu(tf.nn.conv1d(x, floats(3, 16, 8), 1, "SAME") * floats(8) + floats(8))
        return tf.nn.conv1d(tf.nn.max_pool1d(x, 2, 2, "VALID"), floats(3, 8, 4), 1, "VALID")

    def volume(x):
        x = tf.nn.relu(batch_norm(tf.nn.conv3d(x, floats(2, 2, 2, 4, 5), [1] * 5, "SAME")))
        return tf.nn.conv3d(x, floats(2, 2, 2, 5, 3), [1] * 5, "SAME")

    assert ops(sequence, floats(2, 12, 16)) == {
        "Transpose": 2,
        "Reshape": 2,
        "Conv": 2,
        "Relu": 1,
        "MaxPool": 1,
        **POOL_GUARD,
    }
    assert ops(volume, floats(1, 3, 4, 5, 4)) == {"Transpose": 2, "Conv": 2, "Relu": 1}


def test_a_region_with_many_results_keeps_its_one_transpose():
    def fan(x):
        y = conv(x, 8)
        return tf.abs(y), tf.exp(y), tf.square(y)

    assert ops(fan, IMAGE)["Transpose"] == 2


def test_a_classifier_ends_in_a_global_pool():
    found = ops(lambda x: dense(tf.reduce_mean(tf.nn.relu(conv(x, 8)), [1, 2]), 5), IMAGE, changing=[0])
    assert found == {"Transpose": 1, "Conv": 1, "Relu": 1, "GlobalAveragePool": 1, "Reshape": 1, "Gemm": 1}


def test_a_network_stays_in_the_blocked_layout(tmp_path):
    def network(x):
        x = tf.nn.relu(batch_norm(conv(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 16, padding="VALID")))
        x = tf.nn.relu(x + batch_norm(conv(x, 16, seed=1)))
        x = tf.concat([x, conv(tf.nn.relu6(batch_norm(x)), 16, seed=2)], -1)
        return conv(tf.nn.max_pool2d(batch_norm(x), 2, 2, "VALID"), 16)

    found = counts(optimized(models(network, IMAGE)[0], tmp_path / "model.onnx"))
    assert set(found) - set(POOL_GUARD) <= {"Conv", "Concat", "MaxPool", "ReorderInput", "ReorderOutput", "Transpose"}
    assert found["ReorderInput"] <= 1 and found["ReorderOutput"] <= 2  # The guard's one pixel leaves the layout too.


def test_a_gate_stays_in_the_blocked_layout(tmp_path):
    *_, model = models(lambda x: conv(squeeze_excite(conv(x, 32)), 16), IMAGE, changing=[0])
    spread = backends.resolve("cpu")[0].target.release >= (1, 32)
    assert counts(model)["Resize"] == spread
    # The result leaves the layout, and so does the gate's one pixel, for its sigmoid.
    assert (counts(optimized(model, tmp_path / "model.onnx"))["ReorderOutput"] <= 2) == spread


def test_sizes_that_depend_on_the_data():
    def picked(x):
        y = tf.nn.relu(conv(x, 4))
        return tf.boolean_mask(y, y[..., 0] > 0.5) * 2

    assert sum(counts(model)["Conv"] for model in models(picked, IMAGE)) == 1


EXTRAS = {
    "conv": lambda x: conv(x, 8),
    "strided conv": lambda x: conv(x, 5, 1, 2),
    "swap": lambda x: tf.transpose(x, [0, 2, 1, 3]),
    "row means": lambda x: x + tf.reduce_mean(x, 2)[:, :, None],
    "one image": lambda x: x * x[0],
    "one column": lambda x: x + x[:1, :, :1, :1],
    "tokens": lambda x: tf.reshape(tf.tanh(tf.reshape(x, [tf.shape(x)[0], -1, x.shape[-1]])), tf.shape(x)),
    "stride": lambda x: tf.concat([x, x], 2)[:, :, ::2],
    "triple": lambda x: tf.repeat(x, 3, 2),
    "dense": lambda x: dense(x, 6),
}


@given(
    steps=st.lists(st.tuples(st.sampled_from([*STEPS, *EXTRAS]), st.booleans()), min_size=2, max_size=6),
    shape=st.tuples(st.integers(1, 2), st.integers(2, 4), st.integers(2, 4)),
    changing=st.sampled_from([(), (0,), (0, 1, 2)]),
)
def test_random_networks(steps, shape, changing):
    def network(x):
        x, results = conv(x, 8), []
        for name, is_result in steps:
            if name != "mirror" or not any(earlier == "strided conv" for earlier, _ in steps):
                x = {**STEPS, **EXTRAS}[name](x)
            results += [x] * is_result
        return [*results, conv(x, 3)]

    assert ops(network, np.float32(floats(*shape, 3) / 2), changing=changing)["Conv"] >= 2
