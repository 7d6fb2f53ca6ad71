"""A new TD loss: mellowmax (Asadi and Littman 2017) replaces the maximum in the target."""

import tensorflow as tf

import tfdqn


def make_mellowmax_loss(config):
    omega = config.loss_kwargs["omega"]  # Stored with the run.

    def compute_loss(online, target, batch):
        log_action_count = tf.math.log(float(target.t.q.shape[1]))
        value_t = (tf.reduce_logsumexp(omega * target.t.q, axis=1) - log_action_count) / omega
        q_taken = tfdqn.losses.gather_actions(online.tm1.q, batch.a_tm1)
        td_error = batch.r_t + batch.discount_t * value_t - q_taken
        loss = tf.reduce_mean(batch.weights * tf.square(td_error))
        return tfdqn.LossOutput(loss, priorities=tf.abs(td_error), metrics={"value_t": value_t})

    return compute_loss


config = tfdqn.Config(game="CartPole-v1", tag="mellowmax", loss_kwargs={"omega": 10.0})
result = tfdqn.train(config, tfdqn.Parts(loss=make_mellowmax_loss), success_threshold=100)
print(f"{result.stop_reason} after {result.steps} steps, best score {result.best_score}")
