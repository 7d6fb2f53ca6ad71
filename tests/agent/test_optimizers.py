"""Optimizers and gradient clipping against closed-form values."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfdqn.agent.optimizers import GradientApplier, make_optimizer
from tfdqn.config.sections import OptimizerConfig


@pytest.mark.parametrize("floor", [0, 0.95])
def test_rmsprop_uses_its_own_epsilon_and_anneals(floor):
    config = OptimizerConfig(
        lr=1e-3, decay_rate=0.9, momentum=0.0, optimizer_epsilon=0.02, lr_anneal=2, lr_floor=floor
    )
    variable = keras.Variable(np.float32([0]))
    applier = GradientApplier(functools.partial(make_optimizer, config), [variable], max_norm=0)
    expected, mean_square = 0, 0
    for update in range(8):
        applier.apply([tf.constant([-1.0])])
        mean_square = 0.9 * mean_square + 0.1
        expected += 1e-3 * max(0.96 ** (update // 2), floor) / np.sqrt(mean_square + 0.02)
        assert_allclose(variable.numpy(), expected, rtol=1e-4)


@pytest.mark.parametrize("size", [100, 800 * 800])  # A large variable gets its own optimizer.
@pytest.mark.parametrize("optimizer_clips", [False, True])
def test_gradient_clipping_uses_global_norm(size, optimizer_clips):
    variables = [keras.Variable(np.zeros(length, np.float32)) for length in (1, size)]
    clipnorm, max_norm = (0.5, 0) if optimizer_clips else (None, 0.5)
    optimizer_factory = functools.partial(keras.optimizers.SGD, 1.0, global_clipnorm=clipnorm)
    applier = GradientApplier(optimizer_factory, variables, max_norm)
    norm = applier.apply([tf.constant([3.0]), tf.fill([size], 4 / size**0.5)])
    assert_allclose(norm, 5, rtol=1e-3)
    assert_allclose([np.linalg.norm(v.numpy()) for v in variables], [0.3, 0.4], rtol=1e-3)
