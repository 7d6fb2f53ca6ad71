"""The contents of --trajectories, as an .npz file and as a Minari dataset."""

import gymnasium
import minari
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.file_utils import limit_file_size, read_tree
from tests.training.dataset_helpers import open_run, record_dataset, run_episodes
from tfdqn import TfdqnError
from tfdqn.evaluation.trajectories import open_trajectory_writer

CARTPOLE = {"game": "CartPole-v1", "max_episode_steps": 20}


def interrupt_recording(path):
    """Records one episode and three steps, and raises KeyboardInterrupt during the fourth."""
    with open_run(**CARTPOLE) as (_, env):
        with pytest.raises(KeyboardInterrupt), open_trajectory_writer(path, False, env) as writer:
            step_count = len(run_episodes(env, 1, writer)) + 3
            env.reset(7)
            for _ in range(3):
                writer.before_step(env, np.zeros(2, np.float32), 1)
                writer.after_step(env, env.step(1))
            writer.before_step(env, np.zeros(2, np.float32), 1)
            raise KeyboardInterrupt
        return step_count, env.states["observation"][-4:]


def test_npz_separates_termination_from_truncation(tmp_path):
    steps = record_dataset(tmp_path / "steps.npz", 8, **CARTPOLE)
    with np.load(tmp_path / "steps.npz") as arrays:
        assert arrays["terminated"].tolist() == [step[2].terminated for step in steps]
        assert arrays["truncated"].tolist() == [step[2].truncated for step in steps]
        assert arrays["terminated"].any() and arrays["truncated"].any()
        assert_array_equal(arrays["ended"], arrays["terminated"] | arrays["truncated"])
        expected = [step[3]["observation"] for step in steps if step[2].done]
        assert_array_equal(arrays["final_observations"], expected)


def test_interrupted_npz_has_complete_steps_and_a_final_observation(tmp_path):
    step_count, observation = interrupt_recording(tmp_path / "steps.npz")
    with np.load(tmp_path / "steps.npz") as arrays:
        assert len(arrays["observations"]) == len(arrays["rewards"]) == step_count
        assert_array_equal(arrays["final_observations"][1:], [observation])


def test_interrupted_minari_episode_is_truncated(tmp_path):
    step_count, observation = interrupt_recording(tmp_path / "steps-v0")
    dataset = minari.MinariDataset(tmp_path / "steps-v0" / "data")
    assert dataset.total_steps == step_count
    assert dataset[1].truncations.tolist() == [False, False, True]
    assert_array_equal(dataset[1].observations[-1], observation)


@pytest.mark.parametrize("env_id", ["Blackjack-v1", "Everything-v0"])
def test_minari_episodes_replay_in_the_plain_environment(tmp_path, monkeypatch, env_id):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    record_dataset(tmp_path / "steps-v0", 3, game=env_id)
    assert list(minari.list_local_datasets()) == ["steps-v0"]
    dataset, env = minari.load_dataset("steps-v0"), gymnasium.make(env_id)
    assert dataset.observation_space == env.observation_space
    assert (dataset.action_space, dataset.total_episodes) == (env.action_space, 3)
    for seed, episode in enumerate(dataset):
        observations = [env.reset(seed=seed)[0]]
        for action, reward in zip(episode.actions, episode.rewards, strict=True):
            observation, expected_reward, terminated, *_ = env.step(action)
            observations.append(observation)
            assert reward == expected_reward
        assert (episode.terminations[-1], episode.truncations[-1]) == (terminated, not terminated)
        for key in observation if isinstance(observation, dict) else range(len(observation)):
            assert_array_equal(episode.observations[key], [x[key] for x in observations])


def test_minari_output_replaces_only_its_own_datasets(tmp_path):
    path = tmp_path / "steps-v0"
    record_dataset(path, 2, **CARTPOLE)
    record_dataset(path, 3, **CARTPOLE)
    assert minari.MinariDataset(path / "data").total_episodes == 3
    assert sorted(x.name for x in path.rglob("*")) == ["data", "main_data.hdf5", "metadata.json"]
    (path / "data" / "metadata.json").write_text("{}")
    with pytest.raises(TfdqnError, match="--overwrite"):
        record_dataset(path, 1, **CARTPOLE)


def test_minari_write_error_keeps_earlier_dataset(tmp_path):
    record_dataset(tmp_path / "steps-v0", 2, **CARTPOLE)
    before = read_tree(tmp_path)
    with limit_file_size(30_000), pytest.raises(TfdqnError, match=r"^Cannot write .*steps-v0"):
        record_dataset(tmp_path / "steps-v0", 8, **CARTPOLE)
    assert read_tree(tmp_path) == before
