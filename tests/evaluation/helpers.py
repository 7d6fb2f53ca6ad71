"""A policy and settings for evaluation tests, without TensorFlow."""

import numpy as np

from tests.envs.helpers import resolve_settings
from tfdqn.config.sections import EvaluationConfig


class ConstantSelector:
    """Predicts a Q of 1 for `action` and 0 for the other legal actions."""

    def __init__(self, action, action_count=2):
        self.q = np.eye(action_count)[action]

    def __call__(self, states):
        q = np.tile(self.q, (len(states["observation"]), 1))
        q = np.where(states.get("action_mask", True), q, -np.inf)
        return {"q_values": q, "action": q.argmax(axis=1)}

    def make_initial_state(self, batch_size):
        return {}


def make_config(game="CartPole-v1", **settings):
    return resolve_settings(game=game, **settings).get_section(EvaluationConfig)
