"""`DQNLoss` on one transition, against closed-form values."""

import math

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tfdqn.agent.dqn_loss import DQNLoss
from tfdqn.agent.loss_interface import LossBatch, Prediction, Predictions
from tfdqn.config.sections import LossConfig
from tfdqn.networks.distributions import CategoricalValues, QuantileValues, ScalarValues

SCALAR_VALUES = ScalarValues()
ONLINE_Q_T, TARGET_Q_T = [9, 3, 0, 1, 5], [-4, -2, -9, -6, -7]
MASK_T = [1, 0, 1, 1, 0]


def compute_loss(
    online,
    target,
    a_tm1=0,
    r_t=1.0,
    discount_t=0.5,
    masks=(None, None),
    branch_sizes=(),
    distribution=SCALAR_VALUES,
    **settings,
):
    """Returns the `LossOutput` of a transition. `online`, `target` and `masks` are (tm1, t)."""

    def make_prediction(outputs):
        outputs = tf.reshape(tf.cast(outputs, tf.float32), (1, -1, distribution.size))
        return Prediction(outputs, None, None, distribution)

    fields = [tf.constant([value], tf.float32) for value in (r_t, discount_t, 1)]
    masks = [mask and tf.cast([mask], tf.bool) for mask in masks]
    batch = LossBatch(tf.constant([a_tm1]), *fields, *masks, {}, {}, branch_sizes)
    online, target = (Predictions(*map(make_prediction, pair)) for pair in (online, target))
    return DQNLoss(LossConfig(**{"munchausen": 0.0} | settings))(online, target, batch)


@pytest.mark.parametrize(
    ("double_q", "mask_t", "branch_sizes", "value_t"),
    [
        (False, None, (), -2),
        (True, None, (), -4),
        (False, MASK_T, (), -4),
        (True, [0, 0, 1, 1, 1], (), -7),
        (False, None, (2, 3), (-2 - 6) / 2),
        (True, None, (2, 3), (-4 - 7) / 2),
        (False, [1, 0, 1, 0, 1], (2, 3), (-4 - 7) / 2),
        (True, MASK_T, (2, 3), (-4 - 6) / 2),
    ],
)
def test_target_is_value_of_best_legal_action(double_q, mask_t, branch_sizes, value_t):
    q_tm1 = [-10, -20, -30, -40, -50]
    a_tm1, q_taken = ([1, 3], -30) if branch_sizes else (1, -20)
    output = compute_loss(
        (q_tm1, ONLINE_Q_T),
        (q_tm1, TARGET_Q_T),
        a_tm1,
        masks=(None, mask_t),
        branch_sizes=branch_sizes,
        double_q=double_q,
    )
    td_error = 1 + 0.5 * value_t - q_taken
    assert_allclose(output.metrics["q"], [q_taken])
    assert_allclose(output.priorities, [td_error])
    assert_allclose(output.loss, td_error - 0.5)


@pytest.mark.parametrize("munchausen", [0.0, 0.9])
@pytest.mark.parametrize("mask_t", [None, [0] * 5])  # A final state may have no legal action.
def test_terminal_target_is_reward(munchausen, mask_t):
    online, target = (ONLINE_Q_T, ONLINE_Q_T), (TARGET_Q_T, TARGET_Q_T)
    output = compute_loss(online, target, discount_t=0, masks=(None, mask_t), munchausen=munchausen)
    assert_allclose(output.priorities, [9 - 1])


@pytest.mark.parametrize(
    ("branch_sizes", "a_tm1", "probabilities", "partition_sums"),
    [((), 0, [1 / 8], [9]), ((2, 3), [0, 3], [1 / 3, 1], [1, 8])],
)
def test_munchausen_target_excludes_illegal_actions(
    branch_sizes, a_tm1, probabilities, partition_sums
):
    temperature = 0.25
    q = temperature * np.log([1, 2, 3, 5, 1000])  # So exp(Q / temperature) is that list.
    output = compute_loss(
        (q, q),
        (q, q),
        a_tm1,
        r_t=5,
        masks=([1, 1, 0, 1, 0], MASK_T),
        branch_sizes=branch_sizes,
        munchausen=0.9,
        munchausen_temperature=temperature,
    )
    bonus, value_t = (temperature * np.log(x).mean() for x in (probabilities, partition_sums))
    expected = 5 + 0.9 * bonus + 0.5 * value_t - q[a_tm1].mean()
    assert_allclose(output.priorities, [expected], rtol=1e-5)


def test_gradient_does_not_flow_through_munchausen_bonus():
    q_tm1 = tf.constant([0.0, 0.01, 0.02, 0.0, 0.0])
    with tf.GradientTape() as tape:
        tape.watch(q_tm1)
        online, target = (q_tm1, ONLINE_Q_T), (TARGET_Q_T, TARGET_Q_T)
        output = compute_loss(online, target, r_t=9, munchausen=0.9, munchausen_network="online")
    assert_array_equal(tape.gradient(output.loss, q_tm1), [-1, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("branch_sizes", "a_tm1", "mask_t", "labels", "probabilities"),
    [
        ((), 0, None, [0, 0.5, 0.5], [[0.2, 0.3, 0.5]]),
        ((), 0, [1, 0], [1, 0, 0], [[0.2, 0.3, 0.5]]),
        ((1, 1), [0, 1], None, [0.5, 0.25, 0.25], [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]),
    ],
)
def test_categorical_loss(branch_sizes, a_tm1, mask_t, labels, probabilities):
    online = np.log([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
    target = [[99, 0, 0], [0, 0, 99]]  # The actions' values are -1 and 1.
    output = compute_loss(
        (online, online),
        (target, target),
        a_tm1,
        r_t=-0.5,
        discount_t=1,
        masks=(None, mask_t),
        branch_sizes=branch_sizes,
        distribution=CategoricalValues(3, -1, 1),
    )
    assert_allclose(output.loss, -np.mean(np.log(probabilities) @ labels), rtol=1e-5)


@pytest.mark.parametrize(
    ("delta", "expected"),
    [
        # The errors are 0.5 and 3 for the quantile at 1/4, and -0.5 and 2 for that at 3/4.
        (1, (0.25 * 0.125 + 0.25 * 2.5) / 2 + (0.25 * 0.125 + 0.75 * 1.5) / 2),
        (0, (0.25 * 0.5 + 0.25 * 3) / 2 + (0.25 * 0.5 + 0.75 * 2) / 2),
    ],
)
def test_quantile_loss(delta, expected):
    online, target = ([0, 1], [0, 1]), ([0, 5], [0, 5])
    output = compute_loss(online, target, r_t=0.5, distribution=QuantileValues(2), clip_delta=delta)
    assert math.isclose(output.loss, expected, rel_tol=1e-6)
