"""Conservative Q-learning (Kumar et al. 2020), as a term added to another loss."""

import tensorflow as tf

from tfdqn.agent import losses
from tfdqn.agent.compiled_loss import check_loss_output
from tfdqn.agent.loss_interface import Loss, LossBatch, LossOutput, Predictions
from tfdqn.config.sections import DatasetConfig


class CQLLoss:
    """A `Loss` that adds `cql_weight * (logsumexp(Q(s)) - Q(s, a))` for recorded transitions.

    The term lowers the Q of the legal actions that the data did not take. It is the mean over the
    first `dataset_batch_size` rows of a batch, which offline is all of them.
    """

    def __init__(self, td_loss: Loss, config: DatasetConfig, accumulator: str = "mean") -> None:
        self._td_loss, self._config, self._accumulator = td_loss, config, accumulator

    def __call__(self, online: Predictions, target: Predictions, batch: LossBatch) -> LossOutput:
        config, transition_count = self._config, batch.r_t.shape[0]
        output = check_loss_output(self._td_loss(online, target, batch), batch.r_t.shape)

        q_tm1 = losses.mask_q(online.tm1.q, batch.mask_tm1)
        log_policy = losses.map_branches(tf.nn.log_softmax, q_tm1, batch.branch_sizes)
        gap = -losses.gather_actions(log_policy, batch.a_tm1)

        recorded_count = transition_count // config.batch_size * config.dataset_batch_size
        penalty = tf.reduce_mean((batch.weights * gap)[:recorded_count])
        if self._accumulator == "sum":
            penalty *= transition_count
        metrics = {**output.metrics, "cql_penalty": penalty}
        return LossOutput(output.loss + config.cql_weight * penalty, output.priorities, metrics)
