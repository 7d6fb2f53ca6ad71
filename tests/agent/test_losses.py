"""The building blocks of losses against closed-form values."""

import math

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfdqn.agent import losses


def to_tensor(values):
    return tf.constant(values, tf.float32)


def test_gather_actions_keeps_negative_q():
    q = to_tensor([[-3, -5], [2, -7]])
    assert_allclose(losses.gather_actions(q, tf.constant([0, 1])), [-3, -7])


@pytest.mark.parametrize(
    ("delta", "expected_loss", "expected_gradient"),
    [
        (1, [2.5, 0.125, 0, 1], [-1, -0.5, 0, 1]),
        (2, [4, 0.125, 0, 1.125], [-2, -0.5, 0, 1.5]),
        (0, [9, 0.25, 0, 2.25], [-6, -1, 0, 3]),
    ],
)
def test_huber_loss(delta, expected_loss, expected_gradient):
    error = to_tensor([-3, -0.5, 0, 1.5])
    with tf.GradientTape() as tape:
        tape.watch(error)
        loss = losses.huber_loss(error, delta)
    assert_allclose(loss, expected_loss)
    assert_allclose(tape.gradient(loss, error), expected_gradient)


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0, 1, [0.2, 0.3, 0.5]),  # The returns fall exactly on the atoms.
        (0.25, 0.5, [0.05, 0.5, 0.45]),  # The returns are -0.25, 0.25 and 0.75.
        (-0.5, 0, [0.5, 0.5, 0]),
        (5, 1, [0, 0, 1]),
        (-1, 1, [0.5, 0.5, 0]),
    ],
)
def test_project_distribution(reward, discount, expected):
    support = to_tensor([-1, 0, 1])
    returns = losses.compute_td_target(to_tensor([reward]), to_tensor([discount]), support[None])
    projected = losses.project_distribution(returns, to_tensor([[0.2, 0.3, 0.5]]), support)
    assert_allclose(projected, [expected], atol=1e-6)


def test_munchausen_bonus_and_soft_policy():
    # At temperature 0.5, the first row's policy is (1/4, 3/4).
    q = to_tensor([[0, 0.5 * math.log(3)], [0, 9]])
    bonus = losses.compute_munchausen_bonus(q, tf.constant([0, 0]), 0.5)
    assert_allclose(bonus, [0.5 * math.log(0.25), -1], rtol=1e-6)
    policy, entropy = losses.compute_soft_policy(q[:1], 0.5)
    assert_allclose(policy, [[0.25, 0.75]], rtol=1e-6)
    assert_allclose(entropy, [-0.5 * np.dot([0.25, 0.75], np.log([0.25, 0.75]))], rtol=1e-6)
