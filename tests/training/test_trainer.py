"""The training loop: determinism, schedules, stop conditions and logs."""

import time

import gymnasium
import pytest

import tfdqn
from tests.conftest import ATARI, CARTPOLE, NO_UPDATES, read_csv_rows, train_agent
from tests.training.helpers import read_latest_step
from tfdqn.agent.learner import Learner
from tfdqn.training.trainer import LoopSchedule


class EpisodeInfoWrapper(gymnasium.Wrapper):
    """CartPole whose `info` holds the step count of the episode."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def reset(self, **keywords):
        self.length = 0
        return super().reset(**keywords)

    def step(self, action):
        self.length += 1
        return *super().step(action)[:4], {"stats": {"length": self.length}, "name": "text"}


def test_threads_evaluation_and_logging_do_not_affect_weights(tmp_path, atari_run):
    result = train_agent(
        tmp_path, ATARI, threads=1, eval_steps=0, log_steps=7, checkpoint_steps=200
    )
    assert result.weights_sha256 == atari_run.weights_sha256
    episodes = read_csv_rows(result.run_dir, "episodes.csv")
    assert episodes == read_csv_rows(atari_run.run_dir, "episodes.csv") != []


def test_target_pass_deferred_by_slow_envs_does_not_affect_weights(
    tmp_path, cartpole_run, monkeypatch
):
    def make_slow_env():
        env = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.TransformReward(env, lambda reward: time.sleep(2e-3) or reward)

    def record_prepare(learner, batches, is_deferred):
        deferrals.add(is_deferred)
        return prepare(learner, batches, is_deferred)

    deferrals, prepare = set(), Learner.prepare
    monkeypatch.setattr(Learner, "prepare", record_prepare)
    settings = {"threads": 2, "env_workers": 0, "eval_steps": 0}
    result = train_agent(tmp_path, parts=tfdqn.Parts(env=make_slow_env), **settings)
    assert deferrals == {False, True}
    assert result.weights_sha256 == cartpole_run.weights_sha256


@pytest.mark.parametrize(
    "options",
    [{"noisy": 0.5}, pytest.param({"values": "implicit", "atoms": 4}, marks=pytest.mark.thorough)],
    ids=str,
)
def test_evaluation_does_not_advance_training_noise(tmp_path, options):
    settings = CARTPOLE | options | {"train_steps": 240, "replay_start_size": 96}
    first, second = (train_agent(tmp_path, settings, tag=str(n), eval_steps=n) for n in (0, 160))
    assert first.weights_sha256 == second.weights_sha256


def test_seed_changes_weights_and_episodes(tmp_path):
    settings = CARTPOLE | NO_UPDATES | {"random_steps": 200, "train_steps": 200, "eval_steps": 0}
    first, second = (train_agent(tmp_path, settings, tag=str(n), seed=n) for n in (0, 1))
    assert first.weights_sha256 != second.weights_sha256
    episodes = read_csv_rows(first.run_dir, "episodes.csv")
    assert episodes != read_csv_rows(second.run_dir, "episodes.csv")


@pytest.mark.parametrize(
    ("steps_per_update", "expected"), [(4, 125), (0.5, 1000), (2.5, 200), (0.1, 5000), (3, 166)]
)
def test_count_updates_due(steps_per_update, expected):
    schedule = LoopSchedule(None, 0, 100, steps_per_update, None, 0, "", False, False, False)
    assert [schedule.count_updates_due(step) for step in (0, 100, 600)] == [0, 0, expected]


@pytest.mark.parametrize(("num_envs", "update_freq"), [(1, 4), (8, 0.5)])
def test_update_count_and_epsilon_follow_total_steps(tmp_path, num_envs, update_freq):
    settings = {"num_envs": num_envs, "update_freq": update_freq, "eps_decay_steps": 1200}
    result = train_agent(tmp_path, eval_steps=0, final_eps=0, **settings)
    # The last step's batches are sampled but not yet learned.
    assert result.updates == (600 - num_envs - 100) // update_freq
    assert float(read_csv_rows(result.run_dir, "progress.csv")[-1]["exploration"]) == 0.5


def test_limit_and_evaluation_interval_in_episodes(tmp_path):
    result = train_agent(
        tmp_path, num_envs=1, train_episodes=12, eval_every_episodes=5, **NO_UPDATES
    )
    end_steps = [row["step"] for row in read_csv_rows(result.run_dir, "episodes.csv")]
    evaluation_steps = [row["step"] for row in read_csv_rows(result.run_dir, "evals.csv")]
    assert len(end_steps) == 12
    assert evaluation_steps == [end_steps[4], end_steps[9], end_steps[11]]


def test_max_minutes_stops_and_saves(tmp_path):
    result = train_agent(tmp_path, train_steps=10**9, max_minutes=0.02, eval_steps=0, **NO_UPDATES)
    assert result.stop_reason == "time"
    assert read_latest_step(result.run_dir) == result.steps


def test_episode_loss_is_empty_before_first_update(cartpole_run):
    episodes = read_csv_rows(cartpole_run.run_dir, "episodes.csv")
    assert episodes[0]["loss"] == ""
    assert float(episodes[-1]["loss"]) > 0


def test_success_on_mean_100_requires_100_episodes(tmp_path):
    settings = {"judge": "mean_100", "success_threshold": 1, "train_steps": 10**5, "eval_steps": 0}
    result = train_agent(tmp_path, num_envs=1, **settings, **NO_UPDATES)
    assert (result.stop_reason, result.episodes) == ("success", 100)


def test_numeric_info_of_final_steps_is_logged(tmp_path):
    parts = tfdqn.Parts(env=EpisodeInfoWrapper)
    result = train_agent(tmp_path, parts=parts, log_steps=600, eval_steps=0, **NO_UPDATES)
    lengths = [int(row["length"]) for row in read_csv_rows(result.run_dir, "episodes.csv")]
    [(step, name, value)] = map(dict.values, read_csv_rows(result.run_dir, "scalars.csv"))
    assert (step, name) == ("600", "info/stats/length")
    assert float(value) == pytest.approx(sum(lengths) / len(lengths))
