"""Preconditioned RMSprop against plain RMSprop and a NumPy reference."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfdqn.agent import optimizers, preconditioned_rmsprop
from tfdqn.agent.optimizers import GradientApplier
from tfdqn.agent.preconditioned_rmsprop import PreconditionedRMSprop

OPTIONS = {"learning_rate": 0.01, "rho": 0.9, "momentum": 0.5, "epsilon": 1e-6}


def apply_gradients(optimizer_type, gradients):
    """Returns a variable that starts at 0, after one update per gradient."""
    variable = keras.Variable(np.zeros_like(gradients[0]))
    applier = GradientApplier(lambda: optimizer_type(**OPTIONS), [variable], max_norm=0)
    for gradient in gradients:
        applier.apply([tf.constant(gradient)])
        applier.refresh_preconditioners(new_updates=1)
    return variable.numpy()


def test_convolution_kernel_follows_the_reference():
    gradients = np.random.default_rng(0).normal(size=(14, 2, 1, 2, 3)).astype(np.float32)
    left, right = np.eye(4), np.eye(3)
    left_covariance = right_covariance = velocity = momentum = expected = 0
    for index, gradient in enumerate(gradients.reshape(14, 4, 3)):
        if index % 4 == 0:
            left_covariance = 0.98 * left_covariance + gradient @ gradient.T
            right_covariance = 0.98 * right_covariance + gradient.T @ gradient
        rotated = left.T @ gradient @ right
        velocity = 0.9 * velocity + 0.1 * rotated**2
        momentum = 0.5 * momentum + 0.01 * left @ (rotated / np.sqrt(velocity + 1e-6)) @ right.T
        expected -= momentum
        if index == 7:
            left, right = np.linalg.eigh(left_covariance)[1], np.linalg.eigh(right_covariance)[1]
    actual = apply_gradients(PreconditionedRMSprop, gradients)
    assert_allclose(actual.reshape(4, 3), expected, atol=1e-5)
    assert np.abs(actual - apply_gradients(keras.optimizers.RMSprop, gradients)).max() > 1e-2


@pytest.mark.parametrize("shape", [(2,), (5, 1)])
def test_bias_and_oversized_axis_get_plain_rmsprop(shape, monkeypatch):
    monkeypatch.setattr(preconditioned_rmsprop, "_MAX_BASIS_SIZE", 4)
    gradients = np.random.default_rng(0).normal(size=(10, *shape)).astype(np.float32)
    expected = apply_gradients(keras.optimizers.RMSprop, gradients)
    assert_allclose(apply_gradients(PreconditionedRMSprop, gradients), expected, rtol=1e-5)


def test_zero_gradients_leave_the_variable_unchanged():
    assert not apply_gradients(PreconditionedRMSprop, np.zeros((10, 3, 2), np.float32)).any()


def test_separate_optimizer_for_a_large_kernel_gives_the_same_steps(monkeypatch):
    rng = np.random.default_rng(0)
    gradients = [rng.normal(size=(12, *shape)).astype(np.float32) for shape in ((4, 3), (2, 2))]
    monkeypatch.setattr(optimizers, "_LARGE_VARIABLE_SIZE", 10)
    variables = [keras.Variable(np.zeros_like(x[0])) for x in gradients]
    instances = []

    def make_optimizer():
        instances.append(PreconditionedRMSprop(**OPTIONS))
        return instances[-1]

    applier = GradientApplier(make_optimizer, variables, max_norm=0)
    for pair in zip(*gradients, strict=True):
        applier.apply([tf.constant(x) for x in pair])
        applier.refresh_preconditioners(new_updates=1)
    assert len(instances) == 2
    for variable, x in zip(variables, gradients, strict=True):
        assert_allclose(variable.numpy(), apply_gradients(PreconditionedRMSprop, x), atol=1e-6)
