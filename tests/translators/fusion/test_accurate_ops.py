"""Our own GELU, LSTM and GRU keep the small results that ORT's kernels lose."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from support.bridge import assert_offloaded, bridged, function
from support.cases import assert_same, floats
from support.elements import sweep
from support.own_ops import check_each_set, ops_written, under_each_set

CELLS = {
    "LSTM": keras.layers.LSTM,
    "GRU": keras.layers.GRU,
    "GRU that resets its state": lambda *args, **options: keras.layers.GRU(*args, reset_after=False, **options),
}


def test_gelu_is_accurate_for_results_of_any_size():
    def gelu(x):
        return x * tf.math.erfc(x * -math.sqrt(0.5)) * 0.5

    x = sweep(np.float32)
    x = np.tile(x[~((x > -14) & (x < -12.5))], 2)  # There TensorFlow's erfc underflows.
    expected = function(gelu)(x)
    with bridged(), ops_written() as ops:
        for actual in under_each_set(function(gelu), x):
            assert_same([actual], [expected])
        assert_offloaded()
    assert ops["Gelu"] == 1


@pytest.mark.parametrize("cell", CELLS)
def test_a_gate_that_is_nearly_shut_still_lets_its_share_through(cell):
    layer, x = CELLS[cell](5, return_sequences=True, kernel_initializer="ones"), floats(2, 3, 4, low=0.1, high=0.3)
    layer.build(x.shape)
    bias = np.zeros(layer.cell.bias.shape, np.float32)
    if cell == "LSTM":
        bias[15:] = -25  # The output gate.
    else:  # With a candidate of 0, the state fades by the update gate alone.
        bias.reshape(-1)[:5] = -10
        for weights in (layer.cell.kernel, layer.cell.recurrent_kernel):
            weights.assign(weights * np.repeat(np.float32([1, 1, 0]), 5))
    layer.cell.bias.assign(bias)

    def fn(x):
        return layer(x, initial_state=[tf.ones([2, 5])] * len(tf.nest.flatten(layer.cell.state_size)))

    expected = function(fn)(x)
    assert 0 < np.abs(expected).min() < 1e-9
    with bridged(), ops_written() as ops:
        for actual in under_each_set(function(fn), x):
            assert_same([actual], [expected])
        assert_offloaded()
    assert ops[cell.split()[0]] == 1


@pytest.mark.parametrize("cell", CELLS)
def test_sequences_and_products_are_shared_among_threads(cell):
    layer = CELLS[cell](200, return_sequences=True, return_state=True, bias_initializer="random_normal")
    layer.build((None, None, 3))
    calls = [[floats(batch, turns, 3)] for batch, turns in [(1, 3), (7, 2), (53, 4)]]
    assert check_each_set(layer, calls, 2e-5, tf.TensorSpec([None, None, 3]))[cell.split()[0]]
