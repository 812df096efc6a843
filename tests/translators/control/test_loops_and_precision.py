"""Under a lower precision, a loop either runs whole and exact, or stays so that its body's products can be lowered."""

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, function
from support.loops import loops_folded, normal, reasons_to_stay, repeat


def program(width):
    weights = tf.Variable(normal(width, width) / np.float32(width**0.5))
    return lambda x: repeat(3, lambda x: tf.nn.relu(x @ weights), x), normal(1, width)


def test_a_loop_of_small_products_runs_whole():
    fn, x = program(32)
    with bridged(precision="int8"):
        assert_close(function(fn)(x), fn(x))
        assert_offloaded(share=0)
        assert loops_folded() == 1 and not reasons_to_stay()


def test_the_body_of_a_loop_of_large_products_is_lowered():
    fn, x = program(512)
    with bridged(precision="int8", policy="always"):
        assert function(fn)(x).numpy() == pytest.approx(fn(x).numpy(), abs=0.05)
        assert loops_folded() == 0 and all("lower precision" in reason for reason in reasons_to_stay())
        assert "cpu, int8" in str(tfbridge.report())
