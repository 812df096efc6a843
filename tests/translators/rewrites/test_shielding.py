"""An exported model gives the same answers with all of ORT's optimizers on."""

import numpy as np
import onnx
import onnxruntime
import optimizer_probes as probes
import pytest
import tensorflow as tf

import tfbridge
from tfbridge.standalone.shields import shield


@pytest.mark.parametrize("name", probes.UNSAFE)
def test_no_unsafe_optimizer_finds_its_pattern(name, monkeypatch):
    def make_shielded(*args, make=onnx.helper.make_model, **options):
        shield(model := make(*args, **options))
        return model

    expected = probes.run(probes.UNSAFE[name])
    monkeypatch.setattr(onnx.helper, "make_model", make_shielded)
    assert probes.agree(probes.run(probes.UNSAFE[name], []), expected)


def test_an_export_in_a_default_session(tmp_path):
    def fn(image, p, n):
        pooled = tf.nn.max_pool2d(tf.pad(image, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")
        near = [tf.nn.relu(p) + 1e-100, tf.abs(p) - 1e-100, tf.exp(p) * (1 - 1e-12), tf.cos(p) / (1 + 1e-12)]
        return pooled, *(-each for each in near), tf.truncatediv(1, n) * (n + 4) + 1, (p[None] @ p[:, None]) * 0.1 + 1

    arrays = {"image": -np.ones((1, 6, 6, 4), np.float32), "p": np.array([0.0, 1.0]), "n": np.int32([2])}
    path = tfbridge.export(fn, tmp_path / "m.onnx", *arrays.values())
    for actual, expected in zip(onnxruntime.InferenceSession(path).run(None, arrays), fn(**arrays), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-14)
