"""A small task stays solved under transformations of its features that preserve information."""

import functools
import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfdqn
from tests.conftest import train_agent

SETTINGS = {"train_steps": 4000, "replay_start_size": 512, "eval_steps": 0}
TRANSFORMATIONS = ["scale", "offset", "table", "constant", "drift"]
FEATURE_COUNT = 12


class FeatureTransform:
    """Embeds two features among noise, and applies the named, randomly drawn transformations.

    Time is the number of calls, so that constants change and features drift during training.
    """

    def __init__(self, names, seed):
        self._names, self._clock = names, itertools.count()
        self._rng = rng = np.random.default_rng(seed)
        self.dtype = np.float64 if seed % 2 else np.float32
        self.shape = [(4, 3), (2, 6), (3, 2, 2)][seed % 3] if "table" in names else (FEATURE_COUNT,)
        self._order, self._constants = rng.permutation(FEATURE_COUNT), rng.normal(size=3)
        self._scale = 10 ** (rng.uniform(-6, 6, FEATURE_COUNT) * ("scale" in names))
        # Offsets leave about three significant digits of the features.
        max_offset = 1e-3 / np.finfo(self.dtype).eps * ("offset" in names)
        self._offset = rng.uniform(-max_offset, max_offset, FEATURE_COUNT)

    def __call__(self, signal):
        time, features = next(self._clock), self._rng.normal(size=FEATURE_COUNT)
        features[:2] = signal
        if "constant" in self._names:  # One stays constant; two change after the warm-up.
            features[2:5] = self._constants + (time > 2500) * np.array([0, 0.1, features[4]])
        if "drift" in self._names:  # A timestamp, exponential growth and a growing variance.
            features[5:8] = 1.7e9 + 60 * time, np.exp(time / 500), time * features[7]
        features = self._scale * (features + self._offset)
        return features[self._order].reshape(self.shape).astype(self.dtype)


class ComparisonEnv(gymnasium.Env):
    """One-step episodes that reward the index of the larger of two features. Chance is 0.5."""

    action_space = spaces.Discrete(2)

    def __init__(self, transform):
        self.transform = transform
        self.observation_space = spaces.Box(-np.inf, np.inf, transform.shape, transform.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.signal = self.np_random.normal(size=2)
        self.observation = self.transform(self.signal)
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == self.signal.argmax()), True, False, {}


def draw_transformations(seed):
    rng = np.random.default_rng(seed)
    return " ".join(name for name in TRANSFORMATIONS if rng.random() < 0.6)


DEFAULT_CASES = [(" ".join(TRANSFORMATIONS), 0)]
THOROUGH_CASES = [(name, 0) for name in ["", *TRANSFORMATIONS]] + [(" ".join(TRANSFORMATIONS), 1)]
THOROUGH_CASES += [(draw_transformations(seed), seed) for seed in range(3, 15)]


@pytest.mark.parametrize(
    ("names", "seed"),
    [*DEFAULT_CASES, *(pytest.param(*case, marks=pytest.mark.thorough) for case in THOROUGH_CASES)],
)
def test_task_stays_solved_under_feature_transformations(tmp_path, names, seed):
    make_env = functools.partial(ComparisonEnv, FeatureTransform(names.split(), seed))
    result = train_agent(tmp_path, SETTINGS, tfdqn.Parts(env=make_env), seed=seed)
    policy, env, rewards = tfdqn.load(result.run_dir, "latest"), make_env(), []
    for episode_seed in range(500):  # The drift continues beyond the range seen in training.
        policy.reset()
        rewards.append(env.step(policy(env.reset(seed=episode_seed)[0]))[1])
    assert np.mean(rewards) >= 0.9
