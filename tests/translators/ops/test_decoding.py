"""A decoding loop on a tiny model, written as transformers and keras-hub write theirs."""

import math

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, clusters, compare, function
from support.cases import floats

LAYERS, HEADS, SIZE, WORDS = 2, 2, 4, 30
WIDTH = HEADS * SIZE


def attend(q, k, v, allowed):
    return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) + (1 - tf.cast(allowed, q.dtype)) * -1e9) @ v


def appending(projected, cache, position):
    """Each layer has a cache. A step appends to it, and then moves the new entry to its place."""
    q, k, v = tf.unstack(tf.reshape(projected, [3, 1, HEADS, 1, SIZE]))
    k, v = (tf.concat(pair, 2) for pair in zip(tf.unstack(cache), (k, v)))
    places = tf.range(tf.shape(k)[2])
    mixed = attend(q, k, v, (places < position) | (places == tf.shape(k)[2] - 1))
    return mixed, dynamic_update_slice(cache, tf.stack([k, v])[:, :, :, -1:], [0, 0, 0, position, 0])


def in_place(projected, cache, position):
    """All layers share one cache, which a step takes apart and stacks again."""
    q, *new = tf.unstack(tf.reshape(projected, [3, 1, HEADS, 1, SIZE]))
    k, v = (dynamic_update_slice(cache[:, at], new[at], [0, 0, position, 0]) for at in range(2))
    return attend(q, k, v, tf.range(tf.shape(k)[2]) <= position), tf.stack([k, v], 1)


class Decoder:
    def __init__(self, attention):
        self.attention, self.table = attention, tf.Variable(floats(WORDS, WIDTH))
        self.kernels = [tf.Variable(floats(WIDTH, 3 * WIDTH, seed=seed)) for seed in range(LAYERS)]

    def step(self, position, tokens, caches):
        ids = tokens[:, position]
        tf.debugging.assert_less(ids, WORDS)
        x, updated = tf.gather(self.table, ids), []
        for layer, kernel in enumerate(self.kernels):
            cache = caches[layer] if self.attention is appending else caches[0][:, layer]
            mixed, cache = self.attention(x @ kernel, cache, position)
            x, updated = tf.sin(x + tf.reshape(mixed, [1, WIDTH])), [*updated, cache]
        best = keras.ops.argmax(tf.matmul(x, self.table, transpose_b=True), axis=-1)
        tokens = dynamic_update_slice(tokens, best[:, None], [0, position + 1])
        return position + 1, tokens, updated if self.attention is appending else [tf.stack(updated, 1)]

    def caches(self, length):
        if self.attention is appending:
            return [tf.zeros([2, 1, HEADS, length, SIZE])] * LAYERS
        return [tf.zeros([1, LAYERS, 2, HEADS, length, SIZE])]

    def __call__(self, tokens):
        length = tf.shape(tokens)[1]
        state = (0, tokens, self.caches(length))
        shapes = tf.nest.map_structure(lambda each: tf.convert_to_tensor(each).shape, state)
        return tf.while_loop(lambda position, *_: position < length - 1, self.step, state, shapes)[1:]


@pytest.mark.parametrize("attention", [appending, in_place])
def test_a_step_is_one_cluster_that_new_positions_and_lengths_do_not_recompile(attention):
    model, spec = Decoder(attention), tf.TensorSpec([1, None], tf.int32)
    prompts = [np.full([1, length], 7, np.int32) for length in (6, 9, 13, 20)]
    expected, f = list(map(function(model, spec), prompts)), function(model, spec)
    with bridged():
        assert_close(list(map(f, prompts[:2])), expected[:2])
        before = tfbridge.stats().compilations
        assert_close(list(map(f, prompts[2:])), expected[2:])
        assert_offloaded(share=0)
        (step,) = (cluster for cluster in clusters() if "MatMul" in " ".join(cluster.nodes.values()))
        assert {"Assert", "GatherV2", "ArgMax"} <= set(step.nodes.values())
        assert tfbridge.stats().compilations == before


@pytest.mark.parametrize(("attention", "copies"), [(appending, 3), (in_place, 3)])
def test_how_often_a_step_copies_its_cache(attention, copies, tmp_path):
    model, length = Decoder(attention), 100
    compare(model.step, np.int32(5), np.ones([1, length], np.int32), model.caches(length), dump_dir=tmp_path)
    (graph,) = (onnx.load(path).graph for path in tmp_path.rglob("*.onnx") if "optimized" not in path.name)
    types = {info.name: info.type.tensor_type for info in (*graph.value_info, *graph.output)}
    moves = [node for node in graph.node if node.op_type in ("Concat", "Slice", "Split", "ScatterND")]
    moved = sum(math.prod(dim.dim_value for dim in types[name].shape.dim) for node in moves for name in node.output)
    assert round(moved / (LAYERS * 2 * WIDTH * length)) == copies


def test_slices_of_stacks_and_of_slices():
    def f(x, y):
        joined = tf.stack([tf.concat([x, y], 2), tf.concat([y, x], 2) * 2])
        inner = tf.stack([joined, joined + 1], 1)[1:, :, :, 1:]
        return (
            joined[..., 3:, :],
            joined[0, :, 1:, 1:4],
            joined[:, :, :, :3, ::2],
            inner[0, 1:, :, :, 2:],
            inner[..., 5:, :],
        )

    compare(f, floats(1, 3, 3, 4), floats(1, 3, 2, 4))
