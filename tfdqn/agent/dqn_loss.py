"""The built-in loss: DQN with optional double Q, Munchausen targets and value distributions."""

import tensorflow as tf

from tfdqn.agent import losses
from tfdqn.agent.loss_interface import LossBatch, LossOutput, Prediction, Predictions
from tfdqn.config.sections import LossConfig
from tfdqn.networks.distributions import CategoricalValues, QuantileValues, compute_midpoints


class DQNLoss:
    """The default `Loss`. To log another metric, add it to `metrics` in `__call__`."""

    def __init__(self, config: LossConfig) -> None:
        self._config = config

    def __call__(self, online: Predictions, target: Predictions, batch: LossBatch) -> LossOutput:
        config, r_t, branches = self._config, batch.r_t, batch.branch_sizes

        # The policy whose value in s_t the target network estimates.
        q_t = losses.mask_q((online if config.double_q else target).t.q, batch.mask_t)
        if config.munchausen:
            temperature = config.munchausen_temperature
            policy_t, entropy_t = losses.compute_soft_policy(q_t, temperature, branches)
            source = target if config.munchausen_network == "target" else online
            q_tm1 = losses.mask_q(tf.stop_gradient(source.tm1.q), batch.mask_tm1)
            bonus = losses.compute_munchausen_bonus(q_tm1, batch.a_tm1, temperature, branches)
            r_t += config.munchausen * bonus + batch.discount_t * entropy_t
        else:
            policy_t = losses.compute_greedy_policy(q_t, branches)

        q_taken = losses.gather_actions(online.tm1.q, batch.a_tm1)
        value_t = losses.average_over_actions(target.t.q, policy_t)
        td_error = r_t + batch.discount_t * value_t - q_taken

        shaped_batch = batch._replace(r_t=r_t)
        if isinstance(online.tm1.distribution, CategoricalValues):
            errors = priorities = _categorical_loss(online.tm1, target.t, policy_t, shaped_batch)
        elif isinstance(online.tm1.distribution, QuantileValues):
            errors = _quantile_loss(online.tm1, target.t, policy_t, shaped_batch, config.clip_delta)
            priorities = errors / online.tm1.distribution.size
        else:
            errors, priorities = losses.huber_loss(td_error, config.clip_delta), tf.abs(td_error)

        reduce = tf.reduce_sum if config.accumulator == "sum" else tf.reduce_mean
        metrics = {"q": q_taken, "td_error": tf.abs(td_error)}
        return LossOutput(reduce(batch.weights * errors), priorities, metrics)


def _categorical_loss(
    online_tm1: Prediction, target_t: Prediction, policy_t: tf.Tensor, batch: LossBatch
) -> tf.Tensor:
    """Returns C51's cross-entropy (B,) with the projected target distribution."""
    assert isinstance(target_t.distribution, CategoricalValues)
    support = tf.constant(target_t.distribution.support)
    returns = losses.compute_td_target(batch.r_t, batch.discount_t, support[None])
    probabilities = losses.average_over_actions(tf.nn.softmax(target_t.outputs), policy_t)
    labels = losses.project_distribution(returns, probabilities, support)
    if batch.branch_sizes:  # Each branch predicts the whole distribution.
        log_taken = losses.gather_actions(tf.nn.log_softmax(online_tm1.outputs), batch.a_tm1)
    else:
        log_taken = tf.nn.log_softmax(losses.gather_actions(online_tm1.outputs, batch.a_tm1))
    return -tf.reduce_sum(labels * log_taken, axis=1)


def _quantile_loss(
    online_tm1: Prediction,
    target_t: Prediction,
    policy_t: tf.Tensor,
    batch: LossBatch,
    delta: float,
) -> tf.Tensor:
    """Returns the quantile Huber loss (B,) of QR-DQN or IQN."""
    fractions = online_tm1.fractions
    if fractions is None:
        fractions = tf.constant(compute_midpoints(online_tm1.distribution.size)[None])
    quantiles_t = losses.average_over_actions(target_t.outputs, policy_t)
    returns = losses.compute_td_target(batch.r_t, batch.discount_t, quantiles_t)
    taken = losses.gather_actions(online_tm1.outputs, batch.a_tm1)
    return losses.quantile_huber_loss(taken, fractions, returns, delta)
