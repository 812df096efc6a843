"""Checks that loops and branches run in ORT as a whole."""

import numpy as np
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, clusters, declined, function

CONTROL_FLOW = ("LoopCond", "Merge", "Switch", "_SwitchN")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def repeat(count, body, state):
    return tf.while_loop(lambda i, _: i < count, lambda i, s: (i + 1, body(s)), (0, state))[1]


def loops_folded():
    return sum(op == "LoopCond" for cluster in clusters() for op in cluster.nodes.values())


def reasons_to_stay():
    return {reason for _, op, reason in declined() if op in CONTROL_FLOW}


def check_whole(fn, *calls, specs=(), rtol=1e-4):
    """ORT gives TensorFlow's answer to each call, a tuple of arguments, and no control flow is left in TensorFlow."""
    plain = function(fn, *specs)
    expected = [plain(*call) for call in calls]
    with bridged():
        offloaded = function(fn, *specs)
        for call, answer in zip(calls, expected):
            assert_close(offloaded(*call), answer, rtol)
        assert not reasons_to_stay()
        assert any(op in CONTROL_FLOW for cluster in clusters() for op in cluster.nodes.values())
        assert_offloaded(share=0)
        return tfbridge.stats()
