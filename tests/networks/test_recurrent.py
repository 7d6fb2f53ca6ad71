"""`SequenceGRU` against Keras's GRU."""

import keras
import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tfdqn.networks.recurrent import SequenceGRU

FEATURES = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)  # (B, T, F)
STORED_STATES = tf.constant(np.random.default_rng(1).random((8, 5), np.float32))  # (B * T, units)


def test_unroll_equals_keras_gru_and_resets_state():
    layer, controls = SequenceGRU(5), np.ones((2, 4, 2), np.float32)
    controls[1, 2, 0] = 0  # The second sequence starts an episode at step 2.
    states = layer(FEATURES.reshape(8, 3), STORED_STATES, controls).numpy().reshape(2, 4, 5)
    reference = keras.layers.GRU(5, return_sequences=True)
    reference.build(FEATURES.shape)
    reference.set_weights(layer.get_weights())
    expected = reference(FEATURES, initial_state=STORED_STATES[::4]).numpy()
    expected[1:, 2:] = reference(FEATURES[1:, 2:])
    assert_allclose(states, expected, atol=1e-6)


def test_gradient_does_not_flow_into_burn_in():
    features, controls = tf.constant(FEATURES.reshape(8, 3)), np.ones((2, 4, 2), np.float32)
    controls[:, :3, 1] = 0  # The first two steps are the burn-in.
    with tf.GradientTape() as tape:
        tape.watch(features)
        final_states = SequenceGRU(5)(features, STORED_STATES, controls)[3::4]
    has_gradient = tape.gradient(final_states, features).numpy().any(axis=1)
    assert_array_equal(has_gradient, [False, False, True, True] * 2)
