"""Time limits and reward shaping."""

import gymnasium
import pytest

from tests.envs.helpers import DelayedRewardEnv, StubEnv, make_env, play_randomly


@pytest.mark.parametrize(("is_life_terminal", "terminal_count"), [(True, 3), (False, 1)])
def test_life_loss_and_clipping_do_not_affect_the_score(is_life_terminal, terminal_count):
    env = make_env(game="space_invaders", terminal_on_life_loss=is_life_terminal)
    rewards, terminals, dones = zip(*play_randomly(env, 5000), strict=True)
    assert (sum(terminals), sum(dones), set(rewards)) == (terminal_count, 1, {0, 1})
    assert env.episode.score >= 5 * sum(rewards) == 5 * env.episode.successes


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        ({"game": "MountainCar-v0"}, 200),
        ({"game": "MountainCar-v0", "max_episode_steps": 300}, 300),
        ({"game": "MountainCar-v0", "fallback_episode_steps": 9}, 200),
        ({"game": "Loop-v0", "fallback_episode_steps": 9}, 9),
        ({"game": "Loop-v0", "max_episode_steps": 5}, 5),
        ({"custom_factory": lambda: gymnasium.wrappers.TimeLimit(StubEnv(), 1200)}, 1200),
    ],
)
def test_time_limit_truncates_without_terminating(settings, length):
    env = make_env(**settings)
    outcomes = play_randomly(env, 2000)
    assert (len(outcomes), outcomes[-1][1:], env.episode.truncated) == (length, (False, True), True)


def test_episode_without_a_declared_limit_runs_to_its_end():
    env = make_env(custom_factory=DelayedRewardEnv)
    play_randomly(env, 2000)
    assert (env.episode.length, env.episode.score, env.episode.truncated) == (1500, 1, False)


def test_termination_at_the_time_limit_is_not_a_truncation():
    result = make_env(custom_factory=lambda: StubEnv(terminated=True), max_episode_steps=1).step(0)
    assert (result.terminal, result.truncated) == (True, False)


def test_reward_penalty_affects_only_the_training_reward():
    env = make_env(preset="cartpole_double")
    result = env.step(0)
    x, _, angle, _ = result.frame["observation"]
    assert result.train_reward == pytest.approx(1 - (abs(x / 2.5) + abs(angle / 0.3)) / 2.5)
    assert (env.episode.score, env.episode.train_reward) == (1, result.train_reward)
