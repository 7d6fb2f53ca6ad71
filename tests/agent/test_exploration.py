"""The action distributions of the exploration policies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfdqn import TfdqnError
from tfdqn.agent.exploration import explore, make_exploration
from tfdqn.config.sections import ExplorationConfig

ENV_COUNT = 4000
ILLEGAL = -np.inf


class ConstantExploration:
    def __init__(self, action):
        self.action = action

    def select(self, q, step, rng):
        return np.full(len(q), self.action)


def measure_frequencies(q, step=0, branch_sizes=(), **settings):
    """Returns the fraction of steps at which each output is selected."""
    config = ExplorationConfig(random_steps=0, num_envs=ENV_COUNT, **settings)
    rows, rng = np.tile(np.float64(q), (ENV_COUNT, 1)), np.random.default_rng(0)
    actions = [
        explore(make_exploration(config, len(branch_sizes) or 1), rows, branch_sizes, step, rng)
        for _ in range(10)
    ]
    return np.bincount(np.ravel(actions), minlength=len(q)) / (10 * ENV_COUNT)


@pytest.mark.parametrize(
    ("step", "epsilon"), [(0, 1), (100, 1), (600, 0.55), (1100, 0.1), (1101, 0.1), (10**9, 0.1)]
)
def test_epsilon_decays_linearly_after_random_steps(step, epsilon):
    config = ExplorationConfig(random_steps=100, eps_decay_steps=1000, final_eps=0.1)
    assert make_exploration(config).level(step) == pytest.approx(epsilon)


def test_epsilon_greedy_frequencies():
    frequencies = measure_frequencies([-1.01, -1, -2], exploration="epsilon", init_eps=0.3)
    assert_allclose(frequencies, [0.1, 0.8, 0.1], atol=0.01)


@pytest.mark.parametrize("exploration", ["epsilon", "held"])
def test_greedy_temperature_samples_among_near_ties(exploration):
    frequencies = measure_frequencies(
        [0, 0.03 * np.log(6), -1], exploration=exploration, init_eps=0.3, greedy_temperature=0.03
    )
    assert_allclose(frequencies, [0.2, 0.7, 0.1], atol=0.01)


def test_boltzmann_does_not_overflow_on_large_q():
    q = 1e4 + 2 * np.log([1, 3])
    assert_allclose(measure_frequencies(q, exploration="boltzmann"), [0.25, 0.75], atol=0.01)
    assert_allclose(measure_frequencies(q, step=10**6, exploration="boltzmann"), [0, 1])


def test_held_action_durations_are_zipf_distributed():
    exploration = make_exploration(ExplorationConfig(num_envs=ENV_COUNT, final_eps=1))
    rng, q = np.random.default_rng(0), np.zeros((ENV_COUNT, 1000))
    first, second = exploration.select(q, 0, rng), exploration.select(q, 0, rng)
    assert np.mean(first != second) == pytest.approx(1 / 2.612, abs=0.03)  # 1 / zeta(1.5)


@pytest.mark.parametrize("exploration", ["epsilon", "held"])
@pytest.mark.parametrize(
    ("branch_sizes", "expected"),
    [((), [0, 0.25, 0.25, 0, 0.25, 0.25]), ((2, 4), [0, 1, 1 / 3, 0, 1 / 3, 1 / 3])],
)
def test_random_actions_are_uniform_over_legal_actions(exploration, branch_sizes, expected):
    q = [ILLEGAL, 5, -1, ILLEGAL, 0, 9]
    frequencies = measure_frequencies(q, branch_sizes=branch_sizes, exploration=exploration)
    assert_allclose(frequencies, expected, rtol=0.04)


@pytest.mark.parametrize("name", ["epsilon", "held", "boltzmann", "custom"])
@pytest.mark.parametrize("branch_sizes", [(), (2, 4)])
def test_explore_never_returns_illegal_action(name, branch_sizes):
    config = ExplorationConfig(num_envs=50, exploration=name, init_eps=0.5, greedy_temperature=1)
    exploration = make_exploration(config, len(branch_sizes) or 1)
    if name == "custom":
        exploration = ConstantExploration(3)  # Beyond the first branch.
    rng, rows = np.random.default_rng(0), np.arange(50)
    for step in range(40):  # The mask changes while an action is held.
        mask = rng.random((50, 6)) < 0.3
        mask[rows, rng.integers(2, size=50)] = mask[rows, rng.integers(2, 6, size=50)] = True
        q = np.where(mask, rng.normal(size=mask.shape), ILLEGAL)
        actions = explore(exploration, q, branch_sizes, step, rng).reshape(50, -1)
        assert np.take_along_axis(mask, actions, axis=1).all()
        assert not branch_sizes or actions[:, 0].max() < 2 <= actions[:, 1].min()


@pytest.mark.parametrize("action", [-1, 2, 0.5])
def test_explore_rejects_invalid_action(action):
    with pytest.raises(TfdqnError, match="actions from 0 to 1"):
        explore(ConstantExploration(action), np.zeros((3, 2)), (), 0, np.random.default_rng(0))
