"""A Keras model that starts at one of its layers, with another shape there."""

import keras
import numpy as np
from keras import layers as L

import irconv
from irconv.runtime.sessions import open_session
from tests.frontends.keras.support import noise, seeded
from tests.support.graphs import assert_close


def test_later_layers_fit_the_given_shape():
    attend = L.MultiHeadAttention(2, 2)
    convolve = L.Conv1D(2, 3, strides=2, padding="same")  # its padding follows the length

    def rest(x):
        return convolve(attend(x, x, use_causal_mask=True))

    steps = keras.Input((6, 3))
    model = seeded(keras.Model(steps, rest(L.Dense(4, name="start")(steps))))
    graph = irconv.load(model, inputs=["start"], input_shape="start=2,7,4")
    x = noise(2, 7, 4)
    assert_close(open_session(graph)([x]), [np.asarray(rest(x))])
