"""Models of `tf_keras`, which is Keras 2."""

import pytest

from support.bridge import assert_close, assert_offloaded, bridged, compare
from support.cases import floats

keras = pytest.importorskip("tf_keras")


def build():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    image = keras.Input((8, 8, 3))
    tokens = layers.Reshape((36, 4))(layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(4, 3)(image))))
    tokens = layers.LayerNormalization()(tokens + layers.MultiHeadAttention(2, 2)(tokens, tokens))
    return keras.Model(image, layers.Dense(2, "gelu")(layers.GlobalAveragePooling1D()(tokens)))


def test_inference_is_one_cluster():
    assert compare(build(), floats(2, 8, 8, 3)).clusters == 1


@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
def test_recurrent_layers(cell):
    compare(keras.Sequential([getattr(keras.layers, cell)(4), keras.layers.Dense(2)]), floats(2, 5, 3), share=0.4)


def test_fit():
    def losses():
        model = build()
        model.compile("sgd", "mse")
        return model.fit(floats(8, 8, 8, 3), floats(8, 2), 4, epochs=2, shuffle=False, verbose=0).history["loss"]

    expected = losses()
    with bridged():
        assert_close(losses(), expected)
        assert_offloaded(0.8)
