"""A custom environment, network and loss for the tests of the Python API."""

import gymnasium
import keras
import tensorflow as tf

import tfdqn
from tests.conftest import CARTPOLE

SETTINGS = CARTPOLE | {"game": "pole", "loss_kwargs": {"weight": 0.5}}


class AuxiliaryLoss:
    """The built-in loss, plus a head that predicts the next state."""

    def __init__(self, config):
        self.dqn_loss, self.weight = tfdqn.DQNLoss(config), config.loss_kwargs["weight"]
        self.head = keras.layers.Dense(4)

    def __call__(self, online, target, batch):
        loss, priorities, metrics = self.dqn_loss(online, target, batch)
        error = tf.reduce_mean(
            (self.head(online.tm1.features) - batch.inputs_t["observation"]) ** 2
        )
        return loss + self.weight * error, priorities, metrics | {"auxiliary": error}


def build_network(input_shape):
    return keras.Sequential([keras.Input(input_shape), keras.layers.Dense(8, activation="tanh")])


def make_parts():
    """Returns the parts, and a list that receives each loss that they create."""
    created_losses = []

    def make_loss(config):
        created_losses.append(AuxiliaryLoss(config))
        return created_losses[-1]

    parts = tfdqn.Parts(
        env=lambda: gymnasium.make("CartPole-v1"), network=build_network, loss=make_loss
    )
    return parts, created_losses
