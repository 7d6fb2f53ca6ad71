"""An auxiliary loss with its own head, which predicts the next state from features and action."""

import keras
import tensorflow as tf

import tfdqn


class ForwardModelLoss:
    def __init__(self, config):
        self.dqn_loss, self.weight = tfdqn.DQNLoss(config), config.loss_kwargs["weight"]
        self.head = keras.layers.Dense(4)  # Trained, saved and resumed with the Q-network.

    def __call__(self, online, target, batch):
        loss, priorities, metrics = self.dqn_loss(online, target, batch)
        prediction = self.head(tf.concat([online.tm1.features, tf.one_hot(batch.a_tm1, 2)], 1))
        error = tf.reduce_mean(tf.square(prediction - batch.inputs_t["observation"]), axis=1)
        loss += self.weight * tf.reduce_mean(batch.weights * error)
        return tfdqn.LossOutput(loss, priorities, metrics | {"forward_error": error})


config = tfdqn.Config(game="CartPole-v1", tag="forward", loss_kwargs={"weight": 1.0})
result = tfdqn.train(config, tfdqn.Parts(loss=ForwardModelLoss), success_threshold=100)
print(f"{result.stop_reason}; train/forward_error is in {result.run_dir / 'scalars.csv'}")
