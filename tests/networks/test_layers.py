"""Noisy layers. tests/agent/test_learner.py compares `FoldedConv2D` with Keras's Conv2D."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tfdqn.networks.layers import NoisyDense, QuantileFractions


def test_noisy_dense_has_expected_variance_only_in_training():
    layer, inputs = NoisyDense(4000, noise_scale=0.5), np.ones((1, 64), np.float32)
    mean = layer(inputs)
    assert_array_equal(layer(inputs), mean)
    noise = np.array([layer(inputs, training=True) - mean for _ in range(300)])
    # Each factor has variance E|N(0, 1)|. The 64 weights have two factors, and the bias has one.
    factor = np.sqrt(2 / np.pi)
    assert_allclose(noise.var(), (0.5 / 8) ** 2 * (64 * factor + 1) * factor, rtol=0.2)


def test_quantile_fractions_are_random_only_in_training():
    layer, features = QuantileFractions(2), np.ones((2000, 1), np.float32)
    assert_array_equal(layer(features), [[0.25, 0.75]] * 2000)
    quartiles = np.quantile(layer(features, training=True), [0.25, 0.5, 0.75], axis=0)
    assert_allclose(quartiles.T, [[0.25, 0.5, 0.75]] * 2, atol=0.04)
