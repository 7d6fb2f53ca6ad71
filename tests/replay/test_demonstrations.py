"""Batches that mix demonstrations with online transitions."""

import dataclasses

import numpy as np
from numpy.testing import assert_allclose

from tfdqn.common.specs import ArraySpec, EnvSpec
from tfdqn.common.transitions import Step
from tfdqn.config.sections import DatasetConfig
from tfdqn.replay.buffer import FrameReplay
from tfdqn.replay.dataset_replay import DatasetReplay
from tfdqn.replay.demonstrations import DemonstrationReplay

SPEC = EnvSpec({"observation": ArraySpec((1,), "float32", "vector")}, {}, ("0",), (0,))
CONFIG = DatasetConfig(
    dataset="steps.npz",
    num_envs=1,
    history_length=1,
    n_step=1,
    batch_size=8,
    replay_size=10,
    replay_growth=0,
    priority_exponent=1,
)


def make_replay():
    """Returns 4 demonstration steps with reward 1, and 50 online steps with reward 0."""
    dataset = DatasetReplay(dataclasses.replace(CONFIG, batch_size=2), SPEC, 5)
    dataset.append_frames({"observation": np.ones((5, 1), np.float32)})
    dataset.finish_episode(np.zeros(4, int), np.ones(4), np.zeros(4, bool))
    online = FrameReplay(dataclasses.replace(CONFIG, batch_size=6), SPEC)
    replay, frames = DemonstrationReplay(CONFIG, dataset, online), np.zeros((1, 1), np.float32)
    replay.begin(np.arange(1), frames)
    for _ in range(50):
        replay.add(Step(np.zeros(1, int), np.zeros(1), np.zeros(1, bool), frames, {}, {}))
    return replay


def test_demonstrations_lead_each_batch_after_online_replay_wraps():
    batch = make_replay().sample(3, step=50)
    assert batch.r_t.tolist() == batch.s_tm1[..., 0].tolist() == [[1, 1, 0, 0, 0, 0, 0, 0]] * 3


def test_priorities_return_to_the_replay_that_was_sampled():
    replay = make_replay()
    batch = replay.sample(40, step=50)
    replay.update_priorities(batch.keys.ravel(), 2 + batch.r_t.ravel())
    state = replay.state()
    for sampler_state, expected in [(state["sampler"], 3), (state["online"]["sampler"], 2)]:
        priorities = sampler_state["priorities"]
        assert_allclose(priorities[priorities > 0], expected, rtol=1e-5)
