"""The recurrent state, from the actor through replay to the learner."""

import keras
import numpy as np
from numpy.testing import assert_allclose

from tests.agent.helpers import make_learner, run_updates
from tests.networks.helpers import VECTOR_SPEC
from tfdqn import Parts
from tfdqn.agent.actor import Actor
from tfdqn.agent.exploration import UniformRandom
from tfdqn.common.specs import OBSERVATION, RECURRENT_STATE
from tfdqn.common.transitions import Episode
from tfdqn.config.sections import ExplorationConfig, ReplayConfig
from tfdqn.envs.vector_env import VectorStep
from tfdqn.replay.sequences import SequenceReplay
from tfdqn.training.collector import Collector

SETTINGS = {"num_envs": 2, "history_length": 1, "recurrent_units": 4}
SEQUENCE_SETTINGS = SETTINGS | {"sequence_length": 4, "burn_in_steps": 2, "batch_size": 32}


class RandomVectorEnv:
    """Two environments with random observations and episode ends. Rewards are serial numbers."""

    def __init__(self):
        self._rng, self._rewards = np.random.default_rng(0), np.float32([-2, -1])

    def reset(self):
        return {OBSERVATION: self._rng.random((2, 5), np.float32)}

    def step_async(self, actions):
        self._rewards = self._rewards + 2

    def step_wait(self):
        ended = np.flatnonzero(self._rng.random(2) < 0.3).tolist()
        terminal = np.isin([0, 1], ended) & (self._rng.random(2) < 0.5)
        last_frames = {index: {OBSERVATION: self._rng.random(5, np.float32)} for index in ended}
        episodes = dict.fromkeys(ended, Episode())
        return VectorStep(self.reset(), self._rewards, terminal, episodes, last_frames)


def test_learner_reproduces_recurrent_q_values_of_actor():
    parts = Parts(optimizer=lambda _: keras.optimizers.SGD(0.0))
    learner = make_learner(VECTOR_SPEC, parts, hidden_units=(8, 8), **SEQUENCE_SETTINGS)
    actor = Actor(ExplorationConfig(random_steps=20, **SETTINGS), learner.online, UniformRandom())
    collector = Collector(RandomVectorEnv(), actor, VECTOR_SPEC)
    replay_config = ReplayConfig(n_step=1, **SEQUENCE_SETTINGS)
    replay = SequenceReplay(replay_config, VECTOR_SPEC.add_recurrent_entries(4))
    collector.reset()
    replay.begin(np.arange(2), collector.frames)
    actor_q = []
    for step_count in range(0, 60, 2):
        collector.step_async(step_count)
        replay.add(step := collector.step_wait())
        actor_q += list(actor.q[[0, 1], step.a_tm1])
        has_state = actor.memory[RECURRENT_STATE].any(axis=1)
        assert np.flatnonzero(~has_state).tolist() == list(step.episodes)
        previous_actions = actor.memory[RECURRENT_STATE][has_state, 4:]
        assert previous_actions.tolist() == np.eye(3)[step.a_tm1[has_state]].tolist()

    batches = replay.sample(1, 0)
    learner_q = run_updates(learner, batches)["q"].reshape(batches.r_t.shape)

    has_action = batches.weights > 0
    assert not has_action.all()
    expected = np.take(actor_q, batches.r_t[has_action].astype(int))
    assert_allclose(learner_q[has_action], expected, atol=1e-6)
