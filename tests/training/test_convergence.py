"""Trained networks converge to closed-form Q-values, and the defaults solve small tasks."""

import random

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfdqn
from tests.conftest import format_flags, run_python, train_agent
from tests.tiny_envs import GAMMA, get_fork_q_values

BASE_SETTINGS = {
    "game": "Fork-v0",
    "train_steps": 3200,
    "replay_start_size": 208,  # A multiple of num_envs, so that only one batch shape is compiled.
    "update_freq": 2,
    "batch_size": 32,
    "hidden_units": (32, 32),
    "layer_norm": False,
    "dueling": False,
    "double_q": False,
    "n_step": 1,
    "discount": GAMMA,
    "target_update_steps": 100,
    "exploration": "epsilon",
    "final_eps": 0.5,
    "final_temperature": 1,
    "eps_decay_steps": 1000,
    "lr": 3e-3,
    "lr_anneal": 15,
    "lr_floor": 0,
    "clip_delta": 1,
    "eval_steps": 0,
}
# Each list holds mutually exclusive options.
OPTION_GROUPS = [
    {
        "categorical": {"values": "categorical", "atoms": 21, "v_min": -2, "v_max": 2},
        # The quantile loss is quadratic in atoms.
        **{name: {"values": name, "atoms": 8} for name in ("quantile", "implicit")},
    },
    {name: {"exploration": name} for name in ("held", "boltzmann")},
    {"noisy": {"noisy": 0.3}},
    {"n_step": {"n_step": 3}},
    {"prioritized": {"priority_exponent": 0.6}},
    {"double_q": {"double_q": True}},
    {
        "dueling": {"dueling": True},
        "split_dueling": {"dueling": True, "split_streams": True, "layer_norm": True},
    },
    {"munchausen": {"munchausen": 0.5, "munchausen_temperature": 0.01}},
    {
        "polyak": {"target_tau": 0.02, "target_update_steps": 1},
        "episodic_sync": {"target_update_episodes": 40},
    },
    {
        "adam": {"optimizer": "adam", "max_grad_norm": 1},
        "centered": {
            "optimizer": "centered_rmsprop",
            "accumulator": "sum",
            "optimizer_epsilon": 0.01,
        },
    },
]
OPTIONS = {name: settings for group in OPTION_GROUPS for name, settings in group.items()}
DEFAULT_COMBINATIONS = [
    "munchausen held prioritized dueling polyak",
    "categorical boltzmann double_q split_dueling adam",
    "quantile n_step noisy episodic_sync centered",
    "implicit prioritized double_q adam",
]


def draw_combination(seed):
    rng = random.Random(seed)
    return " ".join(rng.choice(list(group)) for group in OPTION_GROUPS if rng.random() < 0.6)


def learn_q_values(directory, state_count, **overrides):
    result = train_agent(directory, BASE_SETTINGS, **overrides)
    return tfdqn.load(result.run_dir, "latest").q_values(np.eye(state_count))


def mark_thorough(values):
    return [pytest.param(value, marks=pytest.mark.thorough) for value in values]


def test_default_combinations_cover_every_option():
    assert set(" ".join(DEFAULT_COMBINATIONS).split()) == OPTIONS.keys()


@pytest.mark.parametrize(
    "combination",
    [*DEFAULT_COMBINATIONS, *mark_thorough(["", *OPTIONS, *map(draw_combination, range(5))])],
)
def test_q_converges_on_fork_env(tmp_path, combination):
    settings = {key: value for name in combination.split() for key, value in OPTIONS[name].items()}
    gap = 0 if "n_step" in settings else 0.5
    expected = get_fork_q_values(gap)
    if "munchausen" in settings:  # It keeps the optimal values and widens the action gaps.
        advantage = expected - expected.max(axis=1, keepdims=True)
        expected += np.maximum(advantage, -0.5)
    q = learn_q_values(tmp_path, 4, env_kwargs={"gap": gap}, **settings)
    assert_allclose(q, expected, atol=0.06)


@pytest.mark.parametrize("n_step", [3, *mark_thorough([1])])
def test_truncated_episodes_bootstrap(tmp_path, n_step):
    settings = {"game": "Loop-v0", "max_episode_steps": 4, "discount": 0.5, "n_step": n_step}
    assert_allclose(learn_q_values(tmp_path, 2, **settings), [[-1, -1], [2, 2]], atol=0.05)


@pytest.mark.thorough
def test_image_defaults_learn_shape_at_any_position(tmp_path):
    settings = {"game": "Shapes-v0", "train_steps": 2496, "replay_start_size": 512}
    assert train_agent(tmp_path, settings, eval_episodes=200).best_score >= 0.95


def test_vector_defaults_learn_cartpole(tmp_path):
    settings = {"game": "CartPole-v1", "success_threshold": 300, "train_steps": 100_000}
    flags = format_flags(settings | {"ckpt_dir": tmp_path, "json": True})
    # A run of this length is faster with XLA's optimizations, which conftest.py disables.
    result = run_python("-m", "tfdqn.main", *flags, env={"XLA_FLAGS": ""}).json
    assert result["stop_reason"] == "success"
    policy, env = tfdqn.load(tmp_path / "CartPole-v1"), gymnasium.make("CartPole-v1")
    total_reward = 0
    for seed in range(5):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total_reward += reward
    assert total_reward / 5 >= 250
